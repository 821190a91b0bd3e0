format: 1
name: fitted
levels:
- name: gpu
  topology: switch
  shape: 4
  bandwidth: 450 GB/s
  latency: 100 ns
- name: node
  topology: switch
  shape: 4
  bandwidth: 50 GB/s
  latency: 500 ns
launch_latency: 5 us
figures:
  fitted: the protocols, and the machine's latencies where the measurements need them lower, to the measurements
    under calibration.
calibration:
  sources: [timings.csv]
  rows: 24
  measured:
    size: [4 KiB, 1 GiB]
    ranks: [4, 16]
    nodes: [1, 4]
    collectives: [all_reduce, broadcast]
  error:
    median: 1.5%
    p90: 37.1%
  unpinned: [all_reduce_ll1.launch_latency, all_reduce_ll1.gpu.efficiency(single_bytes), all_reduce_ll1.gpu.latency,
    all_reduce_ll1.gpu.efficiency, all_reduce_ll1.gpu.ramp, all_reduce_ll1.node.latency, all_reduce_ll1.node.efficiency,
    all_reduce_ll1.node.ramp, all_reduce_ll.launch_latency, all_reduce_ll.gpu.efficiency(single_bytes), all_reduce_ll.gpu.latency,
    all_reduce_ll.gpu.efficiency, all_reduce_ll.gpu.ramp, all_reduce_ll.node.latency, all_reduce_ll.node.efficiency,
    all_reduce_ll.node.ramp, all_reduce_ll128.gpu.efficiency(single_bytes), all_reduce_ll128.gpu.ramp, all_reduce_ll128.node.ramp,
    all_reduce_simple.launch_latency, all_reduce_simple.gpu.efficiency(single_bytes), all_reduce_simple.gpu.latency,
    all_reduce_simple.gpu.efficiency, all_reduce_simple.gpu.ramp, all_reduce_simple.node.latency, all_reduce_simple.node.ramp,
    chain_ll1.launch_latency, chain_ll1.gpu.latency, chain_ll1.gpu.efficiency, chain_ll1.gpu.ramp, chain_ll1.node.latency,
    chain_ll1.node.efficiency, chain_ll1.node.ramp, chain_ll.launch_latency, chain_ll.gpu.latency, chain_ll.gpu.efficiency,
    chain_ll.gpu.ramp, chain_ll.node.latency, chain_ll.node.efficiency, chain_ll.node.ramp, chain_ll128.gpu.ramp,
    chain_ll128.node.ramp, chain_simple.launch_latency, chain_simple.gpu.latency, chain_simple.gpu.efficiency, chain_simple.gpu.ramp,
    chain_simple.node.latency, chain_simple.node.efficiency, chain_simple.node.ramp, tree_ll.launch_latency, tree_ll.gpu.latency,
    tree_ll.gpu.efficiency, tree_ll.gpu.ramp, tree_ll.node.latency, tree_ll.node.efficiency, tree_ll.node.ramp,
    tree_ll128.launch_latency, tree_ll128.gpu.latency, tree_ll128.gpu.efficiency, tree_ll128.gpu.ramp, tree_ll128.node.latency,
    tree_ll128.node.efficiency, tree_ll128.node.ramp, tree_simple.launch_latency, tree_simple.gpu.latency, tree_simple.gpu.efficiency,
    tree_simple.gpu.ramp, tree_simple.node.latency, tree_simple.node.efficiency, tree_simple.node.ramp]
  pinned_only_together:
  - [ring(small_groups), all_reduce_ll128.gpu.efficiency]
  - [chain_ll128.launch_latency, chain_ll128.gpu.latency, chain_ll128.node.latency]
