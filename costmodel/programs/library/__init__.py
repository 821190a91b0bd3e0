"""What NCCL runs for a call, what each algorithm and protocol costs, and how it chooses among them."""
