# node.shape is the count of nodes: 2048 makes 16,384 GPUs.
format: 2
name: dgx_a100
description: 32 DGX A100 nodes of 8 GPUs, a 200 Gb/s NIC for each GPU, running NCCL
levels:
  - {name: gpu, topology: switch, shape: 8, bandwidth: 300 GB/s, latency: 100 ns}
  - {name: node, topology: switch, shape: 32, bandwidth: 200 Gb/s, latency: 500 ns, rails: 8}
memories:
  hbm: {bandwidth: 2039 GB/s, capacity: 80 GiB, per: gpu}
host: {bandwidth: 32 GB/s, latency: 2 us, per: gpu}
compute_rate: 312 TFLOP/s
library: {name: nccl, gpu: ampere, cpu: amd, wire_latency: 100 ns}
figures:
  published: >-
    The maker's nominal figures: gpu.shape, the bandwidths (one way), hbm.capacity and compute_rate (dense 16-bit).
  assumed: >-
    node.shape, a network with no oversubscription, and the latencies of the links and the host.
