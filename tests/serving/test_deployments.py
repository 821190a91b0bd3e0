"""The `serving` block: its results by arithmetic, its mechanisms, and its refusals."""

import numpy as np
import pytest

import costmodel
from costmodel.machines.compute import SERVING_CONSTANTS
from schedules.errors import InputError

LLAMA = {"model": "llama3-70b", "input_tokens": 4000, "output_tokens": 500, "tp": 8, "concurrency": 64}
DEEPSEEK = LLAMA | {"model": "deepseek-v3", "tp": 1, "attention_dp": 32, "ep": 32, "concurrency": 512}
# A textbook roofline at the data sheet's rates.
IDEAL = {f"compute.{key}": 1 if key.endswith("efficiency") else 0 for key in SERVING_CONSTANTS}
IDEAL["compute.serving_unfused_traffic"] = 1e-9


def study(block=LLAMA, machine="dgx_h100", top=None, **changes):
    serving = {key: value for key, value in (block | changes).items() if value is not None}
    return {"machine": machine, "serving": serving, **(top or {})}


def row(*args, **changes):
    return costmodel.sweep(study(*args, **changes), breakdown=True).iloc[0]


def test_a_lone_request_reads_the_weights_for_a_token_and_computes_its_prompt():
    lone = row(top=IDEAL, model="llama3-8b", tp=1, concurrency=1, length_spread=0)
    layers, head, cache = 6.98e9, 0.525e9, 32 * 2 * 8 * 128 * 2
    assert lone.kv_bytes_per_token == cache
    assert lone.tpot_s == pytest.approx((2 * (layers + head) + cache * 4250) / 3350e9, rel=0.005)
    attention = 32 * 4 * 4096 * 4000 * 4000 / 2
    assert lone.ttft_s == pytest.approx((2 * layers * 4000 + attention) / 989e12, rel=0.02)
    assert lone.tokens_per_s == pytest.approx(500 / (lone.ttft_s + 499 * lone.tpot_s))


def test_a_small_batch_reads_only_the_experts_that_it_touches():
    one = row(top=IDEAL, model="qwen3-30b-a3b", tp=1, concurrency=1, input_tokens=1)
    assert one.tpot_s == pytest.approx(
        2 * 3.04e9 / 3350e9, rel=0.02
    )  # Its active weights, less the embedding.


def test_the_cache_of_latent_attention():
    assert row(DEEPSEEK, "nvl72_racks", kv_dtype="fp8").kv_bytes_per_token == 61 * (512 + 64)


