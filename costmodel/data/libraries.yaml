# What `library:` in a machine stands for. docs/libraries.md says what each parameter does.
#
# A machine takes `all`, and then the entries of its GPU and its CPU.

# How long things take. Fitted to the timings in measured/ by measured/fit_library.py, which rewrites this block and
# gives the source of each starting value. A machine may set any of them, and `costmodel calibrate` does.
figures:
  all:
    network_hop: 3 us
    proxy: 2.49 us
    simple_proxy: 17.8 us
    network_efficiency: 0.922
    tree_efficiency: 0.938
    nvls_tree_efficiency: 0.855
    tree_chunk: 2.67 MB
    byte_sum_efficiency: 0.962
    local_copy: 0.414
    local_sum: 0.359
    ll_channels: 16.1
    nvls_ramp: 9.94 us
    pair_launch: 4.6 us
    pair_local_copy: 0.234
    peer_overhead: 386 ns
    cluster_efficiency: 0.862
    channel_proxy: 536 ns
    send_efficiency: 0.543
    pair_network_efficiency: 0.892
    remote_peer_overhead: 10.4 us
    pat_efficiency: 0.75
    pat_step: 2.8 us
  ampere:
    launch: 8.67 us
    ll_hop: 746 ns
    ll128_hop: 2.74 us
    simple_hop: 8.68 us
    nvls_launch: 32.1 us
    ll_efficiency: 0.295
    ll128_efficiency: 0.583
    simple_efficiency: 0.781
    nvls_efficiency: 0.584
    pair_efficiency: 0.736
    channel_launch: 1.19 us
    ramp: 10.7 us
  hopper: &hopper
    launch: 4.59 us
    ll_hop: 744 ns
    ll128_hop: 2 us
    simple_hop: 5.35 us
    nvls_launch: 30 us
    ll_efficiency: 0.386
    ll128_efficiency: 0.702
    simple_efficiency: 0.858
    nvls_efficiency: 0.616
    pair_efficiency: 0.813
    channel_launch: 807 ns
    ramp: 6.16 us
  blackwell:
    launch: 7.37 us
    ll_hop: 1.33 us
    ll128_hop: 1.98 us
    simple_hop: 7.76 us
    nvls_launch: 43.9 us
    ll_efficiency: 0.345
    ll128_efficiency: 0.69
    simple_efficiency: 0.8
    nvls_efficiency: 0.498
    pair_efficiency: 0.702
    channel_launch: 894 ns
    ramp: 6.56 us
  cdna3: *hopper
  cdna4: *hopper

# The frameworks' own kernels: expert exchanges and the low-latency all-reduce. Fitted to measured/exchanges by
# measured/fit_frameworks.py, which rewrites this block and gives the source of each starting value.
frameworks:
  all:
    exchange_sms: 20
    node_handshake: 14.9 us
    low_latency_network_hop: 14.1 us
    high_throughput_network_hop: 15.7 us
    low_latency_efficiency: 0.579
    high_throughput_efficiency: 0.809
    exchange_network_efficiency: 0.927
    sm_bandwidth: 15.4 GB/s
    shot_hop: 2.71 us
  ampere:
    low_latency_launch: 18.9 us
    dispatch_launch: 44.3 us
    combine_launch: 61.1 us
    shot_efficiency: 0.547
    shot_launch: 2.52 us
  hopper: &hopper_frameworks
    low_latency_launch: 10.9 us
    dispatch_launch: 27.2 us
    combine_launch: 41.2 us
    shot_efficiency: 0.594
    shot_launch: 1.76 us
  blackwell:
    low_latency_launch: 14.9 us
    dispatch_launch: 36.3 us
    combine_launch: 48.2 us
    shot_efficiency: 0.384
    shot_launch: 3.61 us
  cdna3: *hopper_frameworks
  cdna4: *hopper_frameworks

