# Draw it with: costmodel optimize algorithm-map --map winners.png
format: 2
description: The fastest all-reduce algorithm by size and rank count, on a cluster of NVLink nodes
machine: nvlink_cluster
collective: all_reduce
algorithm: auto
sweep:
  ranks: [2, 4, 8, 16, 32, 64]
  size: {from: 256 B, to: 1 GiB, factor: 2}
objectives: [time_s]
