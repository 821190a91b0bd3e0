# KernBench's buffer-kind sweep, with its columns and its picture. One PE of each cube takes part.
format: 2
description: How the all-reduce of six packages depends on where its receive buffers live
machine: sip6
collective: all_reduce
algorithm: lrab
over: [cube, sip]
dtype: fp16
sip.topology: torus_2d
sweep:
  buffer_kind: [hbm, sram, tcm]
  n_elem: [128, 1024, 8192, 32768]
columns:
  buffer_kind: buffer_kind
  sip_topology: sip.topology
  n_sips: sip.count
  n_elem: n_elem
  bytes_per_pe: size
  latency_ns: time_s * 1e9
plot:
  title: All-reduce (LRAB) on a torus of SIPs, by buffer kind
  x: bytes_per_pe
  y: latency_ns
  x_label: Bytes per PE
  y_label: Time (ns)
  y_scale: linear
  colors: {tcm: "tab:blue", sram: "tab:orange", hbm: "tab:red"}
