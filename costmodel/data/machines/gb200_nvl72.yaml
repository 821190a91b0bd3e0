# Made by measured/make_presets.py, from timings by NVIDIA aiconfigurator 0.4.0 (Apache-2.0).
format: 1
name: gb200_nvl72
description: One NVLink domain of 72 GB200, running NCCL (calibrated)
levels:
- name: nvlink
  topology: switch
  shape: 72
  bandwidth: 900 GB/s
  latency: 100 ns
  in_network: [fp8, fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]
figures:
  published: nvlink.shape and nvlink.bandwidth (one GPU, one way).
  assumed: How much of each latency is the machine's and how much the protocols'; the types that the switch reduces.
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [gb200_nvl72.csv]
  rows: 1010
  measured:
    size: [256 B, 8 GiB]
    ranks: [8, 64]
    nodes: [2, 16]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all]
  error:
    median: 2.7%
    p90: 18.7%
  held_out:
    every other size:
      median: 3.2%
      p90: 19.5%
    one rank count at a time:
      median: 4.6%
      p90: 21.2%
  unpinned: [all_reduce_ll1.nvlink.ramp, all_reduce_ll.nvlink.ramp, all_reduce_simple.launch_latency, all_gather_ll.nvlink.ramp,
    all_gather_simple.launch_latency, all_gather_simple.nvlink.latency, all_gather_simple.nvlink.ramp, reduce_scatter_ll128.nvlink.efficiency(single_bytes),
    reduce_scatter_simple.launch_latency, reduce_scatter_simple.nvlink.latency, reduce_scatter_simple.nvlink.ramp,
    switch_nvls.nvlink.latency, all_to_all_ll1.launch_latency, all_to_all_ll1.step_latency(local_peer), all_to_all_ll1.nvlink.latency,
    all_to_all_ll1.nvlink.efficiency, all_to_all_ll1.nvlink.ramp, all_to_all_ll.launch_latency, all_to_all_ll.step_latency(local_peer),
    all_to_all_ll.nvlink.latency, all_to_all_ll.nvlink.efficiency, all_to_all_ll.nvlink.ramp, all_to_all_simple.nvlink.latency,
    all_to_all_simple.nvlink.ramp]
  pinned_only_together:
  - [all_reduce_ll1.nvlink.efficiency(single_bytes), all_reduce_ll1.nvlink.efficiency]
  - [all_reduce_ll128.nvlink.latency, all_reduce_ll128.nvlink.ramp]
  - [all_reduce_simple.nvlink.latency, all_reduce_simple.nvlink.ramp]
  - [all_gather_ll1.nvlink.efficiency, all_gather_ll1.nvlink.ramp]
  - [all_gather_ll128.nvlink.efficiency, all_gather_ll128.nvlink.ramp]
  - [reduce_scatter_ll1.nvlink.efficiency, reduce_scatter_ll1.nvlink.ramp]
  - [reduce_scatter_ll.nvlink.efficiency, reduce_scatter_ll.nvlink.ramp]
  - [reduce_scatter_ll128.nvlink.efficiency, reduce_scatter_ll128.nvlink.ramp]
  - [reduce_scatter_simple.nvlink.efficiency(single_bytes), reduce_scatter_simple.nvlink.efficiency]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 8.875 us
    nvlink.latency: 523.5 ns
    nvlink.efficiency: 0.01182 * n_ranks / (n_ranks + 0.5996) * 0.9115 ** (itemsize == 1)
    nvlink.ramp: 244.2 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 8.916 us
    nvlink.latency: 597.7 ns
    nvlink.efficiency: 0.5726 * n_ranks / (n_ranks + 0.5996) * 0.9725 ** (itemsize == 1)
    nvlink.ramp: 19.63 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 18 us
    nvlink.latency: 599.5 ns
    nvlink.efficiency: 0.7276 * n_ranks / (n_ranks + 0.5996) * 0.9322 ** (itemsize == 1)
    nvlink.ramp: 36.65 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 11.51 us
    nvlink.latency: 2.008 us
    nvlink.efficiency: 1 * n_ranks / (n_ranks + 0.5996) * 0.8137 ** (itemsize == 1)
    nvlink.ramp: 87.26 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 8.445 us
    nvlink.latency: 523.6 ns
    nvlink.efficiency: 0.01209 * n_ranks / (n_ranks + 0.5996)
    nvlink.ramp: 198.4 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 8.889 us
    nvlink.latency: 599.3 ns
    nvlink.efficiency: 0.586 * n_ranks / (n_ranks + 0.5996)
    nvlink.ramp: 18.02 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 17.71 us
    nvlink.latency: 683.9 ns
    nvlink.efficiency: 0.7855 * n_ranks / (n_ranks + 0.5996)
    nvlink.ramp: 30.75 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 11.42 us
    nvlink.latency: 2.018 us
    nvlink.efficiency: 0.801 * n_ranks / (n_ranks + 0.5996)
    nvlink.ramp: 102.1 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 8.421 us
    nvlink.latency: 547 ns
    nvlink.efficiency: 0.01199 * n_ranks / (n_ranks + 0.5996) * 0.8504 ** (itemsize == 1)
    nvlink.ramp: 170.9 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 8.534 us
    nvlink.latency: 634.6 ns
    nvlink.efficiency: 0.5593 * n_ranks / (n_ranks + 0.5996) * 0.9538 ** (itemsize == 1)
    nvlink.ramp: 24.17 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 23.62 us
    nvlink.latency: 840.7 ns
    nvlink.efficiency: 0.8052 * n_ranks / (n_ranks + 0.5996) * 0.6644 ** (itemsize == 1)
    nvlink.ramp: 73.64 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 11.24 us
    nvlink.latency: 2.143 us
    nvlink.efficiency: 0.7769 * n_ranks / (n_ranks + 0.5996) * 0.6989 ** (itemsize == 1)
    nvlink.ramp: 129.6 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 8.539 us
    nvlink.latency: 522.7 ns
    nvlink.efficiency: 0.01192 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 202.5 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 8.757 us
    nvlink.latency: 600.1 ns
    nvlink.efficiency: 0.5608 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 22.22 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 19.52 us
    nvlink.latency: 712.3 ns
    nvlink.efficiency: 0.7712 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 46.13 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 11.36 us
    nvlink.latency: 2.06 us
    nvlink.efficiency: 0.8541 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 107.5 ns
  switch_nvls:
    algorithms: [in_network]
    collectives: [all_reduce]
    launch_latency: 49.5 us
    nvlink.latency: 309.5 ns
    nvlink.efficiency: 0.4147 * n_ranks / (n_ranks + 1)
    nvlink.ramp: 46.56 us
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 7.158 us
    step_latency: 6.543 us * (n_ranks / n_nodes - 1) ** 1.106
    nvlink.latency: 269.5 ns
    nvlink.efficiency: 0.0106 * n_ranks / (n_ranks + 0.737)
    nvlink.ramp: 188.7 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 7.873 us
    step_latency: 6.52 us * (n_ranks / n_nodes - 1) ** 1.106
    nvlink.latency: 303.2 ns
    nvlink.efficiency: 0.3179 * n_ranks / (n_ranks + 0.737)
    nvlink.ramp: 188.7 ns
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 8.456 us
    step_latency: 6.372 us * (n_ranks / n_nodes - 1) ** 1.106
    nvlink.latency: 256.5 ns
    nvlink.efficiency: 0.7869 * n_ranks / (n_ranks + 0.737)
    nvlink.ramp: 106.4 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 7.173 us
    nvlink.latency: 270.1 ns
    nvlink.efficiency: 0.01061
    nvlink.ramp: 190.6 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 7.89 us
    nvlink.latency: 303.8 ns
    nvlink.efficiency: 0.3182
    nvlink.ramp: 190.6 ns
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 8.964 us
    nvlink.latency: 260.3 ns
    nvlink.efficiency: 0.7935
    nvlink.ramp: 113.8 ns
