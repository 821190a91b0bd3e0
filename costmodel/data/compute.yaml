# A machine's `compute` figures, by its `library.gpu`. A GPU takes `all`, and then its own entries.
# measured/steps.py fits them and writes this file. docs/training.md says what each does.
all:
  matmul_efficiency: 0.704
  attention_efficiency: 0.311
  memory_efficiency: 0.796
  unhidden_traffic: 0.38
  tp_overlap: 0.0106
  replica_spread: 0.0313
  unhidden_launches: 0.109
  kernel_launch: 82.22 us
  step_overhead: 22.1 ms
  fp8_efficiency: 0.73  # Of lone kernels: no run is in fp8.
ampere:
  matmul_efficiency: 0.78
  attention_efficiency: 0.342
hopper:
  matmul_efficiency: 0.704
  attention_efficiency: 0.311
blackwell:
  matmul_efficiency: 0.594
  attention_efficiency: 0.294
