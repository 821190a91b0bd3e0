# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.4.0 (Apache-2.0).
format: 2
name: gb200_nvl72
description: One NVLink domain of 72 GB200, running NCCL (calibrated)
levels:
- {name: nvlink, topology: switch, shape: 72, bandwidth: 900 GB/s, latency: 100 ns, in_network: [fp16, bf16, fp32, fp64,
    int32, uint32, int64, uint64]}
memories:
  hbm: {bandwidth: 8000 GB/s, capacity: 186 GiB, per: nvlink}
compute_rate: 2500 TFLOP/s
library:
  name: nccl
  gpu: blackwell
  launch: 8.461 us
  ll_hop: 1.326 us
  ll128_hop: 1.838 us
  simple_hop: 3.376 us
  ll_efficiency: 0.3611
  ll128_efficiency: 0.6737
  simple_efficiency: 0.7861
  byte_sum_efficiency: 0.973
  local_copy: 0.3899
  local_sum: 0.3374
  ll_channels: 13.27
  ramp: 4.633 us
  nvls_launch: 41.78 us
  nvls_efficiency: 0.5234
  nvls_ramp: 87.74 us
  pair_launch: 3.456 us
  pair_efficiency: 0.7346
  remote_peer_overhead: 10.4 us
  wire_latency: 100 ns
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links.
  fitted: the figures of the library, to the measurements under calibration.
calibration:
  sources: [gb200_nvl72.csv]
  rows: 1010
  measured:
    size: [256 B, 8 GiB]
    ranks: [8, 64]
    nodes: [2, 16]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
    node_counts: {all_gather: [2, 4, 8, 12, 16], all_reduce: [2, 4, 8, 12, 16], all_to_all: [2, 4, 8, 12, 16], reduce_scatter: [
        2, 4, 8, 12, 16]}
  error: {median: 2.8%, p90: 19.5%}
  held_out:
    every other size: {median: 3.0%, p90: 20.0%}
    one rank count at a time: {median: 3.3%, p90: 21.1%}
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
