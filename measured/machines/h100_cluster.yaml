format: 2
name: h100_cluster
description: Nodes of 8 H100 SXM, each GPU with its own 400 Gb/s NIC, running NCCL
levels:
  - {name: nvlink, topology: switch, shape: 8, bandwidth: 450 GB/s, latency: 100 ns,
     in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]}
  - {name: network, topology: switch, shape: 32, bandwidth: 50 GB/s, latency: 500 ns}
memories:
  hbm: {bandwidth: 3350 GB/s, capacity: 80 GiB, per: nvlink}
compute_rate: 989 TFLOP/s
library: {name: nccl, gpu: hopper}
figures:
  published: The maker's nominal figures for nvlink.shape, the bandwidths (one GPU, one way), hbm and compute_rate.
  assumed: The latencies of the links, and a network of 32 nodes without oversubscription.
protocols:  # A handle on each of the library's kernels. Each changes nothing until a study sets one of its parameters.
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
