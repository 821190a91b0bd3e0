# The models that `training.model` knows by name: their published sizes, under Hugging Face's keys.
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
  moe_intermediate_size: 2048, first_k_dense_replace: 3}
