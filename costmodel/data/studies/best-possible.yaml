# Sixteen dies, joined in five ways by links of one speed. `auto` is the best built-in algorithm.
format: 2
description: The best built-in, a synthesized schedule and the bound, on five topologies
machine:
  levels:
    - {name: die, topology: mesh, shape: 4x4, bandwidth: 100 GB/s, latency: 100 ns}
collective: all_gather
size: 1 GiB
sweep:
  network:
    - {network: ring, die.topology: ring}
    - {network: mesh, die.topology: mesh}
    - {network: torus, die.topology: torus}
    - {network: mesh with a failed link, die.topology: mesh, die.links: [{from: 5, to: 6, failed: true}]}
    - {network: torus with a slow link, die.topology: torus, die.links: [{from: 0, to: 1, bandwidth: 25 GB/s}]}
  algorithm: [auto, synthesized]
metrics:
  over_bound: time_s / bound_s
columns: [network, algorithm, chosen, time_s, bound_s, over_bound]
plot:
  title: All-gather of 1 GiB on 16 dies, as a multiple of the bound
  x: network
  value: over_bound
  value_label: Time over the bound
