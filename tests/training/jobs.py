"""Small training jobs that the event engine can run."""

import costmodel
from costmodel.inputs.expressions import Scope, evaluate
from costmodel.programs.counts import total_counts
from costmodel.programs.design import start_design
from costmodel.programs.operations import CollectiveOperation, Send
from costmodel.studies.architecture_reader import read_model
from costmodel.workloads.transformer.design import ready_to_train, with_step
from costmodel.workloads.transformer.layout import JobLayout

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
_OVERHEADS = ("replica_spread", "unhidden_launches", "unhidden_traffic", "tp_overlap")
_DELAYS = ("kernel_launch", "expert_launch", "all_to_all_sync", "step_overhead")
IDEAL_GPU = {
    **{f"compute.{key}_efficiency": 0.7 for key in ("matmul", "attention", "memory", "fp8")},
    **{f"compute.{key}": 0 for key in (*_OVERHEADS, *_DELAYS)},
}


def job(more=None, **keys):
    return {
        "machine": MACHINE,
        "chunks": 1,
        "training": {"model": MODEL, "seq": 2048, "global_batch": 8} | keys,
    } | (more or {})


def row(study, **options):
    return costmodel.sweep(study, **options).iloc[0]


def bytes_by_title(model=MODEL, dtype="bf16", **keys):
    """What each kind of collective and send is given in a step, on one rank of every stage."""
    layout = JobLayout(read_model(model), dtype, 2048, 8, **keys)
    started = start_design({"machine": costmodel.load_machine(MACHINE)}, {})
    design = with_step(ready_to_train(started, {}, layout.gpus), layout)
    scope, sent = Scope(design.definitions), {}
    for index, count in total_counts(design.program, scope).items():
        if isinstance(operation := design.program.operations[index], CollectiveOperation | Send):
            size = evaluate(design.quantities[operation.quantity].value, scope)
            sent[operation.title] = sent.get(operation.title, 0) + count * size
    return sent
