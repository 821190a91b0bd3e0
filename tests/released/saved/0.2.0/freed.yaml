format: 1
name: freed
levels:
- {name: gpu, topology: switch, shape: 4, bandwidth: 450 GB/s, latency: 100 ns}
- {name: node, topology: switch, shape: 4, bandwidth: 23.61 GB/s, latency: 500 ns}
launch_latency: 26.9 us
figures:
  fitted: launch_latency, node.bandwidth, to the measurements under calibration.
calibration:
  sources: [timings.csv]
  rows: 24
  measured:
    size: [4 KiB, 1 GiB]
    ranks: [4, 16]
    nodes: [1, 4]
    collectives: [all_reduce, broadcast]
    node_counts: {all_reduce: [1, 2, 4], broadcast: [1, 2, 4]}
  error: {median: 37.1%, p90: 110.8%}
