# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 2
name: a100
description: One node of 8 A100 SXM on NVSwitch, running NCCL (calibrated)
levels:
- {name: nvlink, topology: switch, shape: 8, bandwidth: 300 GB/s, latency: 100 ns}
memories:
  hbm: {bandwidth: 2039 GB/s, capacity: 80 GiB, per: nvlink}
compute_rate: 312 TFLOP/s
library:
  name: nccl
  gpu: ampere
  launch: 8.203 us
  ll_hop: 926.9 ns
  ll128_hop: 2.59 us
  simple_hop: 8.195 us
  ll_efficiency: 0.3722
  ll128_efficiency: 0.5829
  simple_efficiency: 0.7843
  byte_sum_efficiency: 0.9505
  local_copy: 0.3896
  local_sum: 0.1457
  channel_launch: 2.512 us
  ll_channels: 8.147
  ramp: 15.22 us
  pair_launch: 2.241 us
  pair_efficiency: 0.7366
  pair_local_copy: 0.1745
  peer_overhead: 504.1 ns
  wire_latency: 100 ns
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links.
  fitted: the figures of the library, to the measurements under calibration.
calibration:
  sources: [a100_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
    node_counts: {all_gather: [1], all_reduce: [1], all_to_all: [1], reduce_scatter: [1]}
  error: {median: 3.0%, p90: 10.0%}
  held_out:
    every other size: {median: 3.2%, p90: 10.4%}
    one rank count at a time: {median: 4.1%, p90: 13.1%}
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
  all_to_all_ll1: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_ll: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_simple: {adjusts: simple, algorithms: [direct], collectives: [all_to_all]}
  send_ll1: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_ll: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_simple: {adjusts: simple, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
