# The SIP, cube and PE machine of the KernBench simulator. A SIP is a package of cubes (chiplets), each with
# several PEs (processing elements).
format: 2
name: sip6
description: Six packages on a 3x2 torus, each a 4x4 mesh of cubes with 8 PEs (KernBench's machine)
levels:
  - {name: pe,   topology: switch, shape: 8,   bandwidth: 256 GB/s, latency: 1 ns}
  - {name: cube, topology: mesh,   shape: 4x4, bandwidth: 128 GB/s, latency: 70 ns,    rails: 4}
  - {name: sip,  topology: torus,  shape: 3x2, bandwidth: 128 GB/s, latency: 353.7 ns, rails: 1}
memories:  # Each PE has a TCM. The eight PEs of a cube share the bandwidth of its one SRAM, and of its one HBM.
  tcm:  {bandwidth: 512 GB/s, latency: 0 ns, capacity: 16 MiB, reserved: 4 MiB, per: pe}
  sram: {bandwidth: 128 GB/s, latency: 2 ns, capacity: 32 MiB, per: cube}
  hbm:  {bandwidth: 256 GB/s, latency: 6 ns, slot_bandwidth: 32 GB/s, capacity: 48 GiB, per: cube}
home: hbm
compute_rate: 8 TFLOP/s
reduce_bandwidth: 512 GB/s
slots: 4
figures:
  published: >-
    KernBench's (commit 84a1325e5c): the shapes, the memories, their capacities and the reduction rate.
    cube.bandwidth and sip.bandwidth are read from the slope of its published buffer-kind sweep.
  fitted: >-
    cube.latency and sip.latency, to that sweep. It pins only 8 x cube.latency + 3 x sip.latency, not the split.
  assumed: >-
    pe.bandwidth, pe.latency, the rails, the slots, and compute_rate, which is that of a 64x64 array of
    multiply-adders at 1 GHz in each PE.
