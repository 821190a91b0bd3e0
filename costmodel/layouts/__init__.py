"""What `costmodel place` shows: where tensors' shards lie, and how full each memory is."""