protocols:
  all_reduce_ll1:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 3.046 us
    gpu.latency: 149.2 ns
    gpu.efficiency: 0.01039 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 135.4 ns
    node.latency: 1.04 us
    node.efficiency: 0.01032 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 197.7 ns
  all_reduce_ll:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 4.318 us
    gpu.latency: 205.6 ns
    gpu.efficiency: 0.3145 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 114.2 ns
    node.latency: 1.329 us
    node.efficiency: 0.31 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 195.4 ns
  all_reduce_ll128:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 3.344 us
    gpu.latency: 277.9 ns
    gpu.efficiency: 0.8662 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 41.2 ns
    node.latency: 702 ns
    node.efficiency: 0.7367 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 129.1 ns
  all_reduce_simple:
    algorithms: [ring]
    collectives: [all_reduce]
    launch_latency: 4.305 us
    gpu.latency: 1.282 us
    gpu.efficiency: 0.7979 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 126.9 ns
    node.latency: 7.695 us
    node.efficiency: 0.8006 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 193.3 ns
  all_gather_ll1:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 3.008 us
    gpu.latency: 148.9 ns
    gpu.efficiency: 0.01039 * n_ranks / (n_ranks + 0.3707)
    gpu.ramp: 135.1 ns
    node.latency: 1.038 us
    node.efficiency: 0.01032 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 197.8 ns
  all_gather_ll:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 4.221 us
    gpu.latency: 203.5 ns
    gpu.efficiency: 0.3145 * n_ranks / (n_ranks + 0.3707)
    gpu.ramp: 114.7 ns
    node.latency: 1.325 us
    node.efficiency: 0.31 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 195.5 ns
  all_gather_ll128:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 3.622 us
    gpu.latency: 311.2 ns
    gpu.efficiency: 0.8308 * n_ranks / (n_ranks + 0.3707)
    gpu.ramp: 44.18 ns
    node.latency: 806 ns
    node.efficiency: 0.7907 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 130.3 ns
  all_gather_simple:
    algorithms: [ring]
    collectives: [all_gather]
    launch_latency: 4.301 us
    gpu.latency: 1.282 us
    gpu.efficiency: 0.7994 * n_ranks / (n_ranks + 0.3707)
    gpu.ramp: 126.7 ns
    node.latency: 7.689 us
    node.efficiency: 0.803 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 193.4 ns
  reduce_scatter_ll1:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 3.008 us
    gpu.latency: 148.9 ns
    gpu.efficiency: 0.01039 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 135.1 ns
    node.latency: 1.038 us
    node.efficiency: 0.01032 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 197.8 ns
  reduce_scatter_ll:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 4.221 us
    gpu.latency: 203.5 ns
    gpu.efficiency: 0.3145 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 114.7 ns
    node.latency: 1.325 us
    node.efficiency: 0.31 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 195.5 ns
  reduce_scatter_ll128:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 3.622 us
    gpu.latency: 311.2 ns
    gpu.efficiency: 0.8308 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 44.18 ns
    node.latency: 806 ns
    node.efficiency: 0.7907 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 130.3 ns
  reduce_scatter_simple:
    algorithms: [ring]
    collectives: [reduce_scatter]
    launch_latency: 4.301 us
    gpu.latency: 1.282 us
    gpu.efficiency: 0.7994 * n_ranks / (n_ranks + 0.3707) * 1 ** (itemsize == 1)
    gpu.ramp: 126.7 ns
    node.latency: 7.689 us
    node.efficiency: 0.803 * ceil(n_ranks / n_nodes * node.rails / 4)
    node.ramp: 193.4 ns
  chain_ll1:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 3.113 us
    gpu.latency: 150.5 ns
    gpu.efficiency: 0.01038 * max(1, n_ranks - n_nodes)
    gpu.ramp: 136.3 ns
    node.latency: 1.044 us
    node.efficiency: 0.01032 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, n_nodes - 1)
    node.ramp: 197.9 ns
  chain_ll:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 4.327 us
    gpu.latency: 206.7 ns
    gpu.efficiency: 0.3145 * max(1, n_ranks - n_nodes)
    gpu.ramp: 114.2 ns
    node.latency: 1.344 us
    node.efficiency: 0.31 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, n_nodes - 1)
    node.ramp: 195.6 ns
  chain_ll128:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 3.458 us
    gpu.latency: 324.7 ns
    gpu.efficiency: 0.8078 * max(1, n_ranks - n_nodes)
    gpu.ramp: 42.3 ns
    node.latency: 854 ns
    node.efficiency: 0.8571 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, n_nodes - 1)
    node.ramp: 125.6 ns
  chain_simple:
    algorithms: [ring]
    collectives: [broadcast, reduce]
    launch_latency: 4.305 us
    gpu.latency: 1.282 us
    gpu.efficiency: 0.7966 * max(1, n_ranks - n_nodes)
    gpu.ramp: 127 ns
    node.latency: 7.695 us
    node.efficiency: 0.8027 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, n_nodes - 1)
    node.ramp: 193.3 ns
  tree_ll:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 4.377 us
    gpu.latency: 187.1 ns
    gpu.efficiency: 0.2096 * max(1, n_ranks / n_nodes - 1)
    gpu.ramp: 126.9 ns
    node.latency: 4.134 us
    node.efficiency: 0.2067 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, log2(n_nodes))
    node.ramp: 195.9 ns
  tree_ll128:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 10.44 us
    gpu.latency: 409.7 ns
    gpu.efficiency: 0.6295 * max(1, n_ranks / n_nodes - 1)
    gpu.ramp: 124.9 ns
    node.latency: 4.445 us
    node.efficiency: 0.6204 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, log2(n_nodes))
    node.ramp: 195.3 ns
  tree_simple:
    algorithms: [double_binary_tree]
    collectives: [all_reduce]
    launch_latency: 4.266 us
    gpu.latency: 1.532 us
    gpu.efficiency: 0.7769 * max(1, n_ranks / n_nodes - 1)
    gpu.ramp: 125.3 ns
    node.latency: 7.649 us
    node.efficiency: 0.7603 * ceil(n_ranks / n_nodes * node.rails / 4) * max(1, log2(n_nodes))
    node.ramp: 195.9 ns
  all_to_all_ll1:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 1.58 us
    step_latency: 500 ns * (n_ranks / n_nodes - 1) ** 1 + 3 us * (n_ranks - n_ranks / n_nodes) ** 1
    gpu.latency: 125.3 ns
    gpu.efficiency: 0.0105 * n_ranks / (n_ranks + 0.5)
    gpu.ramp: 122.7 ns
    node.latency: 938 ns
    node.efficiency: 0.01035
    node.ramp: 196.2 ns
  all_to_all_ll:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 2.238 us
    step_latency: 500 ns * (n_ranks / n_nodes - 1) ** 1 + 3 us * (n_ranks - n_ranks / n_nodes) ** 1
    gpu.latency: 145.8 ns
    gpu.efficiency: 0.3149 * n_ranks / (n_ranks + 0.5)
    gpu.ramp: 122.7 ns
    node.latency: 1.053 us
    node.efficiency: 0.3104
    node.ramp: 196.2 ns
  all_to_all_simple:
    algorithms: [direct]
    collectives: [all_to_all]
    launch_latency: 10.35 us
    step_latency: 500 ns * (n_ranks / n_nodes - 1) ** 1 + 3 us * (n_ranks - n_ranks / n_nodes) ** 1
    gpu.latency: 145.8 ns
    gpu.efficiency: 0.8397 * n_ranks / (n_ranks + 0.5)
    gpu.ramp: 122.7 ns
    node.latency: 1.801 us
    node.efficiency: 0.8276
    node.ramp: 196.2 ns
  send_ll1:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 1.58 us
    gpu.latency: 125.3 ns
    gpu.efficiency: 0.0105
    gpu.ramp: 122.7 ns
    node.latency: 938 ns
    node.efficiency: 0.01035
    node.ramp: 196.2 ns
  send_ll:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 2.238 us
    gpu.latency: 145.8 ns
    gpu.efficiency: 0.3149
    gpu.ramp: 122.7 ns
    node.latency: 1.053 us
    node.efficiency: 0.3104
    node.ramp: 196.2 ns
  send_simple:
    algorithms: [direct]
    collectives: [send_recv, gather, scatter, barrier]
    launch_latency: 10.35 us
    gpu.latency: 145.8 ns
    gpu.efficiency: 0.8397
    gpu.ramp: 122.7 ns
    node.latency: 1.801 us
    node.efficiency: 0.8276
    node.ramp: 196.2 ns
