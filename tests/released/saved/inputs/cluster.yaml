name: cluster
levels:
  - {name: gpu, topology: switch, shape: 4, bandwidth: 450 GB/s, latency: 100 ns}
  - {name: node, topology: switch, shape: 4, bandwidth: 50 GB/s, latency: 500 ns}
launch_latency: 5 us
