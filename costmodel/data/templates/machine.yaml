# A machine. Every number here is made up: put in your own.
# Bandwidths are per link and per direction, and latencies per link crossed. Both need a unit.
# GB is 1e9 bytes, GiB is 2^30 bytes and Gb is 1e9 bits.
format: 2
name: my_machine

# Innermost first. The topologies are ring, line, mesh, torus, full, switch, fat_tree, dragonfly and graph.
levels:
  - name: chip                # Four chips in a node, each linked to the other three.
    topology: full
    shape: 4
    bandwidth: 200 GB/s
    latency: 200 ns
  - name: node                # Eight nodes on a switch. A message crosses two links: up, then down.
    topology: switch
    shape: 8
    bandwidth: 50 GB/s
    latency: 1 us
    # rails: 1                # Each chip has a port of its own by default. With 1, a node's chips share one.
    # in_network: true        # The switch can reduce and multicast.

# The rest is optional.
launch_latency: 5 us          # Once a collective.
step_latency: 500 ns          # Once a message.
reduce_bandwidth: 1 TB/s      # Without it, adding is free.
# compute_rate: 100 TFLOP/s   # Of one rank, for programs. Without it, their arithmetic is free.
memories:                     # Where arriving messages wait. Without any, that is free.
  hbm: {bandwidth: 2 TB/s, latency: 100 ns, capacity: 64 GiB, per: chip}
# home: hbm                   # Load inputs from this memory, and store results to it.
# slots: 4                    # Messages that a channel may hold unread.
