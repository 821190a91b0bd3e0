# A node here is a rack, since its 72 GPUs are one NVLink domain. node.shape counts racks: 228 make 16,416 GPUs.
format: 2
name: gb300_nvl72
description: A GB300 NVL72 rack, an 800 Gb/s NIC for each GPU, running NCCL
levels:
  - {name: gpu, topology: switch, shape: 72, bandwidth: 900 GB/s, latency: 100 ns,
     in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
  - {name: node, topology: switch, shape: 1, bandwidth: 800 Gb/s, latency: 500 ns, rails: 72}
memories:
  hbm: {bandwidth: 8000 GB/s, capacity: 277 GiB, per: gpu}
host: {bandwidth: 225 GB/s, latency: 2 us, per: gpu}
compute_rate: 2500 TFLOP/s
compute: {matmul_efficiency: 0.617, attention_efficiency: 0.418}
library: {name: nccl, gpu: blackwell, cpu: arm, wire_latency: 100 ns}
figures:
  published: >-
    The maker's nominal figures: gpu.shape, the bandwidths (one way), hbm.capacity and compute_rate (dense 16-bit).
    NCCL 2.30.7 (include/device.h): the types summed in the switch.
  assumed: >-
    node.shape, a network with no oversubscription, and the latencies of the links and the host. Two GPUs share
    their CPU's 450 GB/s evenly.
  fitted: >-
    compute, by measured/steps.py. Measured training steps are faster than a GB200's, at the same compute_rate.
