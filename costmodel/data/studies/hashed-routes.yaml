# What adaptive routing, or more queue pairs, are worth to Mixtral 8x22B on 512 H100s over Ethernet. Each rail's leaf has four nodes,
# so the experts' all-to-all and the pipeline's sends cross the spine. Run it with: costmodel sweep hashed-routes --plot routes.png
format: 2
description: The step time of a training job under ECMP and under packet spraying
machine: dgx_h100
node.topology: fat_tree
node.shape: 4x16
training:
  model: mixtral-8x22b
  gpus: 512
  seq: 4096
  global_batch: 512
  tp: 8
  ep: 8
  pp: 4
  zero: 1
  sequence_parallel: true
sweep:
  routing:
    - {fabric: "ECMP, 1 queue pair", node.routing: ecmp, node.queue_pairs: 1}
    - {fabric: "ECMP, 4 queue pairs", node.routing: ecmp, node.queue_pairs: 4}
    - {fabric: "ECMP, 16 queue pairs", node.routing: ecmp, node.queue_pairs: 16}
    - {fabric: adaptive routing, node.routing: spray, node.queue_pairs: 1}
  node.bandwidth: [100 Gb/s, 200 Gb/s, 400 Gb/s, 800 Gb/s]
columns: [fabric, node.bandwidth, time_s, error_estimate, mfu, exposed_s]
plot:
  title: A step of Mixtral 8x22B on 512 H100s, by routing
  x: node.bandwidth
  y: time_s
  by: fabric
