# Made by measured/make_presets.py, from timings by xxrjun/nccl-tests-cluster (Apache-2.0).
format: 1
name: h100_cluster
description: Nodes of 8 H100 SXM, each GPU with its own 400 Gb/s NIC, running NCCL (calibrated)
levels:
- name: nvlink
  topology: switch
  shape: 8
  bandwidth: 450 GB/s
  latency: 100 ns
  in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]
- name: network
  topology: switch
  shape: 32
  bandwidth: 50 GB/s
  latency: 500 ns
figures:
  published: nvlink.shape, nvlink.bandwidth and network.bandwidth (one GPU, one way).
  assumed: A network without oversubscription, and its 32 nodes, of which 10 were measured; how much of each latency
    is the machine's and how much the protocols'; the types that the switch reduces.
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [h100_cluster.csv]
  rows: 306
  measured:
    size: [33553920 B, 16 GiB]
    ranks: [4, 80]
    nodes: [1, 10]
    collectives: [all_reduce, reduce_scatter, all_gather, all_to_all, send_recv]
  error:
    median: 1.4%
    p90: 12.8%
  held_out:
    every other size:
      median: 1.7%
      p90: 16.8%
    one rank count at a time:
      median: 2.6%
      p90: 23.8%
  unpinned: [all_reduce_ll1.launch_latency, all_reduce_ll1.nvlink.efficiency(single_bytes), all_reduce_ll1.nvlink.latency,
    all_reduce_ll1.nvlink.efficiency, all_reduce_ll1.nvlink.ramp, all_reduce_ll1.network.latency, all_reduce_ll1.network.efficiency,
    all_reduce_ll1.network.ramp, all_reduce_ll.launch_latency, all_reduce_ll.nvlink.efficiency(single_bytes), all_reduce_ll.nvlink.latency,
    all_reduce_ll.nvlink.efficiency, all_reduce_ll.nvlink.ramp, all_reduce_ll.network.latency, all_reduce_ll.network.efficiency,
    all_reduce_ll.network.ramp, all_reduce_ll128.nvlink.efficiency(single_bytes), all_reduce_ll128.network.ramp,
    all_reduce_simple.nvlink.efficiency(single_bytes), all_reduce_simple.network.ramp, all_gather_ll1.launch_latency,
    all_gather_ll1.nvlink.latency, all_gather_ll1.nvlink.efficiency, all_gather_ll1.nvlink.ramp, all_gather_ll1.network.latency,
    all_gather_ll1.network.efficiency, all_gather_ll1.network.ramp, all_gather_ll.launch_latency, all_gather_ll.nvlink.latency,
    all_gather_ll.nvlink.efficiency, all_gather_ll.nvlink.ramp, all_gather_ll.network.latency, all_gather_ll.network.efficiency,
    all_gather_ll.network.ramp, all_gather_ll128.network.ramp, all_gather_simple.network.ramp, reduce_scatter_ll1.launch_latency,
    reduce_scatter_ll1.nvlink.efficiency(single_bytes), reduce_scatter_ll1.nvlink.latency, reduce_scatter_ll1.nvlink.efficiency,
    reduce_scatter_ll1.nvlink.ramp, reduce_scatter_ll1.network.latency, reduce_scatter_ll1.network.efficiency, reduce_scatter_ll1.network.ramp,
    reduce_scatter_ll.launch_latency, reduce_scatter_ll.nvlink.efficiency(single_bytes), reduce_scatter_ll.nvlink.latency,
    reduce_scatter_ll.nvlink.efficiency, reduce_scatter_ll.nvlink.ramp, reduce_scatter_ll.network.latency, reduce_scatter_ll.network.efficiency,
    reduce_scatter_ll.network.ramp, reduce_scatter_ll128.nvlink.efficiency(single_bytes), reduce_scatter_ll128.network.ramp,
    reduce_scatter_simple.nvlink.efficiency(single_bytes), reduce_scatter_simple.network.ramp, tree_ll.launch_latency,
    tree_ll.nvlink.latency, tree_ll.nvlink.efficiency, tree_ll.nvlink.ramp, tree_ll.network.latency, tree_ll.network.efficiency,
    tree_ll.network.ramp, tree_ll128.launch_latency, tree_ll128.nvlink.latency, tree_ll128.nvlink.efficiency, tree_ll128.nvlink.ramp,
    tree_ll128.network.latency, tree_ll128.network.efficiency, tree_ll128.network.ramp, tree_simple.launch_latency,
    tree_simple.nvlink.ramp, tree_simple.network.ramp, switch_nvls.nvlink.latency, all_to_all_ll1.launch_latency,
    all_to_all_ll1.step_latency(local_peer), all_to_all_ll1.step_latency(remote_peer), all_to_all_ll1.nvlink.latency,
    all_to_all_ll1.nvlink.efficiency, all_to_all_ll1.nvlink.ramp, all_to_all_ll1.network.latency, all_to_all_ll1.network.efficiency,
    all_to_all_ll1.network.ramp, all_to_all_ll.launch_latency, all_to_all_ll.step_latency(local_peer), all_to_all_ll.step_latency(remote_peer),
    all_to_all_ll.nvlink.latency, all_to_all_ll.nvlink.efficiency, all_to_all_ll.nvlink.ramp, all_to_all_ll.network.latency,
    all_to_all_ll.network.efficiency, all_to_all_ll.network.ramp, all_to_all_simple.step_latency(local_peer), all_to_all_simple.nvlink.latency,
    all_to_all_simple.nvlink.ramp, all_to_all_simple.network.latency, all_to_all_simple.network.ramp, send_ll1.launch_latency,
    send_ll1.nvlink.latency, send_ll1.nvlink.efficiency, send_ll1.nvlink.ramp, send_ll1.network.latency, send_ll1.network.efficiency,
    send_ll1.network.ramp, send_ll.launch_latency, send_ll.nvlink.latency, send_ll.nvlink.efficiency, send_ll.nvlink.ramp,
    send_ll.network.latency, send_ll.network.efficiency, send_ll.network.ramp, send_simple.nvlink.latency, send_simple.nvlink.ramp,
    send_simple.network.latency, send_simple.network.ramp]
  pinned_only_together:
  - [pairs(small_groups), all_to_all_simple.nvlink.efficiency]
  - [all_reduce_ll128.launch_latency, all_reduce_ll128.network.latency]
  - [all_reduce_ll128.nvlink.efficiency, all_reduce_ll128.nvlink.ramp]
  - [all_reduce_simple.launch_latency, all_reduce_simple.nvlink.latency, all_reduce_simple.network.latency]
  - [all_reduce_simple.nvlink.efficiency, all_reduce_simple.nvlink.ramp]
  - [all_gather_ll128.launch_latency, all_gather_ll128.network.latency]
  - [all_gather_ll128.nvlink.efficiency, all_gather_ll128.nvlink.ramp]
  - [all_gather_simple.nvlink.latency, all_gather_simple.nvlink.ramp]
  - [reduce_scatter_ll128.launch_latency, reduce_scatter_ll128.network.latency]
  - [reduce_scatter_ll128.nvlink.efficiency, reduce_scatter_ll128.nvlink.ramp]
  - [reduce_scatter_simple.nvlink.latency, reduce_scatter_simple.nvlink.ramp]
  - [tree_simple.nvlink.latency, tree_simple.network.latency]
  - [tree_simple.nvlink.efficiency, tree_simple.network.efficiency]
  - [switch_nvls.launch_latency, switch_nvls.nvlink.ramp]
  - [all_to_all(growth_with_peers), all_to_all_simple.step_latency(remote_peer)]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 10.68 us
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009892 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 684.7 ns
    network.latency: 1.879 us
    network.efficiency: 0.01091 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 191.3 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 11.83 us
    nvlink.latency: 197 ns
    nvlink.efficiency: 0.2793 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 1.217 us
    network.latency: 2.268 us
    network.efficiency: 0.3269 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 198.3 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 29.47 us
    nvlink.latency: 1.447 us
    nvlink.efficiency: 0.5029 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 434.9 ns
    network.latency: 1.482 us
    network.efficiency: 0.9795 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 105.1 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 14.74 us
    nvlink.latency: 627.8 ns
    nvlink.efficiency: 0.9675 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 443.3 ns
    network.latency: 27.15 us
    network.efficiency: 0.8002 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 187.7 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 10.68 us
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009892 * n_ranks / (n_ranks + 0.7329)
    nvlink.ramp: 684.7 ns
    network.latency: 1.879 us
    network.efficiency: 0.01091 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 191.3 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 11.83 us
    nvlink.latency: 197.1 ns
    nvlink.efficiency: 0.2792 * n_ranks / (n_ranks + 0.7329)
    nvlink.ramp: 1.221 us
    network.latency: 2.269 us
    network.efficiency: 0.3269 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 198.3 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 29.43 us
    nvlink.latency: 1.537 us
    nvlink.efficiency: 0.5266 * n_ranks / (n_ranks + 0.7329)
    nvlink.ramp: 429.8 ns
    network.latency: 1.477 us
    network.efficiency: 0.9672 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 111.2 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 15.47 us
    nvlink.latency: 649.6 ns
    nvlink.efficiency: 0.888 * n_ranks / (n_ranks + 0.7329)
    nvlink.ramp: 651.6 ns
    network.latency: 31.41 us
    network.efficiency: 0.7977 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 191.6 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 10.68 us
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009892 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 684.7 ns
    network.latency: 1.879 us
    network.efficiency: 0.01091 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 191.3 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 11.83 us
    nvlink.latency: 197.4 ns
    nvlink.efficiency: 0.279 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 1.26 us
    network.latency: 2.272 us
    network.efficiency: 0.3269 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 198.6 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 29.6 us
    nvlink.latency: 1.611 us
    nvlink.efficiency: 0.5414 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 444 ns
    network.latency: 1.488 us
    network.efficiency: 0.9734 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 107.1 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 14.95 us
    nvlink.latency: 640 ns
    nvlink.efficiency: 0.8865 * n_ranks / (n_ranks + 0.7329) * 1 ** (itemsize == 1)
    nvlink.ramp: 576.2 ns
    network.latency: 31.26 us
    network.efficiency: 0.7987 * ceil(n_ranks / n_nodes * network.rails / 8)
    network.ramp: 189.4 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 10.68 us
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009893 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 684.1 ns
    network.latency: 1.878 us
    network.efficiency: 0.01091 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, n_nodes - 1)
    network.ramp: 191.3 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 11.83 us
    nvlink.latency: 196.7 ns
    nvlink.efficiency: 0.2798 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 1.206 us
    network.latency: 2.263 us
    network.efficiency: 0.3269 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, n_nodes - 1)
    network.ramp: 198.1 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 29.35 us
    nvlink.latency: 1.504 us
    nvlink.efficiency: 0.5287 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 442.8 ns
    network.latency: 1.516 us
    network.efficiency: 0.965 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, n_nodes - 1)
    network.ramp: 110 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 15.05 us
    nvlink.latency: 654.1 ns
    nvlink.efficiency: 0.9086 * max(1, n_ranks - n_nodes)
    nvlink.ramp: 553.9 ns
    network.latency: 29.21 us
    network.efficiency: 0.8014 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, n_nodes - 1)
    network.ramp: 189.6 ns
  tree_ll:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 12.1 us
    nvlink.latency: 178.9 ns
    nvlink.efficiency: 0.1981 * max(1, n_ranks / n_nodes - 1)
    nvlink.ramp: 678.2 ns
    network.latency: 4.232 us
    network.efficiency: 0.2182 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, log2(n_nodes))
    network.ramp: 190.6 ns
  tree_ll128:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 24.93 us
    nvlink.latency: 482.5 ns
    nvlink.efficiency: 0.592 * max(1, n_ranks / n_nodes - 1)
    nvlink.ramp: 714.7 ns
    network.latency: 7.707 us
    network.efficiency: 0.6515 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, log2(n_nodes))
    network.ramp: 195.4 ns
  tree_simple:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 15.03 us
    nvlink.latency: 1.784 us
    nvlink.efficiency: 0.9319 * max(1, n_ranks / n_nodes - 1)
    nvlink.ramp: 585 ns
    network.latency: 15.41 us
    network.efficiency: 1 * ceil(n_ranks / n_nodes * network.rails / 8) * max(1, log2(n_nodes))
    network.ramp: 179.9 ns
  switch_nvls:
    algorithms: [in_network]
    collectives: [all_reduce]
    launch_latency: 48.56 us
    nvlink.latency: 179.4 ns
    nvlink.efficiency: 0.6837 * n_ranks / (n_ranks + 1)
    nvlink.ramp: 1.202 us
    network.latency: 12.69 us
    network.efficiency: 0.7638
    network.ramp: 190.2 ns
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 10.68 us
    step_latency: 614.4 ns * (n_ranks / n_nodes - 1) ** 0.9597 + 4.306 us * (n_ranks - n_ranks / n_nodes) ** 0.9597
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009898 * n_ranks / (n_ranks + 0.1734)
    nvlink.ramp: 682.2 ns
    network.latency: 1.873 us
    network.efficiency: 0.01091
    network.ramp: 191 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 11.74 us
    step_latency: 614.4 ns * (n_ranks / n_nodes - 1) ** 0.9597 + 4.306 us * (n_ranks - n_ranks / n_nodes) ** 0.9597
    nvlink.latency: 178.9 ns
    nvlink.efficiency: 0.2969 * n_ranks / (n_ranks + 0.1734)
    nvlink.ramp: 682.2 ns
    network.latency: 2.063 us
    network.efficiency: 0.3273
    network.ramp: 191 ns
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 33.79 us
    step_latency: 630.7 ns * (n_ranks / n_nodes - 1) ** 0.9597 + 4.5 us * (n_ranks - n_ranks / n_nodes) ** 0.9597
    nvlink.latency: 178.3 ns
    nvlink.efficiency: 0.7921 * n_ranks / (n_ranks + 0.1734)
    nvlink.ramp: 849.3 ns
    network.latency: 3.892 us
    network.efficiency: 0.906
    network.ramp: 208 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 10.68 us
    nvlink.latency: 155.7 ns
    nvlink.efficiency: 0.009898
    nvlink.ramp: 682.2 ns
    network.latency: 1.873 us
    network.efficiency: 0.01091
    network.ramp: 191 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 11.74 us
    nvlink.latency: 178.9 ns
    nvlink.efficiency: 0.2969
    nvlink.ramp: 682.2 ns
    network.latency: 2.063 us
    network.efficiency: 0.3273
    network.ramp: 191 ns
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 34.8 us
    nvlink.latency: 178.6 ns
    nvlink.efficiency: 0.8213
    nvlink.ramp: 871.7 ns
    network.latency: 3.815 us
    network.efficiency: 0.5115
    network.ramp: 200.5 ns
