"""Megatron-LM's flags for a layout. The expected ones are from the source of megatron-core 0.21."""

import re
import shlex

import pytest

import costmodel
from costmodel.layouts import megatron
from costmodel.studies.architecture_reader import read_model
from costmodel.workloads.transformer.layout import FULL, SELECTIVE, JobLayout
from schedules.errors import InputError

OVERLAPPED = {"model": "mixtral-8x7b", "dp": 8, "ep": 8, "ep_overlap": True}


def flags(model="llama3-70b", machine="dgx_h100", dtype="bf16", **keys):
    keys.setdefault("shard", keys.get("dp", 1) * keys.get("cp", 1))
    layout = JobLayout(read_model(model), dtype, 4096, 1024, **{"ep_overlap": False} | keys)
    return " ".join(megatron.flags(layout, costmodel.load_machine(machine))) + " "


def test_a_dense_layout():
    keys = {
        "tp": 8,
        "pp": 4,
        "dp": 2,
        "interleave": 5,
        "zero": 1,
        "sequence_parallel": True,
        "tp_overlap": True,
    }
    assert flags(**keys) == (
        "--seq-length 4096 --global-batch-size 1024 --micro-batch-size 1 --tensor-model-parallel-size 8 "
        "--pipeline-model-parallel-size 4 --context-parallel-size 1 --num-virtual-stages-per-pipeline-rank 5 "
        "--overlap-grad-reduce --use-distributed-optimizer --bf16 --sequence-parallel --tp-comm-overlap "
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"dp": 16, "zero": 3, "shard": 4}, "optim_grads_params --num-distributed-optimizer-instances 4"),
        ({"pp": 2, "dp": 2, "order": "tp-cp-ep-pp-dp"}, "--use-tp-pp-dp-mapping"),
        ({"recompute": FULL}, "--recompute-granularity full --recompute-method uniform"),
        ({"recompute": SELECTIVE}, "--recompute-modules core_attn layernorm --bf16"),
        ({"model": "deepseek-v3", "recompute": SELECTIVE}, "core_attn layernorm moe_act mla_up_proj"),
        ({"dtype": "fp8", "dp": 2, "zero": 1}, "--bf16 --fp8-format hybrid --fp8-param-gather"),
        (
            {"model": "mixtral-8x7b", "dp": 8, "ep": 8, "dispatch": "deepep"},
            "flex --moe-flex-dispatcher-backend deepep",
        ),
        (
            {"model": "mixtral-8x7b", "machine": "nvl72_racks", "dp": 8, "ep": 8, "dispatch": "deepep"},
            "hybridep",
        ),
        ({"dtype": "fp8", "recompute": SELECTIVE}, "--fp8-format hybrid --fp8-recipe tensorwise"),
        (OVERLAPPED | {"recompute": FULL}, "-comm --attention-dropout 0 --hidden-dropout 0"),
        (OVERLAPPED | {"recompute": FULL, "dtype": "fp8"}, "--fp8-recipe tensorwise"),
        ({"model": "mixtral-8x7b", "dp": 8, "ep": 4, "etp": 2}, "-size 4 --expert-tensor-parallel-size 2"),
    ],
)
def test_each_key_has_its_flag(keys, expected):
    assert expected in flags(**keys)


@pytest.mark.parametrize(("pp", "interleave"), [(3, 1), (4, 7), (41, 2), (8, 3), (27, 3)])
def test_uneven_chunks_are_spelled_out(pp, interleave):
    pattern = re.search(r"--pipeline-model-parallel-layout (\S+)", flags(pp=pp, interleave=interleave))[1]
    for repeated in (r"\(([^)]+)\)\*(\d+)", r"(.)\*(\d+)"):
        pattern = re.sub(repeated, lambda match: match[1] * int(match[2]), pattern)
    layout = JobLayout(read_model("llama3-70b"), "bf16", 4096, 1024, pp=pp, interleave=interleave)
    assert re.fullmatch(r"E[t|]*L", pattern) and pattern.count("t") == 80
    assert [chunk.count("t") for chunk in pattern.split("|")] == layout.partition.layers_of_chunks()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"pp": 2, "schedule": "dualpipe"}, "has no dualpipe schedule"),
        ({"cp": 4096}, "to be a multiple of twice cp"),
        ({"machine": "tpu_v5p"}, "does not run on TPUs"),
        ({"order": "cp-tp-ep-dp-pp"}, "has no order"),
        ({"tp": 2, "tp_overlap": True}, "needs sequence_parallel"),
        ({"model": "mixtral-8x7b", "pp": 2, "dp": 8, "ep": 8, "ep_overlap": True}, "only if it interleaves"),
        (
            {"model": "mixtral-8x7b", "pp": 2, "dp": 8, "ep": 8, "order": "tp-cp-ep-pp-dp"},
            "keeps pp outermost",
        ),
        ({"model": "mixtral-8x7b", "dp": 8, "ep": 8, "shard": 4}, "to divide the copies of each expert"),
    ],
)
def test_a_layout_that_it_cannot_run_says_why(keys, reason):
    with pytest.raises(InputError, match=reason):
        flags(**keys)


def test_a_plan_on_tpus_offers_no_flags(cli):
    done = cli("plan", "gpt2", "-m", "tpu_v6e", "--gpus", "1", "--seq", "1024", "--global-batch", "1")
    assert done.stderr.endswith("Megatron-LM does not run on TPUs.\n") and "--bf16" not in done.stderr


def test_the_command_prints_a_rows_flags_alone(cli):
    job = ["gpt2", "-m", "dgx_h100", "--gpus", "4", "--seq", "1024", "--global-batch", "8", "--set", "pp=4"]
    words = shlex.split(
        cli("plan", *job, "--set", "schedule=1f1b", "--format", "megatron", "--row", "1").stdout
    )
    assert words[0] == "--seq-length" and words[words.index("--pipeline-model-parallel-size") + 1] == "4"
    assert "Megatron-LM has no gpipe schedule" in cli("plan", *job, "--set", "schedule=gpipe").stderr
    assert "has no row 9999" in cli("plan", *job, "--row", "9999").stderr
