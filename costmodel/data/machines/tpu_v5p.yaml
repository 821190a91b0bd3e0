# Set chip.shape for another slice. A whole pod is 16x20x28.
format: 2
name: tpu_v5p
description: A slice of 128 TPU v5p chips, on a 4x4x8 torus
levels:
  - {name: chip, topology: torus, shape: 4x4x8, bandwidth: 100 GB/s, latency: 1 us}
memories:
  hbm: {bandwidth: 2765 GB/s, latency: 0 ns, capacity: 95 GiB, per: chip}
host: {bandwidth: 16 GB/s, latency: 2 us, per: chip}
compute_rate: 459 TFLOP/s
reduce_bandwidth: 920 GB/s
launch_latency: 2 us
figures:
  published: >-
    The maker's nominal figures: chip.bandwidth (one link, one way), hbm.bandwidth, hbm.capacity and compute_rate (bf16).
  assumed: >-
    chip.shape, chip.latency, hbm.latency (the link's latency covers it), the host link, launch_latency, and
    reduce_bandwidth (two reads and a write of HBM).
