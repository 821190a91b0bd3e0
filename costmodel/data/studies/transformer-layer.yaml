# One training step of a transformer layer. Each package runs the layer tensor-parallel over its 16 cubes, and
# the six packages are data-parallel: they all-reduce their weight gradients while the backward pass goes on.
# The attention scores, norms and activation functions are left out.
format: 2
name: transformer-layer
description: Tensor-parallel GEMMs and all-reduces in a package, overlapped with a data-parallel all-reduce
machine: sip6
over: [cube, sip]          # One PE in each cube.
groups: {tp: 16, dp: 6}
cube.topology: torus
sip.rails: 16              # With a rail for each cube no link is shared. All-reduces that overlap share a PE's adder.
algorithm: hierarchical
buffer_kind: hbm
let: {ffn: 4 * hidden}

tensors:
  x:      {shape: [tokens, hidden]}             # Activations, and later their gradients, on every rank.
  y:      {shape: [tokens, hidden]}
  qkv:    {shape: [tokens, 3 * hidden], placement: {tp: column_wise}}
  heads:  {shape: [tokens, hidden],     placement: {tp: column_wise}}
  inner:  {shape: [tokens, ffn],        placement: {tp: column_wise}}
  w_qkv:  {shape: [hidden, 3 * hidden], placement: {tp: column_wise}}
  w_out:  {shape: [hidden, hidden],     placement: {tp: row_wise}}
  w_up:   {shape: [hidden, ffn],        placement: {tp: column_wise}}
  w_down: {shape: [ffn, hidden],        placement: {tp: row_wise}}
  g_qkv:  {shape: [hidden, 3 * hidden], placement: {tp: column_wise}}
  g_out:  {shape: [hidden, hidden],     placement: {tp: row_wise}}
  g_up:   {shape: [hidden, ffn],        placement: {tp: column_wise}}
  g_down: {shape: [ffn, hidden],        placement: {tp: row_wise}}

program:
  # Forward: attention, then the MLP. Each ends in partial sums, which the package all-reduces.
  - {launch: gemm, inputs: [x, w_qkv], output: qkv}
  - {launch: gemm, inputs: [heads, w_out], output: y}
  - {all_reduce: y, over: tp}
  - {launch: gemm, inputs: [y, w_up], output: inner}
  - {launch: gemm, inputs: [inner, w_down], output: x}
  - {all_reduce: x, over: tp}
  # Backward through the MLP.
  - {launch: gemm, inputs: [inner.T, x], output: g_down}
  - {launch: gemm, inputs: [x, w_down.T], output: inner}
  - {launch: gemm, inputs: [y.T, inner], output: g_up, name: mlp gradients}
  - background: true
    name: mlp averaged
    steps:
      - {all_reduce: g_down, over: dp}
      - {all_reduce: g_up, over: dp}
  - {launch: gemm, inputs: [inner, w_up.T], output: y}
  - {all_reduce: y, over: tp}
  # Backward through attention.
  - {launch: gemm, inputs: [heads.T, y], output: g_out}
  - {launch: gemm, inputs: [y, w_out.T], output: heads}
  - {launch: gemm, inputs: [x.T, qkv], output: g_qkv, name: attention gradients}
  - background: true
    after: [attention gradients, mlp averaged]
    steps:
      - {all_reduce: g_out, over: dp}
      - {all_reduce: g_qkv, over: dp}
  - {launch: gemm, inputs: [qkv, w_qkv.T], output: x}
  - {all_reduce: x, over: tp}

sweep:
  hidden: {from: 2048, to: 20480, step: 2048}
  tokens: {from: 256, to: 131072, factor: 2}
  compute_rate: {from: 1 TFLOP/s, to: 100 TFLOP/s, points: 10, scale: log}    # Of one PE.
  cube.bandwidth: {from: 64 GB/s, to: 1024 GB/s, points: 25, scale: log}
  sip.bandwidth: {from: 32 GB/s, to: 2048 GB/s, points: 40, scale: log}
metrics:
  tokens_per_s: groups.dp * tokens / time_s
