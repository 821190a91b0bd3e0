# A ring goes through the ranks in order. Packed, two of its 16 hops cross the network between the nodes; dealt
# out in turn, all 16 do. Here a node has two NICs, so those hops also share them.
format: 2
description: What a poor mapping of ranks to devices costs a ring on two nodes
machine: nvlink_cluster
node.shape: 2x1
node.rails: 2
collective: all_reduce
algorithm: ring
sweep:
  placement:
    - {layout: packed,      mapping: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]}
    - {layout: pairs,       mapping: [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]}
    - {layout: alternating, mapping: [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15]}
  size: [64 KiB, 1 MiB, 16 MiB, 256 MiB]
plot:
  title: A ring all-reduce on 16 GPUs, by where its ranks are
  by: layout
