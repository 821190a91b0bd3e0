# A machine's `compute` figures, by its `library.gpu`. A GPU takes `all`, and then its own entries.
# measured/steps.py fits them and writes this file. docs/training.md says what each does.
all:
  matmul_efficiency: 0.593
  attention_efficiency: 0.328
  memory_efficiency: 0.738
  unhidden_traffic: 0.376
  tp_overlap: 0.0796
  kernel_latency: 5.29 us
  kernel_launch: 87.65 us
  step_overhead: 57.24 ms
  fp8_efficiency: 0.75  # Assumed: no measured run is in fp8.
ampere:
  matmul_efficiency: 0.709
  attention_efficiency: 0.382
  memory_efficiency: 0.776
hopper:
  matmul_efficiency: 0.593
  attention_efficiency: 0.328
  memory_efficiency: 0.738
blackwell:
  matmul_efficiency: 0.493
  attention_efficiency: 0.335
  memory_efficiency: 0.725