def test_requests_beyond_the_cache_queue():
    most = row(concurrency=None)
    free = 0.92 * 80 * 2**30 - most["memory_bytes.weights"] - most["memory_bytes.activations"]
    assert most["memory_bytes.weights"] == pytest.approx(2 * 70.55e9 / 8, rel=0.001)
    assert most.max_concurrency == free // (4500 * most.kv_bytes_per_token / 8)
    twice = row(concurrency=2 * most.max_concurrency)
    assert twice.tokens_per_s == pytest.approx(most.tokens_per_s, rel=0.01)
    assert twice.ttft_s == pytest.approx(most.ttft_s + most.time_s, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"tp": 1}, r"the weights do not fit in hbm: each rank is \d+.* GiB short"),
        ({"input_tokens": 10**7}, "one request's cache does not fit"),
        ({"concurrency": None, "request_rate": 1000}, "more than the deployment can serve"),
        ({"tp": 3}, "does not divide"),
        ({"ep": 2}, "needs a model with experts"),
    ],
)
def test_infeasible_rows_say_why(changes, reason):
    table = costmodel.sweep(study(**changes))
    assert table.reason.astype(str).str.contains(reason).all()
    assert (table.ttft_s[0], table.tokens_per_s[0]) == (np.inf, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_tokens": None}, 'needs "input_tokens"'),
        ({"request_rate": 2}, "both given"),
        ({"speculative_tokens": 2}, "acceptance_rate"),
        ({"weights_dtype": "fp64"}, "fp64"),
        ({"kv_memory": "dram"}, "dram"),
        ({"length_spread": 2}, "from 0 to 1"),
        ({"batching": "static", "prefill": {"tp": 8}}, "no separate prefill"),
        ({"workers": 2**20}, "the limit is"),
        ({"prefil": {}}, "prefill"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(InputError, match=message):
        row(**changes)


def test_prompts_stall_decode_unless_other_workers_take_them():
    joint, apart = row(), row(prefill={"workers": 2, "tp": 4})
    assert joint["tpot_s.prefill"] > 0.3 * joint.tpot_s
    assert apart["tpot_s.prefill"] == 0
    # Each of a prefill worker's four GPUs sends a quarter of the cache through its 400 Gb/s NIC.
    assert apart["ttft_s.transfer"] == pytest.approx(4000 * joint.kv_bytes_per_token / 4 / 50e9, rel=0.35)
    assert apart.tokens_per_s_per_gpu == pytest.approx(apart.tokens_per_s / 16)


def test_hits_shorten_prefill_and_right_guesses_shorten_decode():
    plain = row(concurrency=1)
    hit = row(concurrency=1, prefix_cache_hits=0.5)
    assert 0.5 < hit["ttft_s.prefill"] / plain["ttft_s.prefill"] < 0.6
    guessing = row(concurrency=1, speculative_tokens=3, acceptance_rate=0.8)
    assert 0.8 < plain.tpot_s / guessing.tpot_s / (1 + 0.8 + 0.8**2 + 0.8**3) < 1


def test_overlap_hides_slow_exchanges():
    busy = DEEPSEEK | {"concurrency": 4096, "input_tokens": 1000}
    assert row(busy, overlap=True).tpot_s < 0.85 * row(busy).tpot_s


@pytest.mark.parametrize(("machine", "tp"), [("wafer", 4), ("tpu_v5p", 4), ("sip6", 8), ("mi355x", 2)])
def test_any_machine_serves(machine, tp):
    assert row(machine=machine, model="llama3-8b", tp=tp, concurrency=4).feasible


def test_a_cache_that_is_larger_than_the_receive_slots_goes_in_pieces():
    apart = row(machine="sip6", model="llama3-8b", tp=4, concurrency=4, prefill={"tp": 4})
    # 500 MB, of which each of four PEs has a quarter, and 12 MiB for slots.
    assert apart["ttft_s.transfer"] >= 4000 * apart.kv_bytes_per_token / 4 / 256e9
    assert apart.feasible


def test_the_cache_can_be_in_another_memory():
    memories = {"hbm": {"bandwidth": "3 TB/s", "capacity": "80 GiB", "per": "gpu"}}
    memories["dram"] = {"bandwidth": "300 GB/s", "capacity": "1 TiB", "per": "gpu"}
    machine = {"extends": "dgx_h100", "memories": memories, "home": "hbm"}
    near, far = row(machine=machine), row(machine=machine, kv_memory="dram")
    assert far.max_concurrency > 10 * near.max_concurrency
    assert (far.bottleneck, far.tpot_s > 1.5 * near.tpot_s) == ("dram", True)


@pytest.mark.parametrize("result", ["tpot_s", "ttft_s", "tokens_per_s", "energy_per_token_J"])
def test_gradients_match_differences(result):
    model = costmodel.compile(
        "dgx_h100", {"serving": LLAMA, "hbm.energy": "4 pJ/b", "compute_energy": "0.5 pJ"}
    )
    point = {"hbm.bandwidth": 3e12, "gpu.bandwidth": 4e11, "serving.concurrency": 50.0}
    for key, slope in model.gradient(point, result).items():
        up, down = (model.evaluate(point | {key: point[key] * factor}, result) for factor in (1.001, 0.999))
        assert slope == pytest.approx((up - down) / (0.002 * point[key]), rel=0.02, abs=1e-22), key


def test_explain_gives_phases_in_seconds_and_no_stalls_with_separate_prefill():
    overhead = {"compute.serving_request_overhead": "500 ms", "compute.serving_token_overhead": 0}
    text = " ".join(str(costmodel.explain(study(top=overhead, prefill={"tp": 4}, concurrency=2))).split())
    assert "request overhead 500 ms - 500 ms" in text
    assert "other requests' prompts" not in text


def test_explain_and_optimize():
    assert "The first token takes" in str(costmodel.explain(study()))
    search = {
        "sweep": {"serving.concurrency": {"from": 1, "to": 300}},
        "constraints": ["tpot_s <= 30 ms"],
        "objectives": {"tokens_per_s": "max"},
    }
    best = costmodel.optimize(study(concurrency=None, top=search)).iloc[0]
    assert best.tpot_s == pytest.approx(0.03, rel=0.02)


@pytest.mark.parametrize("more", [{}, {"batching": "static"}, {"prefill": {"tp": 4}}])
def test_a_run_has_no_more_clients_than_requests(more):
    few, many = (row(concurrency=clients, requests=10, **more) for clients in (10, 100))
    for key in ("tpot_s", "tokens_per_s", "memory_bytes"):
        assert many[key] == pytest.approx(few[key], rel=1e-3), key


def test_the_length_of_a_run_is_refused_with_poisson_arrivals():
    with pytest.raises(InputError, match="does not go with request_rate"):
        row(concurrency=None, request_rate=2, requests=10)
