# Made by measured/make_presets.py, from timings by xxrjun/nccl-tests-cluster (Apache-2.0).
format: 2
name: h100_cluster
description: Nodes of 8 H100 SXM, each GPU with its own 400 Gb/s NIC, running NCCL (calibrated)
levels:
- {name: nvlink, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns, in_network: [fp16, bf16, fp32, fp64,
    int32, uint32, int64, uint64]}
- {name: network, topology: switch, shape: 32, bandwidth: 50 GB/s, latency: 500 ns}
memories:
  hbm: {bandwidth: 3350 GB/s, capacity: 80 GiB, per: nvlink}
compute_rate: 989 TFLOP/s
library:
  name: nccl
  gpu: hopper
  ll128_efficiency: 0.5
  simple_efficiency: 0.8614
  local_copy: 0.3432
  local_sum: 0.3068
  ramp: 8.562 us
  nvls_efficiency: 0.6207
  nvls_ramp: 10.22 us
  pair_efficiency: 0.8267
  pair_local_copy: 0.1586
  network_hop: 1.669 us
  proxy: 3.519 us
  channel_proxy: 648.7 ns
  simple_proxy: 21.82 us
  cluster_efficiency: 0.8337
  network_efficiency: 0.9924
  tree_efficiency: 1.0
  tree_chunk: 2.807 MB
  send_efficiency: 0.5153
  pair_network_efficiency: 0.9153
  remote_peer_overhead: 12.01 us
  wire_latency: 100 ns
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links, and a network of 32 nodes without oversubscription.
  fitted: the parameters of the library, to the measurements under calibration.
calibration:
  sources: [h100_cluster.csv]
  rows: 306
  measured:
    size: [33553920 B, 16 GiB]
    ranks: [4, 80]
    nodes: [1, 10]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all, send_recv]
    node_counts: {all_gather: [1, 10], all_reduce: [1, 10], all_to_all: [1, 2, 10], reduce_scatter: [1, 10], send_recv: [
        1, 2, 10]}
  error: {median: 1.7%, p90: 9.8%}
  held_out:
    every other size: {median: 1.8%, p90: 14.9%}
    one rank count at a time: {median: 2.7%, p90: 18.2%}
  pinned_only_together: [[library.ll128_efficiency, library.network_hop], [library.proxy, library.channel_proxy]]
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
  tree_ll: {adjusts: ll, algorithms: [double_binary_tree], collectives: [all_reduce]}
  tree_ll128: {adjusts: ll128, algorithms: [double_binary_tree], collectives: [all_reduce]}
  tree_simple: {adjusts: simple, algorithms: [double_binary_tree], collectives: [all_reduce]}
  switch_nvls: {adjusts: simple, algorithms: [in_network], collectives: [all_reduce]}
  all_to_all_ll1: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_ll: {adjusts: ll, algorithms: [direct], collectives: [all_to_all]}
  all_to_all_simple: {adjusts: simple, algorithms: [direct], collectives: [all_to_all]}
  send_ll1: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_ll: {adjusts: ll, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
  send_simple: {adjusts: simple, algorithms: [direct], collectives: [send_recv, gather, scatter, barrier]}
