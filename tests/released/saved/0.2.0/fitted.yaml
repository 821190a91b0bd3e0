format: 1
name: fitted
levels:
- {name: gpu, topology: switch, shape: 4, bandwidth: 450 GB/s, latency: 100 ns}
- {name: node, topology: switch, shape: 4, bandwidth: 50 GB/s, latency: 500 ns}
library:
  name: nccl
  gpu: hopper
  launch: 4.89 us
  ll_hop: 1.262 us
  ll128_hop: 1.252 us
  simple_hop: 4.555 us
  ll_efficiency: 0.3933
  ll128_efficiency: 0.7382
  simple_efficiency: 0.8542
  local_copy: 0.3942
  local_sum: 0.3486
  channel_launch: 697.4 ns
  ll_channels: 16.02
  ramp: 2.672 us
  network_hop: 2.835 us
  proxy: 2.403 us
  channel_proxy: 313 ns
  simple_proxy: 17.16 us
  cluster_efficiency: 0.8443
  network_efficiency: 0.8134
  tree_efficiency: 0.9133
  tree_chunk: 3.026 MB
  wire_latency: 100 ns
figures:
  fitted: the figures of the library, to the measurements under calibration.
calibration:
  sources: [timings.csv]
  rows: 24
  measured:
    size: [4 KiB, 1 GiB]
    ranks: [4, 16]
    nodes: [1, 4]
    collectives: [all_reduce, broadcast]
    node_counts: {all_reduce: [1, 2, 4], broadcast: [1, 2, 4]}
  error: {median: 16.4%, p90: 140.4%}
  unpinned: [library.ll128_hop, library.simple_hop, library.ll_efficiency, library.ll128_efficiency, library.local_copy,
    library.local_sum, library.channel_launch, library.ll_channels, library.ramp, library.network_hop, library.channel_proxy,
    library.simple_proxy, library.cluster_efficiency, library.tree_chunk]
  pinned_only_together: [[library.launch, library.ll_hop]]
