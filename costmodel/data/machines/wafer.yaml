# Dies on one wafer, each linked to its four neighbours, with no wrap-around. It is no product's model.
format: 2
name: wafer
description: A wafer-style 8x8 mesh of dies, each with its own HBM; every figure is assumed
levels:
  - {name: die, topology: mesh, shape: 8x8, bandwidth: 1 TB/s, latency: 100 ns}
memories:
  hbm: {bandwidth: 2 TB/s, latency: 100 ns, capacity: 32 GiB, per: die}
host: {bandwidth: 150 GB/s, latency: 2 us}    # With no `per`, all the dies share it.
compute_rate: 300 TFLOP/s
reduce_bandwidth: 2 TB/s
launch_latency: 1 us
figures:
  assumed: All of them.
