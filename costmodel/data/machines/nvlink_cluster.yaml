# 128 nvlink8 nodes. Each GPU has a NIC, and the NICs with the same index in every node make one rail: a fat tree
# of its own, with 32 nodes on each of 4 leaves.
format: 2
name: nvlink_cluster
description: 128 NVLink nodes of eight GPUs on a rail-optimized fat tree, at nominal rates
levels:
  - {name: gpu,  topology: switch,   shape: 8,    bandwidth: 450 GB/s, latency: 300 ns, in_network: true}
  - {name: node, topology: fat_tree, shape: 32x4, bandwidth: 400 Gb/s, latency: 1.35 us, rails: 8, oversubscription: 1}
memories:
  hbm: {bandwidth: 3350 GB/s, latency: 0 ns, capacity: 80 GiB, per: gpu}
host: {bandwidth: 64 GB/s, latency: 2 us, per: gpu}
compute_rate: 989 TFLOP/s
reduce_bandwidth: 1100 GB/s
launch_latency: 6.6 us
figures:
  published: >-
    NVIDIA aiconfigurator 0.4.0 (systems/h100_sxm.yaml): gpu.shape, gpu.bandwidth, hbm.bandwidth, hbm.capacity,
    host.bandwidth, compute_rate (dense fp16) and node.rails (a NIC for each GPU). NCCL 2.27.7 (tuning.cc, ring
    with LL): launch_latency, 0.6 us an NVLink hop, which is twice gpu.latency, and 2.7 us a network hop, which is
    twice node.latency. NCCL's NVLS algorithm: gpu.in_network.
  assumed: >-
    node.shape, node.bandwidth, node.oversubscription, the same latency on the links between leaves, hbm.latency,
    host.latency, a host link for each GPU, and reduce_bandwidth (two reads and a write of HBM).
