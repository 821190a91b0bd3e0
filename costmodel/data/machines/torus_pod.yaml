# A slice of a pod in the manner of a TPU v5p. Set chip.shape for another slice.
format: 2
name: torus_pod
description: 128 TPU-class chips on a 4x4x8 torus, at nominal rates
levels:
  - {name: chip, topology: torus, shape: 4x4x8, bandwidth: 90 GB/s, latency: 1 us}
memories:
  hbm: {bandwidth: 2460 GB/s, latency: 0 ns, capacity: 103 GB, per: chip}
host: {bandwidth: 16 GB/s, latency: 2 us, per: chip}
compute_rate: 459 TFLOP/s
reduce_bandwidth: 820 GB/s
launch_latency: 2 us
figures:
  published: >-
    JAX 0.10.2 (pallas/mosaic/tpu_info.py, for a TPU v5p): hbm.bandwidth, hbm.capacity and compute_rate (bf16).
  assumed: >-
    chip.shape, chip.bandwidth, chip.latency, hbm.latency (the link's latency covers it), the host link,
    launch_latency, and reduce_bandwidth (two reads and a write of HBM).
