format: 1
name: h100_cluster
description: Nodes of 8 H100 SXM, each GPU with its own 400 Gb/s NIC, running NCCL
levels:
  - {name: nvlink, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns,
     in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
  - {name: network, topology: switch, shape: 32, bandwidth: 50 GB/s, latency: 500 ns}
figures:
  published: nvlink.shape, nvlink.bandwidth and network.bandwidth (one GPU, one way).
  assumed: >-
    A network without oversubscription, and its 32 nodes, of which 10 were measured; how much of each latency is
    the machine's and how much the protocols'; the types that the switch reduces.