# How the library chooses. Read from NCCL 2.30.7 (src/graph/tuning.cc unless another file is named), in microseconds
# and GB/s. Three values are for LL, LL128 and Simple, or else for one node, two, and more.
choosing:
  all:
    ring_base: [6.6, 14, 8.4]
    ring_hop: [0.6, 1.9, 3.4]
    ring_network_hop: [2.7, 4, 14]
    ring_proxy: [1, 1, 3]  # The least that a hop costs in a ring across nodes.
    ring_plateau: [1, 1, 1.4]  # A factor on the latency of an all-reduce across nodes,
    ring_plateau_bytes: 64  # from this size for each channel and rank.
    ring_share: [0.5, 0.92, 1]
    fp8_ring_ranks: 8  # enqueue.cc: a longer ring rounds fp8 too often, so its estimate is multiplied
    fp8_ring_penalty: 1024  # by this.
    tree_base: [6.8, 14, 8.4]
    tree_hop: [0.6, 1.25, 4]
    tree_network_hop: [5, 8.5, 14]
    tree_share: [0.263, 0.9375, 1]
    tree_loss: 0.92
    lone_tree_loss: 0.85  # Where one GPU of a node has both children and the parent.
    # A factor on a tree's bandwidth for each power of two of the size, from 64 B to 256 MiB (read from 2.29.7).
    ll_tree_factors: [1, 1, 1, 1, .9, .8, .7, .7, .7, .7, .6, .5, .4, .4, .5, .6, .7, .8, .9, 1, 1, 1, 1]
    ll128_tree_factors: [1, 1, 1, 1, 1, .9, .8, .8, .8, .7, .6, .6, .6, .6, .6, .6, .8, .9, .9, .9, .9, 1, 1]
    simple_tree_factors: [.9, .9, .9, .9, .9, .9, .9, .8, .7, .6, .6, .5, .5, .5, .5, .6, .7, .8, .7, .7, .8, .9, .9]
    pat_base: 8
    pat_hop_divisor: 3.5  # A round takes a network hop of Simple over this,
    pat_rank: 2.8  # and each rank adds this.
    pat_share: 0.75
    nvls_base: 25
    nvls_network_hop: 18
    nvls_tree_network_hop: 20.9
    nvls_share: 0.85
    nvls_least_ranks: 5  # Measured: one node's all-reduces of int8 and fp16 take the same time on 4 ranks, and not on 8.
    nvls_tree_least_ranks: 3  # In each node. Measured: with 2 a node, the H100 cluster keeps the rate of a ring.
    nvls_tree_cap: [0, 57.7, 45.5]
    ll_cap: 141  # In one node.
    host_ll_cap: [39, 20.4]  # On two nodes, and more.
    ring_ll128_cap: 36.7  # This and the tree's caps are for one path (channel) of NCCL's topology search.
    tree_ll128_cap: [36.7, 36.7, 29]
    tree_cap: [38.7, 41.4, 36]
    link_share: 0.824  # graph/topo.h: the rate that it assumes of an NVLink, over the nominal one.
    nic_share: 0.96  # graph/search.cc: paths of 24 and 48 on NICs of 25 and 50.
    paths: [12, 18]  # Assumed, from where measured curves change protocol: inside up to 8 GPUs, and more.
    ll_channel_bytes: 4096  # enqueue.cc: an LL call drops channels until each has this much.
    chunk_share: [0.0625, 1.1, 1]  # init.cc: a tree's largest chunk (32,768, 576,000 and 524,288 B), over Simple's.
    # device/prims_ll.h and prims_ll128.h: what a channel's threads pass on at once. For LL it is 8 B from each of
    # 512, and for LL128 1,920 B from each of 20 warps, which a tree divides between its two directions.
    line_bytes: [4096, 19200]
    largest_host: 16  # Assumed: a first level of more GPUs is a rack,
    rack_host: 4  # and its hosts have this many, as those of the measured NVL72 do.
    pair_channel_bytes: 32768  # Assumed, from measured curves: past this a send takes more channels.
    pair_ll_bytes: 16384  # enqueue.cc: a send uses LL up to this size.
  ampere:
    link_share: 0.8
    ll_cap: 87.7
    ring_ll128_cap: 20
    tree_ll128_cap: [20, 20, 20]
    tree_cap: [24, 23.6, 17.8]
  hopper: {}
  blackwell:
    link_share: 0.802
    ll_cap: 282
    ring_ll128_cap: 40
    tree_ll128_cap: [55.6, 31.67, 20]
    tree_cap: [70, 42.8, 24]
    nvls_share: 0.74
    nvls_tree_cap: [0, 96, 80]
  cdna3: {}  # Assumed: RCCL is a port of NCCL, and its own tables were not read.
  cdna4: {}
  intel: {}
  arm: {}
  amd:
    ring_proxy: [2, 2, 6]
    host_ll_cap: [22.5, 19]
