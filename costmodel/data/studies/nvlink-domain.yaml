# What a larger NVLink domain is worth to DeepSeek-V3's decode. One worker of 64 GB200s spreads the experts over all
# its GPUs. The smaller the domain, the more of each token's way to its experts goes through a 400 Gb/s NIC.
# To hide some of that behind computing, add --set serving.overlap=true.
format: 2
description: DeepSeek-V3's decode on 64 GPUs, in NVLink domains of 8 to 64
machine: nvl72_racks
serving:
  model: deepseek-v3
  input_tokens: 4000
  output_tokens: 1000
  prefix_cache_hits: 1   # The prompts are prefilled elsewhere.
  attention_dp: 64
  ep: 64
  kv_dtype: fp8
sweep:
  domain:
    - {gpu.shape: 8, node.rails: 8, node.shape: 8}
    - {gpu.shape: 16, node.rails: 16, node.shape: 4}
    - {gpu.shape: 32, node.rails: 32, node.shape: 2}
    - {gpu.shape: 64, node.rails: 64, node.shape: 1}
  serving.concurrency: [512, 1024, 2048, 4096, 8192, 16384, 32768]
metrics:
  tokens_per_s_per_user: 1 / tpot_s
columns: [gpu.shape, serving.concurrency, tpot_s, tokens_per_s_per_user, tokens_per_s_per_gpu, bottleneck]
plot:
  title: DeepSeek-V3's decode on 64 GB200s, by the GPUs in an NVLink domain
  x: serving.concurrency
  y: tokens_per_s_per_gpu
