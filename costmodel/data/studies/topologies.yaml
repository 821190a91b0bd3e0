# A ring takes the 3x2 shape as six packages in a row. One PE of each cube takes part.
format: 2
description: A ring, a torus and a mesh of six packages, over sizes
machine: sip6
collective: all_reduce
algorithm: lrab
over: [cube, sip]
buffer_kind: tcm
sweep:
  sip.topology: [ring, torus, mesh]
  size: {from: 256 B, to: 1 MiB, factor: 2}
plot:
  title: All-reduce (LRAB) on six SIPs, by topology
  x_label: Bytes per PE
