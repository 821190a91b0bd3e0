# A fixed total of link bandwidth, divided among the three levels of sip6, for each way to lay out its six
# packages. Run it with: costmodel optimize bandwidth-budget
format: 2
description: Divide a fixed budget of link bandwidth among the levels of the six-package machine
machine: sip6
collective: all_reduce
algorithm: lrab
size: 1 MiB
let: {budget: 512 GB/s}
sweep:
  sip.shape: {product: 6, axes: 2}
  pe.bandwidth: {from: 16 GB/s, to: 480 GB/s, scale: log}
  cube.bandwidth: {from: 16 GB/s, to: 480 GB/s, scale: log}
  sip.bandwidth: {from: 16 GB/s, to: 480 GB/s, scale: log}
metrics:
  spent: pe.bandwidth + cube.bandwidth + sip.bandwidth
constraints: [spent <= budget]
objectives: [time_s]
