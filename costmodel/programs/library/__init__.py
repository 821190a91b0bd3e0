"""What NCCL runs for a call, what each way costs, and how it chooses among them."""
