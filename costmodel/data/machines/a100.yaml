# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 1
name: a100
description: One node of 8 A100 SXM on NVSwitch, running NCCL (calibrated)
levels:
- name: nvlink
  topology: switch
  shape: 8
  bandwidth: 300 GB/s
  latency: 100 ns
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'.
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [a100_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
  error:
    median: 2.7%
    p90: 8.5%
  held_out:
    every other size:
      median: 3.4%
      p90: 11.2%
    one rank count at a time:
      median: 4.6%
      p90: 14.1%
  unpinned: [all_reduce_ll1.nvlink.ramp, all_reduce_ll.nvlink.ramp, all_reduce_ll128.nvlink.ramp, all_reduce_simple.nvlink.ramp,
    all_gather_ll1.nvlink.ramp, all_gather_ll.nvlink.ramp, all_gather_ll128.nvlink.ramp, all_gather_simple.nvlink.ramp,
    reduce_scatter_ll1.nvlink.ramp, reduce_scatter_ll.nvlink.ramp, reduce_scatter_ll128.nvlink.ramp, reduce_scatter_simple.nvlink.ramp,
    all_to_all_ll1.nvlink.ramp, all_to_all_ll.nvlink.ramp, all_to_all_simple.step_latency(local_peer), all_to_all_simple.nvlink.latency,
    all_to_all_simple.nvlink.ramp]
  pinned_only_together:
  - [all_gather_ll128.launch_latency, all_gather_ll128.nvlink.latency]
  - [reduce_scatter_ll128.launch_latency, reduce_scatter_ll128.nvlink.latency]
  - [all_to_all_ll1.step_latency(local_peer), all_to_all_ll.step_latency(local_peer)]
  - [all_to_all_ll1.launch_latency, all_to_all_ll1.nvlink.latency]
  - [all_to_all_ll.launch_latency, all_to_all_ll.nvlink.latency]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 7.787 us
    nvlink.latency: 371.1 ns
    nvlink.efficiency: 0.02544 * n_ranks / (n_ranks + 1.105) * 1.022 ** (itemsize == 1)
    nvlink.ramp: 3.665 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 10.71 us
    nvlink.latency: 377.3 ns
    nvlink.efficiency: 0.4705 * n_ranks / (n_ranks + 1.105) * 0.9201 ** (itemsize == 1)
    nvlink.ramp: 3.878 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 17.88 us
    nvlink.latency: 277.2 ns
    nvlink.efficiency: 0.5982 * n_ranks / (n_ranks + 1.105) * 0.9829 ** (itemsize == 1)
    nvlink.ramp: 7.608 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 25.14 us
    nvlink.latency: 3.599 us
    nvlink.efficiency: 0.9636 * n_ranks / (n_ranks + 1.105) * 0.9395 ** (itemsize == 1)
    nvlink.ramp: 41.41 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 8.064 us
    nvlink.latency: 338.4 ns
    nvlink.efficiency: 0.02267 * n_ranks / (n_ranks + 1.105)
    nvlink.ramp: 3.941 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 10.79 us
    nvlink.latency: 495 ns
    nvlink.efficiency: 0.4097 * n_ranks / (n_ranks + 1.105)
    nvlink.ramp: 4.238 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 15.03 us
    nvlink.latency: 196.3 ns
    nvlink.efficiency: 0.4995 * n_ranks / (n_ranks + 1.105)
    nvlink.ramp: 6.838 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 30.7 us
    nvlink.latency: 2.919 us
    nvlink.efficiency: 0.7984 * n_ranks / (n_ranks + 1.105)
    nvlink.ramp: 38.4 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 7.919 us
    nvlink.latency: 365.6 ns
    nvlink.efficiency: 0.02392 * n_ranks / (n_ranks + 1.105) * 0.9566 ** (itemsize == 1)
    nvlink.ramp: 3.837 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 10.62 us
    nvlink.latency: 315 ns
    nvlink.efficiency: 0.4136 * n_ranks / (n_ranks + 1.105) * 0.9646 ** (itemsize == 1)
    nvlink.ramp: 3.931 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 18.38 us
    nvlink.latency: 272.8 ns
    nvlink.efficiency: 0.5531 * n_ranks / (n_ranks + 1.105) * 0.8954 ** (itemsize == 1)
    nvlink.ramp: 7.773 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 24.83 us
    nvlink.latency: 3.607 us
    nvlink.efficiency: 0.8784 * n_ranks / (n_ranks + 1.105) * 0.9393 ** (itemsize == 1)
    nvlink.ramp: 42.08 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 7.968 us
    nvlink.latency: 353.7 ns
    nvlink.efficiency: 0.02339 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 4.043 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 10.71 us
    nvlink.latency: 385.8 ns
    nvlink.efficiency: 0.4275 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 4.247 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 17.17 us
    nvlink.latency: 257.4 ns
    nvlink.efficiency: 0.5569 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 7.658 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 26.23 us
    nvlink.latency: 3.308 us
    nvlink.efficiency: 0.88 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 39.57 ns
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 9.017 us
    step_latency: 826 ns * (n_ranks / n_nodes - 1) ** 0.9882
    nvlink.latency: 214.5 ns
    nvlink.efficiency: 0.01679 * n_ranks / (n_ranks + 0.5317)
    nvlink.ramp: 14.47 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 12.22 us
    step_latency: 119.8 ns * (n_ranks / n_nodes - 1) ** 0.9882
    nvlink.latency: 251.7 ns
    nvlink.efficiency: 0.268 * n_ranks / (n_ranks + 0.5317)
    nvlink.ramp: 22.23 ns
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 27.8 us
    step_latency: 451.6 ns * (n_ranks / n_nodes - 1) ** 0.9882
    nvlink.latency: 249.8 ns
    nvlink.efficiency: 0.6921 * n_ranks / (n_ranks + 0.5317)
    nvlink.ramp: 49.14 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 9.067 us
    nvlink.latency: 214.7 ns
    nvlink.efficiency: 0.01621
    nvlink.ramp: 14.93 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 12.07 us
    nvlink.latency: 251.3 ns
    nvlink.efficiency: 0.2757
    nvlink.ramp: 21.96 ns
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 27.32 us
    nvlink.latency: 249.6 ns
    nvlink.efficiency: 0.7142
    nvlink.ramp: 44.85 ns
