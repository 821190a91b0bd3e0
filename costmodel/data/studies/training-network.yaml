# Which network to buy for Llama 3 70B on 512 H100s. Every network is tried with each layout, so each point of the
# front has its own best layout. The prices are examples: put in your own. Run it with: costmodel optimize training-network
format: 2
description: The price of the network against the step time of a training job
machine: dgx_h100
node.shape: 64
training:
  model: llama3-70b
  gpus: 512            # dp takes what tp, pp and cp leave.
  seq: 8192
  global_batch: 512
  sequence_parallel: true
sweep:
  node.bandwidth: [25 Gb/s, 50 Gb/s, 100 Gb/s, 200 Gb/s, 400 Gb/s, 800 Gb/s]
  training.tp: [2, 4]
  layout:              # With tp, these hold what `costmodel plan` ranks first on each of the networks.
    - {training.pp: 1, training.cp: 1, training.interleave: 1, training.zero: 3, training.recompute: selective}
    - {training.pp: 4, training.cp: 1, training.interleave: 7, training.zero: 1, training.recompute: none}
    - {training.pp: 4, training.cp: 1, training.interleave: 11, training.zero: 1, training.recompute: none}
    - {training.pp: 8, training.cp: 2, training.interleave: 4, training.zero: 1, training.recompute: none}
let:
  port_price: 150 + 1.5 * node.bandwidth / (1 Gb/s)   # For each end of a cable.
metrics:
  network_price: 2 * node.n_links * port_price
columns: [node.bandwidth, training.tp, training.pp, training.dp, training.cp, training.interleave, training.zero,
  network_price, time_s, mfu, exposed_s]
objectives: [network_price, time_s]
