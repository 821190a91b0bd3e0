format: 1
machine: sip6
sweep:
  call:
  - communicator: c0
    collective: all_reduce
    size: 131072
    dtype: bf16
    calls: 1
    members:
    - [0, 1]
metrics: {total_s: calls * time_s}
