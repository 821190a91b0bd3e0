# For each model_type, the keys that shape the model, with their defaults in transformers 5.27.
# A family reads only the keys that it has here. `like` takes those of an earlier entry first.
llama: {vocab_size: 32000, hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32,
  num_attention_heads: 32, num_key_value_heads: null, head_dim: null, attention_bias: false, mlp_bias: false}
granite: {like: llama}
granitemoe: {like: llama, num_experts: 8, num_experts_per_tok: 2}
nemotron: {like: llama, vocab_size: 256000, hidden_size: 6144, intermediate_size: 24576, num_attention_heads: 48}
phi3: {vocab_size: 32064, hidden_size: 3072, intermediate_size: 8192, num_hidden_layers: 32,
  num_attention_heads: 32, num_key_value_heads: null, head_dim: null, sliding_window: null}

gpt2: {vocab_size: 50257, hidden_size: 768, n_inner: null, num_hidden_layers: 12, num_attention_heads: 12,
  n_positions: 1024, tie_word_embeddings: true}
gpt_neox: {vocab_size: 50432, hidden_size: 6144, intermediate_size: 24576, num_hidden_layers: 44,
  num_attention_heads: 64, attention_bias: true, use_parallel_residual: true}
gpt_oss: {vocab_size: 201088, hidden_size: 2880, intermediate_size: 2880, num_hidden_layers: 36,
  num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64, attention_bias: true, sliding_window: 128,
  layer_types: null, num_experts: 128, num_experts_per_tok: 4}

mistral: {vocab_size: 32000, hidden_size: 4096, intermediate_size: 14336, num_hidden_layers: 32,
  num_attention_heads: 32, num_key_value_heads: 8, head_dim: null, sliding_window: 4096, layer_types: null}
ministral: {like: mistral}
ministral3: {like: mistral, vocab_size: 131072, num_hidden_layers: 34, head_dim: 128, sliding_window: null}
mixtral: {like: mistral, sliding_window: null, num_experts: 8, num_experts_per_tok: 2}

cohere: {vocab_size: 256000, hidden_size: 8192, intermediate_size: 22528, num_hidden_layers: 40,
  num_attention_heads: 64, num_key_value_heads: null, head_dim: null, attention_bias: false, use_qk_norm: false,
  tie_word_embeddings: true}
cohere2: {like: cohere, sliding_window: 4096, sliding_window_pattern: 4, layer_types: null}

gemma: {vocab_size: 256000, hidden_size: 3072, intermediate_size: 24576, num_hidden_layers: 28,
  num_attention_heads: 16, num_key_value_heads: 16, head_dim: 256, attention_bias: false, tie_word_embeddings: true}
gemma2: {like: gemma, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 8,
  num_key_value_heads: 4, sliding_window: 4096, layer_types: null}
gemma3_text: {like: gemma2, vocab_size: 262208, sliding_window_pattern: 6}

olmo2: {vocab_size: 50304, hidden_size: 4096, intermediate_size: 11008, num_hidden_layers: 32,
  num_attention_heads: 32, num_key_value_heads: null, head_dim: null, attention_bias: false}
olmo3: {like: olmo2, sliding_window: 4096, layer_types: null}
olmoe: {like: olmo2, hidden_size: 2048, intermediate_size: 2048, num_hidden_layers: 16, num_attention_heads: 16,
  num_experts: 64, num_experts_per_tok: 8}

qwen2: {vocab_size: 151936, hidden_size: 4096, intermediate_size: 22016, num_hidden_layers: 32,
  num_attention_heads: 32, num_key_value_heads: 32, head_dim: null, use_sliding_window: false, sliding_window: 4096,
  max_window_layers: 28, layer_types: null}
qwen2_5_vl_text: {like: qwen2, vocab_size: 152064, hidden_size: 8192, intermediate_size: 29568,
  num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, max_window_layers: 80}
qwen2_moe: {like: qwen2, hidden_size: 2048, intermediate_size: 5632, num_hidden_layers: 24, num_attention_heads: 16,
  num_key_value_heads: 16, qkv_bias: true, num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408,
  shared_expert_intermediate_size: 5632, decoder_sparse_step: 1, mlp_only_layers: null}
qwen3: {like: qwen2, head_dim: 128, attention_bias: false}
qwen3_vl_text: {like: qwen3}
qwen3_moe: {vocab_size: 151936, hidden_size: 2048, intermediate_size: 6144, num_hidden_layers: 24,
  num_attention_heads: 32, num_key_value_heads: 4, head_dim: null, attention_bias: false, use_sliding_window: false,
  sliding_window: 4096, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768,
  decoder_sparse_step: 1, mlp_only_layers: null}
# Its head is untied by default, as the config around it says.
qwen3_vl_moe_text: {like: qwen3_moe, intermediate_size: 5632, num_attention_heads: 16, num_key_value_heads: 16,
  num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408}
