format: 1
name: gb200_nvl72
description: One NVLink domain of 72 GB200, running NCCL
levels:
  - {name: nvlink, topology: switch, shape: 72, bandwidth: 900 GB/s, latency: 100 ns,
     in_network: [fp8, fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'; the types that the switch reduces.
