# The models that a study knows by name: their published sizes, under Hugging Face's keys.
# A key that is left out has its default in families.yaml.
gpt2: {model_type: gpt2, n_layer: 12, n_embd: 768, n_head: 12, n_positions: 1024, vocab_size: 50257}
gpt3-175b: {model_type: gpt2, n_layer: 96, n_embd: 12288, n_head: 96, n_positions: 2048, vocab_size: 50257}
llama3-8b: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 128256}
llama3-70b: {model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 128256}
llama3-405b: {model_type: llama, num_hidden_layers: 126, hidden_size: 16384, intermediate_size: 53248,
  num_attention_heads: 128, num_key_value_heads: 8, vocab_size: 128256}
mixtral-8x7b: {model_type: mixtral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, num_local_experts: 8, num_experts_per_tok: 2}
qwen3-30b-a3b: {model_type: qwen3_moe, num_hidden_layers: 48, hidden_size: 2048, intermediate_size: 6144,
  num_attention_heads: 32, num_key_value_heads: 4, head_dim: 128, vocab_size: 151936, num_experts: 128,
  num_experts_per_tok: 8, moe_intermediate_size: 768}
qwen3-235b-a22b: {model_type: qwen3_moe, num_hidden_layers: 94, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 64, num_key_value_heads: 4, head_dim: 128, vocab_size: 151936, num_experts: 128,
  num_experts_per_tok: 8, moe_intermediate_size: 1536}
deepseek-v3: {model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, vocab_size: 129280, q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128,
  qk_rope_head_dim: 64, v_head_dim: 128, n_routed_experts: 256, n_shared_experts: 1, num_experts_per_tok: 8,
  moe_intermediate_size: 2048, first_k_dense_replace: 3, quantization_config: {quant_method: fp8}}
deepseek-v3.2: {model_type: deepseek_v32, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 128, vocab_size: 129280, n_routed_experts: 256, num_experts_per_tok: 8,
  moe_intermediate_size: 2048, first_k_dense_replace: 3, index_n_heads: 64, index_head_dim: 128, index_topk: 2048,
  quantization_config: {quant_method: fp8}}
deepseek-v4-flash: {model_type: deepseek_v4, num_hidden_layers: 43, hidden_size: 4096, num_attention_heads: 64,
  vocab_size: 129280, q_lora_rank: 1024, o_groups: 8, index_topk: 512, n_routed_experts: 256, num_experts_per_tok: 6,
  moe_intermediate_size: 2048, compress_ratios: [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4],
  quantization_config: {quant_method: fp8}, expert_dtype: fp4}
deepseek-v4-pro: {model_type: deepseek_v4, num_hidden_layers: 61, hidden_size: 7168, num_attention_heads: 128,
  vocab_size: 129280, q_lora_rank: 1536, o_groups: 16, index_topk: 1024, n_routed_experts: 384,
  num_experts_per_tok: 6, moe_intermediate_size: 3072, compress_ratios: [128, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
  4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4],
  quantization_config: {quant_method: fp8}, expert_dtype: fp4}
kimi-k2: {model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 64, vocab_size: 163840, n_routed_experts: 384, num_experts_per_tok: 8,
  moe_intermediate_size: 2048, first_k_dense_replace: 1, n_group: 1, topk_group: 1,
  quantization_config: {quant_method: fp8}}
kimi-k2.5: {model_type: deepseek_v3, num_hidden_layers: 61, hidden_size: 7168, intermediate_size: 18432,
  num_attention_heads: 64, vocab_size: 163840, n_routed_experts: 384, num_experts_per_tok: 8,
  moe_intermediate_size: 2048, first_k_dense_replace: 1, n_group: 1, topk_group: 1,
  quantization_config: {bits: 4, ignore: [self_attn]}}
llama2-7b: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 11008,
  num_attention_heads: 32, vocab_size: 32000}
llama2-70b: {model_type: llama, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 28672,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 32000}
llama4-scout: {model_type: llama4_text, num_hidden_layers: 48, hidden_size: 5120, intermediate_size: 8192,
  num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 202048, num_local_experts: 16, num_experts_per_tok: 1}
llama4-maverick: {model_type: llama4_text, num_hidden_layers: 48, hidden_size: 5120, intermediate_size: 8192,
  intermediate_size_mlp: 16384, num_attention_heads: 40, num_key_value_heads: 8, vocab_size: 202048,
  num_local_experts: 128, num_experts_per_tok: 1, interleave_moe_layer_step: 2}
mistral-7b: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336,
  num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000, sliding_window: 4096}
