# Written by costmodel import. Any setting of the machine may go under sweep.
format: 1
machine: "astra-machine.yaml"
collective: all_gather
algorithm: ring                   # read: all-gather-implementation
sweep:
  size: {from: 1 KiB, to: 1 GiB, factor: 4}
