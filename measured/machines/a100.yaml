format: 1
name: a100
description: One node of 8 A100 SXM on NVSwitch, running NCCL
levels:
  - {name: nvlink, topology: switch, shape: 8, bandwidth: 300 GB/s, latency: 100 ns}
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'.
