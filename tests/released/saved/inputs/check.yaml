# Run on each saved machine, with --set machine=FILE.
machine: cluster.yaml
sweep:
  collective: [all_reduce, broadcast]
  group: [{ranks: 4, nodes: 1}, {ranks: 4, nodes: 4}, {ranks: 16, nodes: 4}]
  size: [4 KiB, 1 GiB]
