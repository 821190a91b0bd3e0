# Faster links end the all-reduce sooner, so that the dies idle for less time, but take more energy for each bit.
# Every number here is assumed: put in your own.
format: 2
description: Time against energy for a mesh or torus of dies, over link speeds; every number is assumed
machine:
  levels:
    - {name: die, topology: mesh, shape: 4x4, bandwidth: 100 GB/s, latency: 50 ns}
  memories:
    sram: {bandwidth: 4 TB/s, energy: 0.1 pJ/bit}
  reduce_bandwidth: 2 TB/s
  reduce_energy: 0.2 pJ/B
  idle_power: 0.5 W
collective: all_reduce
algorithm: hierarchical
size: 64 MiB
die.bandwidth: speed
die.energy: reach * (0.3 pJ/bit + 0.5 pJ/bit * speed / 100 GB/s)
sweep:
  speed: [25 GB/s, 50 GB/s, 75 GB/s, 100 GB/s, 150 GB/s, 200 GB/s, 300 GB/s, 400 GB/s]
  layout:  # A folded torus has links twice as long.
    - {die.topology: mesh, reach: 1}
    - {die.topology: torus, reach: 2}
objectives: [time_s, energy_J]
