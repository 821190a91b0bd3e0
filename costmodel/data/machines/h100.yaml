# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 2
name: h100
description: One node of 8 H100 SXM on NVSwitch, running NCCL (calibrated)
levels:
- {name: nvlink, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns, in_network: [fp16, bf16, fp32, fp64,
    int32, uint32, int64, uint64]}
memories:
  hbm: {bandwidth: 3350 GB/s, capacity: 80 GiB, per: nvlink}
compute_rate: 989 TFLOP/s
library:
  name: nccl
  gpu: hopper
  launch: 4.731 us
  ll_hop: 780.6 ns
  ll128_hop: 2.024 us
  simple_hop: 6.349 us
  ll_efficiency: 0.3777
  ll128_efficiency: 0.7103
  simple_efficiency: 0.8402
  byte_sum_efficiency: 0.9692
  local_copy: 0.4506
  local_sum: 0.4606
  channel_launch: 577.8 ns
  ll_channels: 9.279
  ramp: 3.419 us
  nvls_launch: 14.85 us
  nvls_efficiency: 0.6305
  nvls_ramp: 32.04 us
  pair_launch: 5.082 us
  pair_efficiency: 0.7195
  pair_local_copy: 0.06435
  peer_overhead: 279.1 ns
  wire_latency: 100 ns
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links.
  fitted: the figures of the library, to the measurements under calibration.
calibration:
  sources: [h100_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
    node_counts: {all_gather: [1], all_reduce: [1], all_to_all: [1], reduce_scatter: [1]}
  error: {median: 3.1%, p90: 10.1%}
  held_out:
    every other size: {median: 3.2%, p90: 10.0%}
    one rank count at a time: {median: 4.3%, p90: 14.9%}
  pinned_only_together: [[library.nvls_launch, library.nvls_ramp], [library.pair_efficiency, library.pair_local_copy]]
protocols:
  all_reduce_ll1: {adjusts: ll, algorithms: [ring], collectives: [all_reduce]}
  all_reduce_ll: {adjusts: ll, algorithms: [ring], collectives: [all_reduce]}
  all_reduce_ll128: {adjusts: ll128, algorithms: [ring], collectives: [all_reduce]}
  all_reduce_simple: {adjusts: simple, algorithms: [ring], collectives: [all_reduce]}
  all_gather_ll1: {adjusts: ll, algorithms: [ring], collectives: [all_gather]}
  all_gather_ll: {adjusts: ll, algorithms: [ring], collectives: [all_gather]}
  all_gather_ll128: {adjusts: ll128, algorithms: [ring], collectives: [all_gather]}
  all_gather_simple: {adjusts: simple, algorithms: [ring], collectives: [all_gather]}
  reduce_scatter_ll1: {adjusts: ll, algorithms: [ring], collectives: [reduce_scatter]}
  reduce_scatter_ll: {adjusts: ll, algorithms: [ring], collectives: [reduce_scatter]}
  reduce_scatter_ll128: {adjusts: ll128, algorithms: [ring], collectives: [reduce_scatter]}
  reduce_scatter_simple: {adjusts: simple, algorithms: [ring], collectives: [reduce_scatter]}
  chain_ll1: {adjusts: ll, algorithms: [ring], collectives: [broadcast, reduce]}
  chain_ll: {adjusts: ll, algorithms: [ring], collectives: [broadcast, reduce]}
  chain_ll128: {adjusts: ll128, algorithms: [ring], collectives: [broadcast, reduce]}
  chain_simple: {adjusts: simple, algorithms: [ring], collectives: [broadcast, reduce]}
  switch_nvls: {adjusts: simple, algorithms: [in_network], collectives: [all_reduce]}
  all_to_all_ll1: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_ll: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_simple: {adjusts: simple, algorithms: [direct], collectives: [all_to_all]}
  send_ll1: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_ll: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_simple: {adjusts: simple, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
