# A machine's `compute` parameters, by its `library.gpu`. A GPU takes `all`, and then its own entries.
# measured/steps.py fits them and writes this file. docs/training.md says what each does.
all:
  matmul_efficiency: 0.703
  attention_efficiency: 0.311
  memory_efficiency: 0.802
  unhidden_traffic: 0.376
  tp_overlap: 0.0107
  replica_spread: 0.0308
  unhidden_launches: 0.107
  kernel_launch: 81.96 us
  step_overhead: 22.42 ms
  fp8_efficiency: 0.73  # Not fitted to steps.
  fp4_efficiency: 0.55
  tp_pipelining: 0.5
ampere:
  matmul_efficiency: 0.779
  attention_efficiency: 0.342
hopper:
  matmul_efficiency: 0.703
  attention_efficiency: 0.311
blackwell:
  matmul_efficiency: 0.593
  attention_efficiency: 0.294
