# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 2
name: b200
description: One node of 8 B200 on NVSwitch, running NCCL (calibrated)
levels:
- {name: nvlink, topology: switch, shape: 8, bandwidth: 900 GB/s, latency: 100 ns, in_network: [fp16, bf16, fp32, fp64,
    int32, uint32, int64, uint64]}
memories:
  hbm: {bandwidth: 8000 GB/s, capacity: 180 GiB, per: nvlink}
compute_rate: 2250 TFLOP/s
library:
  name: nccl
  gpu: blackwell
  launch: 7.534 us
  ll_hop: 1.236 us
  simple_hop: 10.25 us
  ll_efficiency: 0.3429
  simple_efficiency: 0.7883
  byte_sum_efficiency: 0.9572
  local_copy: 0.5216
  local_sum: 0.5782
  channel_launch: 642.5 ns
  ll_channels: 17.61
  ramp: 698.4 ns
  nvls_launch: 30.12 us
  nvls_efficiency: 0.5016
  nvls_ramp: 25.87 us
  pair_launch: 6.303 us
  pair_efficiency: 0.6866
  pair_local_copy: 0.7928
  peer_overhead: 306.4 ns
  wire_latency: 100 ns
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links.
  fitted: the figures of the library, to the measurements under calibration.
calibration:
  sources: [b200_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
    node_counts: {all_gather: [1], all_reduce: [1], all_to_all: [1], reduce_scatter: [1]}
  error: {median: 2.2%, p90: 9.3%}
  held_out:
    every other size: {median: 2.5%, p90: 9.6%}
    one rank count at a time: {median: 2.7%, p90: 11.3%}
  pinned_only_together: [[library.nvls_launch, library.nvls_ramp]]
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
