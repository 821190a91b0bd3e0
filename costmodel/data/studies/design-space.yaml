# 3 x 11 x 16 x 16 x 8 x 15 = 1,013,760 variants of sip6. One PE of each cube takes part.
format: 2
description: A million variants of the six-package machine, over its links, buffers and sizes
machine: sip6
collective: all_reduce
algorithm: lrab
over: [cube, sip]
sweep:
  buffer_kind: [tcm, sram, hbm]
  size: {from: 1 KiB, to: 1 MiB, factor: 2}
  sip.bandwidth: {from: 32 GB/s, to: 512 GB/s, step: 32 GB/s}
  cube.bandwidth: {from: 32 GB/s, to: 512 GB/s, step: 32 GB/s}
  cube.latency: {from: 10 ns, to: 150 ns, step: 20 ns}
  sip.latency: {from: 100 ns, to: 800 ns, step: 50 ns}
plot:
  title: Bus bandwidth of the all-reduce, by buffer kind
  value: busbw_GBps
  value_label: Bus bandwidth (GB/s)
