format: 1
name: h100
description: One node of 8 H100 SXM on NVSwitch, running NCCL
levels:
  - {name: nvlink, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns,
     in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'; the types that the switch reduces.
