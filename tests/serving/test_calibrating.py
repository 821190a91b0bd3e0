"""Fitting to serving runs: reading them, recovering known constants, and the shipped fit."""

import json

import numpy as np
import pandas as pd
import pytest

import costmodel
from benchmarks.serving_accuracy import FROM_THE_SHEET, median_errors
from costmodel.calibration.serving.reading import holds_serving, read_runs
from measured.serving_runs import LICENSED, Sources
from schedules.errors import InputError

SLOW = {"compute.serving_block_latency": "60 us", "compute.serving_matmul_efficiency": 0.55}
LOADS = [(1, 500), (4, 4000), (16, 1000), (32, 2000), (64, 500), (8, 8000), (48, 1500)]
HEADER = "model,tp,input_tokens,output_tokens,concurrency,mode,tpot_s,gpus\n"


def vllm_result(clients, tokens):
    """As vLLM would report a run on a machine with the constants of `SLOW`."""
    block = {"model": "llama3-8b", "tp": 2, "input_tokens": tokens, "output_tokens": 200, "length_spread": 0}
    block |= {"concurrency": clients, "requests": 5 * clients}
    row = costmodel.sweep({"machine": "dgx_h100", "serving": block, **SLOW}).iloc[0]
    return {
        "model_id": "meta-llama/Llama-3.1-8B-Instruct",
        "request_rate": "inf",
        "max_concurrency": clients,
        "completed": 5 * clients,
        "total_input_tokens": 5 * clients * tokens,
        "total_output_tokens": 5 * clients * 200,
        "output_throughput": row.tokens_per_s,
        "mean_ttft_ms": 1e3 * row.ttft_s,
        "mean_tpot_ms": 1e3 * row.tpot_s,
    }


def test_five_of_vllms_results_predict_the_others(tmp_path):
    results, path = [vllm_result(*load) for load in LOADS], tmp_path / "results.json"
    path.write_text("\n".join(map(json.dumps, results[:5])))
    assert holds_serving(path)
    with pytest.raises(InputError, match="--set tp=N"):
        read_runs(path)
    fit = costmodel.calibrate_serving(path, "dgx_h100", settings={"tp": 2}, held_out=False)
    fit.save(machine := tmp_path / "mine.yaml")
    assert (fit.rows.before / fit.rows.measured - 1).abs().median() > 0.2
    for (clients, tokens), result in zip(LOADS[5:], results[5:], strict=True):
        block = {
            "model": "llama3-8b",
            "tp": 2,
            "input_tokens": tokens,
            "output_tokens": 200,
            "length_spread": 0,
        }
        block |= {"concurrency": clients, "requests": 5 * clients}
        row = costmodel.sweep({"machine": str(machine), "serving": block}).iloc[0]
        assert 1e3 * row.tpot_s == pytest.approx(result["mean_tpot_ms"], rel=0.05)
        assert 1e3 * row.ttft_s == pytest.approx(result["mean_ttft_ms"], rel=0.1)
    assert len(fit.plot().axes) == 3


def read_vllm(tmp_path, **more):
    result = {"model_id": "llama3-8b", "request_rate": 2.0, "burstiness": 1.0, "max_concurrency": None}
    result |= {"completed": 10, "total_input_tokens": 1000, "total_output_tokens": 500, "mean_tpot_ms": 5}
    (path := tmp_path / "result.json").write_text(json.dumps(result | {"tensor-parallel-size": 2} | more))
    return read_runs(path)[0]


def test_vllms_speculation_and_server_flags_are_read(tmp_path):
    drafts = {"num_drafts": 100, "draft_tokens": 300, "acceptance_length": 1 + 0.7 + 0.7**2 + 0.7**3}
    flags = {"max_num_batched_tokens": "2048", "kv_cache_dtype": "fp8"}
    run = read_vllm(tmp_path, **flags, **{f"spec_decode_{key}": value for key, value in drafts.items()})
    assert (run.settings["serving.tp"], run.settings["serving.kv_dtype"]) == (2, "fp8")
    expected = {"speculative_tokens": 3, "acceptance_rate": 0.7, "max_batch_tokens": 2048, "request_rate": 2}
    assert {key: run.numbers[f"serving.{key}"] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"burstiness": 0.2}, "Only Poisson"),
        ({"ramp_up_strategy": "linear"}, "ramps up"),
        ({"data_parallel_size": 4}, "--set workers=N"),
        ({"enable_expert_parallel": True}, "--set ep=N"),
    ],
)
def test_a_vllm_run_that_would_be_misread_is_refused(tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        read_vllm(tmp_path, **more)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (clean := tmp_path / "clean.csv").write_text(
        HEADER + "llama3_8b.json,2,1024,128,8,static batch,0.005,2\n"
    )
    untidy = (
        "Our runs\n\n"
        + HEADER.upper().replace(",", ";")
        + "Llama3-8B;2;1024;128;8;Static Batch;0,005;2\n;;;\n"
    )
    (other := tmp_path / "other.csv").write_text(untidy)
    assert holds_serving(other)
    assert read_runs(clean)[0][1:] == read_runs(other)[0][1:]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ours.json,2,1024,128,8,continuous,0.005,2", "neither a file nor a shipped model"),
        ("llama3-8b,2,1024,128,8,continuous,0.005,4", "gpus is 4"),
        ("llama3-8b,2,1024,128,,continuous,0.005,2", "neither concurrency nor request_rate"),
        ("llama3-8b,2,1024,128,8,continuous,-1,2", "above zero"),
        ("llama3-8b,2,1024,128,8,continuous,,2", "none of"),
        ("llama3-8b,3,1024,128,8,continuous,0.005,3", "does not divide"),
    ],
)
def test_mistakes_name_their_line(tmp_path, line, message):
    (path := tmp_path / "runs.csv").write_text(HEADER + line + "\n")
    with pytest.raises(InputError, match=f"runs.csv:2.*{message}"):
        costmodel.calibrate_serving(path, "dgx_h100")


@pytest.mark.parametrize(("column", "word"), [("lengths", "fixd"), ("statistic", "p99")])
def test_an_unknown_word_is_refused(tmp_path, column, word):
    (path := tmp_path / "runs.csv").write_text(f"{column},{HEADER}{word},llama3-8b,2,1024,128,8,,0.005,2\n")
    with pytest.raises(InputError, match=f'runs.csv:2.*{column} is "{word}"'):
        read_runs(path)


def test_the_shipped_constants_fit_the_measured_runs():
    sources = Sources(
        [path for path in LICENSED if path.stem in ("inferencex", "trtllm_overview", "argonne")]
    )
    errors = median_errors(sources.table.assign(predicted=sources.predicted()[0]), ["source"])
    assert np.all(errors.max() <= pd.Series(FROM_THE_SHEET)[errors.columns])
