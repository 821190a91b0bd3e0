# What `library:` in a machine stands for. docs/libraries.md says what each figure does.
#
# A GPU takes `all`, and then its own entries.

# How long things take. Fitted to the timings in measured/ by measured/fit_library.py, which rewrites this block and
# gives the source of each starting value. A machine may set any of them, and `costmodel calibrate` does.
figures:
  all:
    network_hop: 2.39 us
    proxy: 2.45 us
    simple_proxy: 23.3 us
    network_efficiency: 0.942
    tree_efficiency: 0.921
    byte_sum_efficiency: 0.96
    local_copy: 0.369
    local_sum: 0.35
    ll_channels: 16.6
    nvls_ramp: 10.5 us
    pair_launch: 4.23 us
    pair_local_copy: 0.208
    peer_overhead: 474 ns
    cluster_efficiency: 0.837
    tree_ramp: 753 us
    send_efficiency: 0.51
    pair_network_efficiency: 0.883
    remote_peer_overhead: 11.9 us
  ampere:
    launch: 8.58 us
    ll_hop: 775 ns
    ll128_hop: 2.58 us
    simple_hop: 9.05 us
    nvls_launch: 38.3 us
    ll_efficiency: 0.302
    ll128_efficiency: 0.593
    simple_efficiency: 0.767
    nvls_efficiency: 0.568
    pair_efficiency: 0.731
    channel_launch: 1.04 us
    ramp: 10.9 us
  hopper: &hopper
    launch: 4.54 us
    ll_hop: 749 ns
    ll128_hop: 2.05 us
    simple_hop: 6.35 us
    nvls_launch: 35.6 us
    ll_efficiency: 0.368
    ll128_efficiency: 0.68
    simple_efficiency: 0.854
    nvls_efficiency: 0.615
    pair_efficiency: 0.809
    channel_launch: 818 ns
    ramp: 6.67 us
  blackwell:
    launch: 7.32 us
    ll_hop: 1.32 us
    ll128_hop: 2.02 us
    simple_hop: 8.04 us
    nvls_launch: 44 us
    ll_efficiency: 0.337
    ll128_efficiency: 0.68
    simple_efficiency: 0.798
    nvls_efficiency: 0.513
    pair_efficiency: 0.709
    channel_launch: 892 ns
    ramp: 8.01 us
  cdna3: *hopper

# How the library chooses. Read from NCCL 2.30.7 (src/graph/tuning.cc unless another file is named), in microseconds
# and GB/s. Three values are for LL, LL128 and Simple, or else for one node, two, and more.
choosing:
  all:
    ring_base: [6.6, 14, 8.4]
    ring_hop: [0.6, 1.9, 3.4]
    ring_network_hop: [2.7, 4, 14]
    ring_proxy: [1, 1, 3]  # The least that a hop costs in a ring across nodes.
    ring_plateau: [1, 1, 1.4]  # A factor on the latency of an all-reduce across nodes.
    ring_share: [0.5, 0.92, 1]
    tree_base: [6.8, 14, 8.4]
    tree_hop: [0.6, 1.25, 4]
    tree_network_hop: [5, 8.5, 14]
    tree_share: [0.263, 0.9375, 1]
    tree_loss: 0.92
    tree_dip: [0.4, 0.6, 0.5]  # The lowest factor on a tree's bandwidth, between two powers of two of the size.
    tree_dip_from: [18, 16, 17]
    tree_dip_to: [19, 21, 20]
    tree_dip_slope: 0.1  # Assumed: its rise for each doubling outside them, in place of NCCL's table.
    nvls_base: 25
    nvls_network_hop: 18
    nvls_tree_network_hop: 20.9
    nvls_share: 0.85
    nvls_least_ranks: 5  # Measured: one node's sums of int8 and fp16 take the same time on 4 ranks, and not on 8.
    nvls_tree_cap: [0, 57.7, 45.5]
    ll_cap: [141, 39, 20.4]
    ring_ll128_cap: 36.7  # This and the tree's caps are for one path of the search.
    tree_ll128_cap: [36.7, 36.7, 29]
    tree_cap: [38.7, 41.4, 36]
    link_share: 0.824  # graph/topo.h: the rate that it assumes of an NVLink, over the nominal one.
    nic_share: 0.96  # graph/search.cc: paths of 24 and 48 on NICs of 25 and 50.
    paths: [12, 18]  # Assumed, from where measured curves change protocol: inside up to 8 GPUs, and more.
    channels: 32  # graph/connect.cc, for 8 GPUs with 8 NICs.
    ll_channel_bytes: 4096  # enqueue.cc: an LL call drops channels until each has this much.
    pair_channel_bytes: 32768  # Assumed, from measured curves: past this a send takes more channels.
    pair_ll_bytes: 16384  # enqueue.cc: a send uses LL up to this size.
  ampere:
    link_share: 0.8
    ll_cap: [87.7, 39, 20.4]
    ring_ll128_cap: 20
    tree_ll128_cap: [20, 20, 20]
    tree_cap: [24, 23.6, 17.8]
  hopper: {}
  blackwell:
    link_share: 0.802
    ll_cap: [282, 39, 20.4]
    ring_ll128_cap: 40
    tree_ll128_cap: [55.6, 31.67, 20]
    tree_cap: [70, 42.8, 24]
    nvls_share: 0.74
    nvls_tree_cap: [0, 96, 80]
  cdna3: {}  # Assumed: RCCL is a port of NCCL, and its own tables were not read.