mixtral-8x22b: {model_type: mixtral, num_hidden_layers: 56, hidden_size: 6144, intermediate_size: 16384,
  num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 32000, num_local_experts: 8, num_experts_per_tok: 2}
qwen2-7b: {model_type: qwen2, num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944,
  num_attention_heads: 28, num_key_value_heads: 4, vocab_size: 152064}
qwen2-72b: {model_type: qwen2, num_hidden_layers: 80, hidden_size: 8192, intermediate_size: 29568,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 152064}
qwen3-8b: {model_type: qwen3, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288,
  num_attention_heads: 32, num_key_value_heads: 8, head_dim: 128, vocab_size: 151936}
qwen3-32b: {model_type: qwen3, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 25600,
  num_attention_heads: 64, num_key_value_heads: 8, head_dim: 128, vocab_size: 151936}
qwen3-next-80b: {model_type: qwen3_next, num_hidden_layers: 48, hidden_size: 2048, num_attention_heads: 16,
  num_key_value_heads: 2, head_dim: 256, vocab_size: 151936, num_experts: 512, num_experts_per_tok: 10,
  moe_intermediate_size: 512, shared_expert_intermediate_size: 512, full_attention_interval: 4}
gpt-oss-20b: {model_type: gpt_oss, num_hidden_layers: 24, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, num_local_experts: 32, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4, modules_to_not_convert: [self_attn]}}
gpt-oss-120b: {model_type: gpt_oss, num_hidden_layers: 36, hidden_size: 2880, intermediate_size: 2880,
  num_attention_heads: 64, num_key_value_heads: 8, vocab_size: 201088, num_local_experts: 128, num_experts_per_tok: 4,
  quantization_config: {quant_method: mxfp4, modules_to_not_convert: [self_attn]}}
gemma3-27b: {model_type: gemma3_text, num_hidden_layers: 62, hidden_size: 5376, intermediate_size: 21504,
  num_attention_heads: 32, num_key_value_heads: 16, head_dim: 128, vocab_size: 262208, sliding_window: 1024}
glm-4.5: {model_type: glm4_moe, num_hidden_layers: 92, hidden_size: 5120, intermediate_size: 12288,
  num_attention_heads: 96, num_key_value_heads: 8, head_dim: 128, attention_bias: true, use_qk_norm: true,
  vocab_size: 151552, n_routed_experts: 160, num_experts_per_tok: 8, moe_intermediate_size: 1536,
  first_k_dense_replace: 3}
minimax-m2.5: {model_type: minimax_m2, num_hidden_layers: 62, hidden_size: 3072, intermediate_size: 1536,
  num_attention_heads: 48, num_key_value_heads: 8, vocab_size: 200064, num_local_experts: 256, num_experts_per_tok: 8,
  quantization_config: {quant_method: fp8}}
nemotron3-nano: {model_type: nemotron_h, hidden_size: 2688, num_attention_heads: 32, num_key_value_heads: 2,
  vocab_size: 131072, mamba_num_heads: 64, n_routed_experts: 128, num_experts_per_tok: 6, moe_intermediate_size: 1856,
  moe_shared_expert_intermediate_size: 3712,
  hybrid_override_pattern: "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"}
nemotron3-super: {model_type: nemotron_h, hidden_size: 4096, num_attention_heads: 32, num_key_value_heads: 2,
  vocab_size: 131072, mamba_num_heads: 128, n_routed_experts: 512, num_experts_per_tok: 22,
  moe_intermediate_size: 2688, moe_latent_size: 1024, moe_shared_expert_intermediate_size: 5376,
  hybrid_override_pattern: "MEMEMEM*EMEMEMEM*EMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEMEM*EMEMEMEM*EMEMEMEME"}
nemotron3-ultra: {model_type: nemotron_h, hidden_size: 8192, num_attention_heads: 64, num_key_value_heads: 2,
  vocab_size: 131072, mamba_num_heads: 256, n_routed_experts: 512, num_experts_per_tok: 22,
  moe_intermediate_size: 5120, moe_latent_size: 2048, moe_shared_expert_intermediate_size: 10240,
  hybrid_override_pattern:
    "MEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"}
nemotron4-340b: {model_type: nemotron, num_hidden_layers: 96, hidden_size: 18432, intermediate_size: 73728,
  num_attention_heads: 96, num_key_value_heads: 8, vocab_size: 256000}
llama2-13b: {model_type: llama, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 13824,
  num_attention_heads: 40, vocab_size: 32000}
gemma3-12b: {model_type: gemma3_text, num_hidden_layers: 48, hidden_size: 3840, intermediate_size: 15360,
  num_attention_heads: 16, num_key_value_heads: 8, head_dim: 256, vocab_size: 262144, sliding_window: 1024}
