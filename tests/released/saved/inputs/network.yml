topology: [ FullyConnected ]
npus_count: [ 8 ]
bandwidth: [ 12.5 ]  # GB/s
latency: [ 5000 ]  # ns