qwen3_5_text: {vocab_size: 248320, hidden_size: 4096, intermediate_size: 12288, num_hidden_layers: 32,
  num_attention_heads: 16, num_key_value_heads: 4, head_dim: 256, attention_bias: false, layer_types: null,
  full_attention_interval: 4, linear_conv_kernel_dim: 4, linear_key_head_dim: 128, linear_value_head_dim: 128,
  linear_num_key_heads: 16, linear_num_value_heads: 32}
qwen3_5_moe_text: {like: qwen3_5_text, hidden_size: 2048, num_hidden_layers: 40, num_key_value_heads: 2,
  num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512, shared_expert_intermediate_size: 512}
qwen3_next: {like: qwen3_5_moe_text, vocab_size: 151936, intermediate_size: 5632, num_hidden_layers: 48,
  num_experts: 512, num_experts_per_tok: 10, decoder_sparse_step: 1, mlp_only_layers: null}

deepseek_v3: {vocab_size: 129280, hidden_size: 7168, intermediate_size: 18432, num_hidden_layers: 61,
  num_attention_heads: 128, q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64,
  v_head_dim: 128, attention_bias: false, num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048,
  n_shared_experts: 1, first_k_dense_replace: 3, n_group: 8, topk_group: 4}
deepseek_v2: {like: deepseek_v3, vocab_size: 102400, hidden_size: 4096, intermediate_size: 11008,
  num_hidden_layers: 32, num_attention_heads: 32, mlp_bias: false, num_experts: 64, num_experts_per_tok: null,
  moe_intermediate_size: 1407, n_shared_experts: 2, first_k_dense_replace: 0, n_group: null, topk_group: null}
deepseek_v32: {like: deepseek_v3, mlp_layer_types: null, index_topk: 2048, index_head_dim: 128, index_n_heads: 64}
deepseek_v4: {vocab_size: 129280, hidden_size: 4096, num_hidden_layers: 43, num_attention_heads: 64, head_dim: 512,
  q_lora_rank: 1024, o_groups: 8, o_lora_rank: 1024, sliding_window: 128, layer_types: null, compress_ratios: null,
  compress_rates: null, compress_rate_csa: null, compress_rate_hca: null, index_topk: 512, index_head_dim: 128,
  index_n_heads: 64, hc_mult: 4, mlp_bias: false, num_experts: 256, num_experts_per_tok: 6,
  moe_intermediate_size: 2048, n_shared_experts: 1}

glm4_moe: {vocab_size: 151552, hidden_size: 4096, intermediate_size: 10944, num_hidden_layers: 46,
  num_attention_heads: 96, num_key_value_heads: 8, head_dim: null, attention_bias: false, use_qk_norm: false,
  num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1408, n_shared_experts: 1,
  first_k_dense_replace: 1, n_group: 1, topk_group: 1}
glm4_moe_lite: {like: deepseek_v3, vocab_size: 154880, hidden_size: 2048, intermediate_size: 10240,
  num_hidden_layers: 47, num_attention_heads: 20, q_lora_rank: 768, qk_nope_head_dim: 192, v_head_dim: 256,
  num_experts: 64, num_experts_per_tok: 4, moe_intermediate_size: 1536, first_k_dense_replace: 1,
  mlp_layer_types: null, n_group: 1, topk_group: 1}
glm_moe_dsa: {like: deepseek_v32, vocab_size: 154880, hidden_size: 6144, intermediate_size: 12288,
  num_hidden_layers: 78, num_attention_heads: 64, q_lora_rank: 2048, qk_nope_head_dim: 192, v_head_dim: 256,
  index_n_heads: 32, n_group: 1, topk_group: 1}

llama4_text: {vocab_size: 202048, hidden_size: 5120, intermediate_size: 16384, num_hidden_layers: 48,
  num_attention_heads: 40, num_key_value_heads: 8, head_dim: 128, attention_bias: false, layer_types: null,
  attention_chunk_size: 8192, no_rope_layers: null, no_rope_layer_interval: 4, num_experts: 16,
  num_experts_per_tok: 1, moe_intermediate_size: 8192, moe_layers: null, decoder_sparse_step: 1}
minimax_m2: {vocab_size: 200064, hidden_size: 3072, intermediate_size: 1536, num_hidden_layers: 62,
  num_attention_heads: 48, num_key_value_heads: 8, head_dim: 128, num_experts: 256, num_experts_per_tok: 8}
nemotron_h: {vocab_size: 131072, hidden_size: 4096, intermediate_size: 21504, layer_types: null,
  hybrid_override_pattern: "ME*-", num_attention_heads: 32, num_key_value_heads: 8, head_dim: 128, mlp_bias: false,
  mamba_num_heads: 128, mamba_head_dim: 64, n_groups: 8, ssm_state_size: 128, conv_kernel: 4, use_bias: false,
  use_conv_bias: true, num_experts: 8, num_experts_per_tok: 2, moe_intermediate_size: 7688,
  shared_expert_intermediate_size: 7688, moe_latent_size: null, n_group: 1, topk_group: 1}
