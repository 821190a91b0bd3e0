# A study: the points to price. Run it with
#   costmodel sweep study.yaml --plot study.png
# `costmodel list settings --machine machine.yaml` shows all that it may set.
format: 2
machine: machine.yaml         # A path from this file, or a preset from `costmodel list machines`.

# A setting up here is fixed.
collective: all_reduce
# node.bandwidth: 100 GB/s    # The machine's own settings go by name.
# over: [chip]                # The levels that take part; all by default.

# A setting under sweep is an axis. Every combination is priced.
sweep:
  algorithm: [ring, hierarchical, halving_doubling]    # Or auto, for the fastest at each point.
  # As in nccl-tests, the larger of a rank's input and output. 64 KiB is 65,536 bytes; 64 KB is 64,000.
  size: {from: 4 KiB, to: 1 GiB, factor: 8}

# Metrics of your own become columns. A design that fails a constraint keeps its row, as infeasible.
# metrics: {ports: node.n_links}
# constraints: [time_s <= 10 ms]

plot:
  title: All-reduce by algorithm
