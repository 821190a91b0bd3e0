# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.12.0 (Apache-2.0).
format: 1
name: b200
description: One node of 8 B200 on NVSwitch, running NCCL (calibrated)
levels:
- name: nvlink
  topology: switch
  shape: 8
  bandwidth: 900 GB/s
  latency: 100 ns
  in_network: [fp8, fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'; the types that the switch reduces.
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [b200_sxm.csv]
  rows: 504
  measured:
    size: [512 B, 512 MiB]
    ranks: [2, 8]
    nodes: [1, 1]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
  error:
    median: 2.5%
    p90: 11.5%
  held_out:
    every other size:
      median: 3.2%
      p90: 12.2%
    one rank count at a time:
      median: 4.4%
      p90: 15.6%
  unpinned: [all_reduce_ll1.nvlink.ramp, all_reduce_ll.nvlink.ramp, all_reduce_ll128.launch_latency, all_reduce_ll128.nvlink.efficiency(single_bytes),
    all_reduce_ll128.nvlink.latency, all_reduce_ll128.nvlink.efficiency, all_reduce_ll128.nvlink.ramp, all_reduce_simple.nvlink.ramp,
    all_gather_ll1.nvlink.ramp, all_gather_ll.nvlink.ramp, all_gather_ll128.launch_latency, all_gather_ll128.nvlink.latency,
    all_gather_ll128.nvlink.efficiency, all_gather_ll128.nvlink.ramp, all_gather_simple.nvlink.ramp, reduce_scatter_ll1.nvlink.ramp,
    reduce_scatter_ll.nvlink.ramp, reduce_scatter_ll128.nvlink.ramp, reduce_scatter_simple.nvlink.ramp, switch_nvls.nvlink.latency,
    switch_nvls.nvlink.ramp, all_to_all_ll1.nvlink.ramp, all_to_all_ll.nvlink.ramp, all_to_all_simple.nvlink.ramp]
  pinned_only_together:
  - [all_reduce_ll1.nvlink.efficiency(single_bytes), all_reduce_ll1.nvlink.efficiency]
  - [reduce_scatter_ll1.nvlink.efficiency(single_bytes), reduce_scatter_ll1.nvlink.efficiency]
  - [reduce_scatter_ll128.launch_latency, reduce_scatter_ll128.nvlink.latency]
  - [reduce_scatter_ll128.nvlink.efficiency(single_bytes), reduce_scatter_ll128.nvlink.efficiency]
  - [all_to_all_ll1.launch_latency, all_to_all_ll1.nvlink.latency]
  - [all_to_all_ll1.step_latency(local_peer), all_to_all_ll.step_latency(local_peer), all_to_all_ll.nvlink.efficiency,
    all_to_all_simple.step_latency(local_peer)]
  - [all_to_all_ll.launch_latency, all_to_all_ll.nvlink.latency]
  - [all_to_all_simple.launch_latency, all_to_all_simple.nvlink.latency]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 7.453 us
    nvlink.latency: 521.7 ns
    nvlink.efficiency: 0.01576 * n_ranks / (n_ranks + 1.405) * 0.9945 ** (itemsize == 1)
    nvlink.ramp: 8.608 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 7.904 us
    nvlink.latency: 584 ns
    nvlink.efficiency: 0.4653 * n_ranks / (n_ranks + 1.405) * 0.9761 ** (itemsize == 1)
    nvlink.ramp: 1.923 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 21.04 us
    nvlink.latency: 1.554 us
    nvlink.efficiency: 0.7891 * n_ranks / (n_ranks + 1.405) * 0.9582 ** (itemsize == 1)
    nvlink.ramp: 16.36 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 13.46 us
    nvlink.latency: 2.651 us
    nvlink.efficiency: 1 * n_ranks / (n_ranks + 1.405) * 0.9618 ** (itemsize == 1)
    nvlink.ramp: 4.993 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 7.493 us
    nvlink.latency: 506.8 ns
    nvlink.efficiency: 0.01544 * n_ranks / (n_ranks + 1.405)
    nvlink.ramp: 8.526 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 8.382 us
    nvlink.latency: 580.2 ns
    nvlink.efficiency: 0.3788 * n_ranks / (n_ranks + 1.405)
    nvlink.ramp: 2.043 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 20.76 us
    nvlink.latency: 1.552 us
    nvlink.efficiency: 0.7996 * n_ranks / (n_ranks + 1.405)
    nvlink.ramp: 15.77 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 15.11 us
    nvlink.latency: 2.282 us
    nvlink.efficiency: 0.8849 * n_ranks / (n_ranks + 1.405)
    nvlink.ramp: 4.891 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 7.47 us
    nvlink.latency: 518.8 ns
    nvlink.efficiency: 0.01576 * n_ranks / (n_ranks + 1.405) * 0.9927 ** (itemsize == 1)
    nvlink.ramp: 8.655 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 8.303 us
    nvlink.latency: 541.8 ns
    nvlink.efficiency: 0.3871 * n_ranks / (n_ranks + 1.405) * 0.9745 ** (itemsize == 1)
    nvlink.ramp: 2.013 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 20.97 us
    nvlink.latency: 1.506 us
    nvlink.efficiency: 0.8056 * n_ranks / (n_ranks + 1.405) * 1 ** (itemsize == 1)
    nvlink.ramp: 15.79 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 14.32 us
    nvlink.latency: 2.28 us
    nvlink.efficiency: 0.8707 * n_ranks / (n_ranks + 1.405) * 0.8867 ** (itemsize == 1)
    nvlink.ramp: 5.042 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 7.497 us
    nvlink.latency: 510.8 ns
    nvlink.efficiency: 0.01548 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 8.765 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 8.222 us
    nvlink.latency: 563.1 ns
    nvlink.efficiency: 0.406 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 2.14 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 20.88 us
    nvlink.latency: 1.535 us
    nvlink.efficiency: 0.798 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 15.93 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 14.2 us
    nvlink.latency: 2.406 us
    nvlink.efficiency: 0.9169 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 5.173 ns
  switch_nvls:
    algorithms: [in_network]
    collectives: [all_reduce]
    launch_latency: 48.37 us
    nvlink.latency: 402.5 ns
    nvlink.efficiency: 0.4274 * n_ranks / (n_ranks + 1)
    nvlink.ramp: 16.72 ns
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 7.893 us
    step_latency: 296.3 ns * (n_ranks / n_nodes - 1) ** 0.97
    nvlink.latency: 347.6 ns
    nvlink.efficiency: 0.01928 * n_ranks / (n_ranks + 2.204)
    nvlink.ramp: 16 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 13.7 us
    step_latency: 255.5 ns * (n_ranks / n_nodes - 1) ** 0.97
    nvlink.latency: 425.7 ns
    nvlink.efficiency: 0.2927 * n_ranks / (n_ranks + 2.204)
    nvlink.ramp: 17.86 ns
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 14.11 us
    step_latency: 541.8 ns * (n_ranks / n_nodes - 1) ** 0.97
    nvlink.latency: 374.3 ns
    nvlink.efficiency: 0.7894 * n_ranks / (n_ranks + 2.204)
    nvlink.ramp: 16.48 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 7.933 us
    nvlink.latency: 348.2 ns
    nvlink.efficiency: 0.01829
    nvlink.ramp: 15.88 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 13.26 us
    nvlink.latency: 423.5 ns
    nvlink.efficiency: 0.2973
    nvlink.ramp: 17.53 ns
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 14.5 us
    nvlink.latency: 376 ns
    nvlink.efficiency: 0.8008
    nvlink.ramp: 16.3 ns
