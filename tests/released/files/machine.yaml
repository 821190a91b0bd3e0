# Every key of a format 1 machine. Never edit this file: it stands for those that users have saved.
format: 1
name: released
description: A machine of format 1
figures: {assumed: all}
levels:
  - {name: gpu, topology: switch, shape: 2, bandwidth: 100 GB/s, latency: 1 us, in_network: [fp16], ramp: 1 ns}
  - {name: board, topology: graph, shape: 2, rails: 1, links: [{from: 0, to: 1, bandwidth: 50 GB/s, latency: 2 us}]}
  - {name: rack, topology: fat_tree, shape: 2x2, bandwidth: 200 Gb/s, latency: 3 us, oversubscription: 2:1}
memories:
  sram: {bandwidth: 1 TB/s, latency: 5 ns, slot_bandwidth: 500 GB/s, capacity: 64 MiB, reserved: 1 MiB, per: gpu}
  hbm: {bandwidth: 400 GB/s, capacity: 16 GiB, per: board, shared: true}
home: hbm
host: {bandwidth: 32 GB/s, latency: 2 us, per: board}
compute_rate: 100 TFLOP/s
reduce_bandwidth: 300 GB/s
launch_latency: 4 us
step_latency: 100 ns
slots: 8
protocols:
  quick: {efficiency: 0.5, launch_latency: 1 us, step_latency: 0 s, algorithms: [ring], collectives: [all_reduce]}
  wide: {gpu.efficiency: n_ranks / (n_ranks + 1), gpu.latency: 1 us, gpu.ramp: 1 us}
calibration:
  sources: [none]
  measured: {size: [1 KiB, 1 MiB], ranks: [2, 8], nodes: [1, 4], collectives: [all_reduce]}
