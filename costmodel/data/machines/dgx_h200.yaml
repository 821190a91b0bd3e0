# node.shape is the count of nodes: 2048 makes 16,384 GPUs.
format: 2
name: dgx_h200
description: 32 DGX H200 nodes of 8 GPUs, a 400 Gb/s NIC for each GPU, running NCCL
levels:
  - {name: gpu, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns,
     in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
  - {name: node, topology: switch, shape: 32, bandwidth: 400 Gb/s, latency: 500 ns, rails: 8}
memories:
  hbm: {bandwidth: 4800 GB/s, capacity: 141 GiB, per: gpu}
host: {bandwidth: 64 GB/s, latency: 2 us, per: gpu}
compute_rate: 989 TFLOP/s
library: {name: nccl, gpu: hopper, wire_latency: 100 ns}
figures:
  published: >-
    The maker's nominal figures: gpu.shape, the bandwidths (one way), hbm.capacity and compute_rate (dense 16-bit).
    NCCL 2.30.7 (include/device.h): the types summed in the switch.
  assumed: >-
    node.shape, a network with no oversubscription, and the latencies of the links and the host.
