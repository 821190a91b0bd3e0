format: 1
name: polaris
description: Argonne's Polaris, nodes of 4 A100. Its timings may not be carried, so it is no preset
levels:
  - {name: nvlink, topology: switch, shape: 4, bandwidth: 300 GB/s, latency: 100 ns}
  - {name: network, topology: switch, shape: 540, bandwidth: 12.5 GB/s, latency: 500 ns}
