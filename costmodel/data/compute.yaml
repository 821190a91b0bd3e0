# A machine's `compute` parameters. It takes `all`, which are Hopper's, and then its chip's own.
# `errors` are on the runs of 2024 to 2026, each with its source left out of the fit.
# measured/steps.py writes this file. docs/training-model.md says what each parameter does.
all:
  matmul_efficiency: 0.708
  attention_efficiency: 0.334
  memory_efficiency: 0.77
  fp8_efficiency: 1
  fp4_efficiency: 0.757
  expert_efficiency: 0.872
  unhidden_traffic: 0.253
  tp_overlap: 0.00922
  tp_hidden: 0.9
  ep_hidden: 0.852
  replica_spread: 0.0167
  unhidden_launches: 0.113
  kernel_launch: 77.91 us
  expert_launch: 10.42 us
  all_to_all_sync: 1.501 ms
  step_overhead: 34.87 ms
ampere:
  matmul_efficiency: 0.785
  attention_efficiency: 0.336
blackwell:
  matmul_efficiency: 0.554
  attention_efficiency: 0.363
tpu:
  matmul_efficiency: 0.877
  attention_efficiency: 0.4
  kernel_launch: 0 ns
  expert_launch: 0 ns
  all_to_all_sync: 0 ns
cdna3:
  matmul_efficiency: 0.68
  attention_efficiency: 0.357
cdna4:
  matmul_efficiency: 0.68
  attention_efficiency: 0.357
errors:
  dense: {runs: 61, median: 11.1%, p90: 40.5%}
  experts: {runs: 55, median: 17.6%, p90: 37.9%}
  experts_across: {runs: 16, median: 12.0%, p90: 28.4%}
  tpu: {runs: 26, median: 14.7%, p90: 35.5%}
