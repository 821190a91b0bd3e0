# Which network to buy for Llama 3 70B on 512 H100s. Each network gets its own best layout. The prices are examples:
# put in your own. Run it with: costmodel optimize training-network
format: 2
description: The price of the network against the days that a training job takes
machine: dgx_h100
node.shape: 64
training:
  model: llama3-70b
  gpus: 512
  seq: 8192
  global_batch: 512
  tokens: 1T
  layout: auto
sweep:
  node.bandwidth: [25 Gb/s, 50 Gb/s, 100 Gb/s, 200 Gb/s, 400 Gb/s, 800 Gb/s]
let:
  port_price: 150 + 1.5 * node.bandwidth / (1 Gb/s)   # For each end of a cable.
metrics:
  network_price: 2 * node.n_links * port_price
columns: [node.bandwidth, training.tp, training.pp, training.dp, training.cp, training.interleave, training.zero,
  training.schedule, network_price, time_s, train_days, mfu, exposed_s]
objectives: [network_price, train_days]
