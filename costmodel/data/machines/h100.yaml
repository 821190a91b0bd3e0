# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 1
name: h100
description: One node of 8 H100 SXM on NVSwitch, running NCCL (calibrated)
levels:
- name: nvlink
  topology: switch
  shape: 8
  bandwidth: 450 GB/s
  latency: 100 ns
  in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'; the types that the switch reduces.
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [h100_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
  error:
    median: 2.5%
    p90: 9.8%
  held_out:
    every other size:
      median: 3.5%
      p90: 10.2%
    one rank count at a time:
      median: 4.8%
      p90: 14.2%
  unpinned: [all_reduce_ll1.nvlink.ramp, all_reduce_ll.nvlink.ramp, all_gather_ll1.nvlink.ramp, all_gather_ll.nvlink.ramp,
    reduce_scatter_ll1.nvlink.ramp, reduce_scatter_ll.nvlink.ramp, reduce_scatter_simple.nvlink.ramp, switch_nvls.nvlink.latency,
    switch_nvls.nvlink.ramp, all_to_all_ll1.nvlink.ramp]
  pinned_only_together:
  - [all_to_all(growth_with_peers), all_to_all_ll1.step_latency(local_peer), all_to_all_ll.step_latency(local_peer),
    all_to_all_simple.step_latency(local_peer)]
  - [all_reduce_ll128.nvlink.latency, all_reduce_ll128.nvlink.ramp]
  - [ring(small_groups), all_reduce_simple.launch_latency]
  - [all_reduce_simple.nvlink.efficiency(single_bytes), all_reduce_simple.nvlink.efficiency]
  - [all_reduce_simple.nvlink.latency, all_reduce_simple.nvlink.ramp]
  - [all_gather_ll128.nvlink.latency, all_gather_ll128.nvlink.ramp]
  - [all_gather_simple.nvlink.latency, all_gather_simple.nvlink.ramp]
  - [reduce_scatter_ll128.nvlink.latency, reduce_scatter_ll128.nvlink.ramp]
  - [reduce_scatter_simple.nvlink.latency, reduce_scatter_simple.nvlink.efficiency]
  - [all_to_all_ll1.launch_latency, all_to_all_ll1.nvlink.latency]
  - [all_to_all_ll.launch_latency, all_to_all_ll.nvlink.latency]
  - [all_to_all_ll.nvlink.efficiency, all_to_all_ll.nvlink.ramp]
  - [all_to_all_simple.launch_latency, all_to_all_simple.nvlink.latency]
  - [pairs(small_groups), all_to_all_simple.nvlink.ramp]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 4.505 us
    nvlink.latency: 281.8 ns
    nvlink.efficiency: 0.03256 * n_ranks / (n_ranks + 1.419) * 1.032 ** (itemsize == 1)
    nvlink.ramp: 13.95 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 5.253 us
    nvlink.latency: 346 ns
    nvlink.efficiency: 0.5544 * n_ranks / (n_ranks + 1.419) * 0.8746 ** (itemsize == 1)
    nvlink.ramp: 4.438 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 13.87 us
    nvlink.latency: 342.2 ns
    nvlink.efficiency: 1 * n_ranks / (n_ranks + 1.419) * 0.9461 ** (itemsize == 1)
    nvlink.ramp: 88.13 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 17.13 us
    nvlink.latency: 2.363 us
    nvlink.efficiency: 1 * n_ranks / (n_ranks + 1.419) * 1.117 ** (itemsize == 1)
    nvlink.ramp: 495 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 4.421 us
    nvlink.latency: 309.6 ns
    nvlink.efficiency: 0.03129 * n_ranks / (n_ranks + 1.419)
    nvlink.ramp: 15.14 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 5.128 us
    nvlink.latency: 424.1 ns
    nvlink.efficiency: 0.4675 * n_ranks / (n_ranks + 1.419)
    nvlink.ramp: 4.723 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 15.93 us
    nvlink.latency: 270 ns
    nvlink.efficiency: 0.8593 * n_ranks / (n_ranks + 1.419)
    nvlink.ramp: 74.38 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 17.94 us
    nvlink.latency: 2.294 us
    nvlink.efficiency: 1 * n_ranks / (n_ranks + 1.419)
    nvlink.ramp: 490.3 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 4.328 us
    nvlink.latency: 313.7 ns
    nvlink.efficiency: 0.03108 * n_ranks / (n_ranks + 1.419) * 0.9467 ** (itemsize == 1)
    nvlink.ramp: 15.56 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 5.326 us
    nvlink.latency: 307.3 ns
    nvlink.efficiency: 0.4869 * n_ranks / (n_ranks + 1.419) * 0.923 ** (itemsize == 1)
    nvlink.ramp: 4.594 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 13.31 us
    nvlink.latency: 263.3 ns
    nvlink.efficiency: 0.8786 * n_ranks / (n_ranks + 1.419) * 0.9401 ** (itemsize == 1)
    nvlink.ramp: 69.26 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 18.66 us
    nvlink.latency: 2.229 us
    nvlink.efficiency: 0.9708 * n_ranks / (n_ranks + 1.419) * 0.959 ** (itemsize == 1)
    nvlink.ramp: 438.9 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 4.466 us
    nvlink.latency: 297.8 ns
    nvlink.efficiency: 0.03067 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 16.36 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 5.282 us
    nvlink.latency: 351.9 ns
    nvlink.efficiency: 0.4974 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 5.259 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 14.35 us
    nvlink.latency: 299.9 ns
    nvlink.efficiency: 0.9114 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 79.73 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 17.55 us
    nvlink.latency: 2.275 us
    nvlink.efficiency: 0.9929 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 460.8 ns
  switch_nvls:
    algorithms: [in_network]
    collectives: [all_reduce]
    launch_latency: 62.04 us
    nvlink.latency: 216.3 ns
    nvlink.efficiency: 0.6702 * n_ranks / (n_ranks + 1)
    nvlink.ramp: 310.2 ns
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 5.447 us
    step_latency: 207.5 ns * (n_ranks / n_nodes - 1) ** 0.9861
    nvlink.latency: 175.7 ns
    nvlink.efficiency: 0.01622 * n_ranks / (n_ranks + 0.2199)
    nvlink.ramp: 104.2 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 5.414 us
    step_latency: 128.7 ns * (n_ranks / n_nodes - 1) ** 0.9861
    nvlink.latency: 193.7 ns
    nvlink.efficiency: 0.3118 * n_ranks / (n_ranks + 0.2199)
    nvlink.ramp: 77.21 us
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 11.69 us
    step_latency: 92.69 ns * (n_ranks / n_nodes - 1) ** 0.9861
    nvlink.latency: 203.1 ns
    nvlink.efficiency: 0.6953 * n_ranks / (n_ranks + 0.2199)
    nvlink.ramp: 815.4 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 5.524 us
    nvlink.latency: 176.4 ns
    nvlink.efficiency: 0.0159
    nvlink.ramp: 112 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 5.537 us
    nvlink.latency: 194.9 ns
    nvlink.efficiency: 0.3194
    nvlink.ramp: 42.87 us
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 11.94 us
    nvlink.latency: 203.6 ns
    nvlink.efficiency: 0.7252
    nvlink.ramp: 713.6 ns
