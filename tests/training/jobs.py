"""Small training jobs that the event engine can run."""

import costmodel

GPU = {"name": "gpu", "topology": "switch", "shape": 4, "bandwidth": "200 GB/s", "latency": "1 us"}
NODE = {
    "name": "node",
    "topology": "switch",
    "shape": 4,
    "bandwidth": "25 GB/s",
    "latency": "2 us",
    "rails": 4,
}
MACHINE = {
    "name": "small",
    "levels": [GPU, NODE],
    "memories": {"hbm": {"bandwidth": "2 TB/s", "capacity": "16 GiB", "slot_bandwidth": "1e9 GB/s"}},
    "protocols": {"plain": {"algorithms": ["ring", "direct"]}},  # Few, so that few are simulated.
    "compute_rate": "100 TFLOP/s",
}
MODEL = {"layers": 8, "hidden": 2048, "heads": 16, "kv_heads": 4, "ffn": 4096, "gated": True, "vocab": 4096}
EXPERTS = MODEL | {"layers": 2, "experts": 4, "top_k": 2}


def job(more=None, **keys):
    return {
        "machine": MACHINE,
        "chunks": 1,
        "training": {"model": MODEL, "seq": 2048, "global_batch": 8} | keys,
    } | (more or {})


def row(study, **options):
    return costmodel.sweep(study, **options).iloc[0]
