# Imported from network.yml, system.json. Each figure is marked as read or assumed: check those that are
#   assumed.
# Note: system.json:1: scheduling-policy (LIFO) is not modelled.
format: 1
levels:
  - name: dim0
    topology: full                # read: topology
    shape: 8                      # read: npus_count
    bandwidth: 12.5 GiB/s         # read: bandwidth, whose GB is 2^30 bytes
    latency: 5000 ns              # read: latency, for each link crossed
launch_latency: 10 ns             # read: endpoint-delay, at the start
step_latency: 10 ns               # read: endpoint-delay, for each message
reduce_bandwidth: 1600 GB/s / 3   # read: local-mem-bw; a reduction makes three passes
