# A pod is the largest slice. pod.shape is the count of pods, which the datacentre's network joins.
format: 2
name: tpu_v6e
description: A pod of 256 TPU v6e chips on a 16x16 torus, 100 Gb/s of network for each chip
levels:
  - {name: chip, topology: torus, shape: 16x16, bandwidth: 100 GB/s, latency: 1 us}
  - {name: pod, topology: switch, shape: 1, bandwidth: 100 Gb/s, latency: 5 us, rails: 256}
memories:
  hbm: {bandwidth: 1638 GB/s, latency: 0 ns, capacity: 32 GiB, per: chip}
host: {bandwidth: 32 GB/s, latency: 2 us, per: chip}
compute_rate: 918 TFLOP/s
reduce_bandwidth: 546 GB/s
launch_latency: 2 us
figures:
  published: >-
    The maker's nominal figures: chip.shape, the bandwidths (one link, one way), hbm.capacity and compute_rate (bf16).
  assumed: >-
    pod.shape, a network with no oversubscription, the latencies, the host link, and reduce_bandwidth (two reads and
    a write of HBM).
