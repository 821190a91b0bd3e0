# Imported from topo.xml. Each figure is marked as read or assumed: check those that are assumed.
# Note: left out, as management NICs: eth0 (10 Gb/s).
format: 1
levels:
  - name: gpu
    shape: 2                      # read: the <gpu> elements
    latency: 100 ns               # assumed: a dump has no latencies
    topology: switch              # read: where the links lead
    bandwidth: 450 GB/s           # read: 18 links a GPU, each assumed to have its nominal 25 GB/s
    in_network: [fp16, bf16, fp32, fp64, int32, uint32, int64, uint64]  # assumed: NVLS is on
  - name: node
    shape: 4                      # read: --nodes
    latency: 500 ns               # assumed: a dump has no latencies
    topology: switch              # assumed: no oversubscription; a dump says nothing of the fabric
    bandwidth: 400 Gb/s           # read: the speed of a data NIC
    rails: 1                      # read: mlx5_0
library:
  name: nccl                      # read: it wrote the dump
  gpu: hopper                     # read: sm 90
  wire_latency: 100 ns            # assumed: the part of gpu.latency that the library's hops already hold
  near_nics: true                 # read: whether each has gdr and shares a PCI switch with a GPU, as LL128 needs
host:
  bandwidth: 64 GB/s              # read: the speed and width of a GPU's PCIe link
  latency: 2 us                   # assumed: a dump has no latencies
  per: gpu
memories:
  hbm:
    capacity: 80 GiB              # assumed: the data sheet of the H100 SXM, which is device 0x2330
    bandwidth: 3350 GB/s          # assumed: the data sheet of the H100 SXM, which is device 0x2330
compute_rate: 989 TFLOP/s         # assumed: the data sheet of the H100 SXM, which is device 0x2330
