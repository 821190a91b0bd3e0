# node.shape is the count of nodes: 2048 makes 16,384 GPUs.
format: 2
name: mi355x
description: 32 nodes of 8 MI355X, each linked to the other seven, a 400 Gb/s NIC for each GPU, running RCCL
levels:
  - {name: gpu, topology: full, shape: 8, bandwidth: 76.8 GB/s, latency: 100 ns}
  - {name: node, topology: switch, shape: 32, bandwidth: 400 Gb/s, latency: 500 ns, rails: 8}
memories:
  hbm: {bandwidth: 8000 GB/s, capacity: 288 GiB, per: gpu}
host: {bandwidth: 64 GB/s, latency: 2 us, per: gpu}
compute_rate: 2500 TFLOP/s
library: {name: rccl, gpu: cdna4, wire_latency: 100 ns}
figures:
  published: >-
    The maker's nominal figures: gpu.shape, the bandwidths (one way), hbm.capacity and compute_rate (dense 16-bit).
  assumed: >-
    node.shape, a network with no oversubscription, and the latencies of the links and the host. The NICs, which
    are the builder's choice.
