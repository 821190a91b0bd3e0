"""Reading `NCCL_DEBUG=INFO` output: lines, then members, communicators, and a workload to price."""
