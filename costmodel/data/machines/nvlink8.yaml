# A node of eight H100 SXM GPUs on NVSwitch, at its nominal rates. Real runs reach less: for those, use a
# fitted machine.
format: 2
name: nvlink8
description: Eight H100-class GPUs on an NVLink switch, at nominal rates
levels:
  - {name: gpu, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 300 ns, in_network: true}
memories:
  hbm: {bandwidth: 3350 GB/s, latency: 0 ns, capacity: 80 GiB, per: gpu}
host: {bandwidth: 64 GB/s, latency: 2 us, per: gpu}
compute_rate: 989 TFLOP/s
reduce_bandwidth: 1100 GB/s
launch_latency: 6.6 us
figures:
  published: >-
    NVIDIA aiconfigurator 0.4.0 (systems/h100_sxm.yaml): gpu.shape, gpu.bandwidth, hbm.bandwidth, hbm.capacity,
    host.bandwidth and compute_rate (dense fp16). NCCL 2.27.7 (tuning.cc, ring with LL): launch_latency, and
    0.6 us an NVLink hop, which is twice gpu.latency. NCCL's NVLS algorithm: gpu.in_network.
  assumed: >-
    hbm.latency (the hop's latency covers it), host.latency, a host link for each GPU, and reduce_bandwidth (two
    reads and a write of HBM).
