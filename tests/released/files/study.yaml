# A format 1 study of collectives. Never edit this file: it stands for those that users have saved.
format: 1
name: released
description: A study of format 1
machine: machine.yaml
algorithm: auto
max_messages: 10000
dtype: bf16
buffer_kind: sram
late: {1: 1 us}
let: {rate: 25 GB/s}
rack.bandwidth: lanes * rate
sweep:
  work:
    - {case: levels, collective: all_reduce, over: [gpu], concurrent: true, chunks: 2, protocol: quick}
    - {case: groups, collective: all_gather, groups: {tp: 2, dp: 2}, over: dp}
    - {case: nodes, collective: broadcast, ranks: 2, nodes: 2, root: 1}
    - {case: members, collective: all_to_all, members: [[0, 5]], traffic: [[0, 1], [0.5, 0]]}
    - {case: split, collective: barrier, mapping: "3,2,1,0", split: {colors: [0, 1, 0, 1], keys: [4, 3, 2, 1]}}
  lanes: [1, 2]
  size: {from: 1 KiB, to: 4 MiB, points: 2, scale: log}
metrics: {cost: lanes * rack.n_links}
constraints: [cost < 1000]
objectives: [time_s, cost]
uncertain: {gpu.latency: 30%}
plot: {x: size, by: case}
