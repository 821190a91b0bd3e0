# A machine's `compute` constants for serving, by its `library.gpu`. They override `all`.
# measured/serving_runs.py fits them and writes this file. docs/serving.md says what each does.
all:
  serving_matmul_efficiency: 0.752
  serving_fp8_efficiency: 0.817
  serving_fp4_efficiency: 0.609
  serving_expert_efficiency: 0.573
  serving_attention_efficiency: 0.482
  serving_memory_efficiency: 0.864
  serving_expert_memory_efficiency: 0.88
  serving_cache_efficiency: 0.854
  serving_unfused_traffic: 0.638
  serving_unhidden_traffic: 0.415
  serving_block_latency: 27 us
  serving_kernel_latency: 1.24 us
  serving_collective_wait: 2.84 us
  serving_kernel_launch: 26.6 us
  serving_step_overhead: 227 us
  serving_sequence_overhead: 9.94 us
  serving_request_overhead: 10.5 ms
  serving_token_overhead: 2.26 us
  serving_expert_imbalance: 0.0824
ampere:
  serving_matmul_efficiency: 0.753
  serving_expert_efficiency: 0.587
  serving_attention_efficiency: 0.482
  serving_block_latency: 42.4 us
hopper:
  serving_matmul_efficiency: 0.757
  serving_expert_efficiency: 0.494
  serving_attention_efficiency: 0.478
  serving_block_latency: 29.6 us
blackwell:
  serving_matmul_efficiency: 0.752
  serving_expert_efficiency: 0.534
  serving_attention_efficiency: 0.48
  serving_block_latency: 19.8 us
cdna3:
  serving_matmul_efficiency: 0.748
  serving_expert_efficiency: 0.573
  serving_attention_efficiency: 0.48
  serving_block_latency: 38.5 us
cdna4:
  serving_matmul_efficiency: 0.752
  serving_expert_efficiency: 0.573
  serving_attention_efficiency: 0.481
  serving_block_latency: 27.1 us
