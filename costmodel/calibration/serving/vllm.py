"""The JSON results of `vllm bench serve --save-result`, as rows of a table of runs.

The keys are those of vLLM 0.36's benchmarks/serve.py. `--metadata` and `vllm bench sweep` add the server's.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from costmodel.inputs.units import NUMBER, read_quantity
from schedules.errors import InputError, located

_COLUMNS_OF_FLAGS = {
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    "max_num_seqs": "max_sequences",
    "max_num_batched_tokens": "max_batch_tokens",
    "gpu_memory_utilization": "memory_share",
    "kv_cache_dtype": "kv_dtype",
}
_ADVICE = "Give the file of vllm bench serve --save-result."


def vllm_rows(
    text: str, name: str, columns: Collection[str], given: Collection[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each result's location and row. With `--append-result` a file has several.

    Keys that are among the table's `columns` are kept. The user has `given` some columns for every row.
    """
    for index, written in enumerate(_json_objects(text, name), 1):
        with located(location := f"{name}, result {index}"):
            if not isinstance(written, dict):
                raise InputError(f"it is no JSON object. {_ADVICE}")
            result = {_column_of(key): value for key, value in written.items() if value not in (None, "auto")}
            row = _lengths_and_latencies(result) | _speculation(result)
            row |= {key: value for key, value in result.items() if key in columns and key != "request_rate"}
            row |= _load(result, row)
            _check_layout(result, {*row, *given})
        yield location, row


def _json_objects(text: str, name: str) -> Iterator[Any]:
    decoder, rest = json.JSONDecoder(), text.strip()
    while rest:
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not JSON: {error}.") from None
        yield from value if isinstance(value, list) else [value]
        rest = rest[end:].lstrip()


def _column_of(key: str) -> str:
    flag = key.lstrip("-").replace("-", "_")
    return _COLUMNS_OF_FLAGS.get(flag, flag)


def _number(result: Mapping[str, Any], key: str) -> float:
    if key not in result:
        raise InputError(f'it has no "{key}". {_ADVICE}')
    return read_quantity(result[key], NUMBER, key, bare=True)


def _lengths_and_latencies(result: Mapping[str, Any]) -> dict[str, Any]:
    if (completed := _number(result, "completed")) < 1:
        raise InputError("no request was completed.")
    row: dict[str, Any] = {"length_spread": _spread_of(result.get("output_lens"))}
    for kind in ("input", "output"):
        row[f"{kind}_tokens"] = _number(result, f"total_{kind}_tokens") / completed
    for latency in ("ttft", "tpot"):
        if result.get(f"mean_{latency}_ms"):
            row[f"{latency}_s"] = _number(result, f"mean_{latency}_ms") / 1e3
    if "model_id" in result:
        row["model"] = result["model_id"]
    return row


def _spread_of(lengths: Any) -> float:
    """Of a uniform distribution with the same variance. Without lengths, vLLM's default of 0."""
    values = [each for each in lengths if isinstance(each, int) and each] if isinstance(lengths, list) else []
    return min(math.sqrt(3) * float(np.std(values) / np.mean(values)), 1) if values else 0.0


def _speculation(result: Mapping[str, Any]) -> dict[str, float]:
    """At an acceptance rate r, a step with k draft tokens yields 1 + r + ... + r^k tokens."""
    if not result.get("spec_decode_num_drafts"):
        return {}
    drafted = _number(result, "spec_decode_draft_tokens") / _number(result, "spec_decode_num_drafts")
    k, rates = max(round(drafted), 1), np.linspace(0, 1, 1000, endpoint=False)
    rate = np.interp(
        _number(result, "spec_decode_acceptance_length"), (1 - rates ** (k + 1)) / (1 - rates), rates
    )
    return {"speculative_tokens": k, "acceptance_rate": float(rate)}


def _load(result: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, float]:
    """Poisson arrivals if the rate of requests limits the run, and otherwise a closed loop."""
    if "ramp_up_strategy" in result:
        raise InputError("its rate of requests ramps up. Give a run with a steady load.")
    completed = _number(result, "completed")
    most_clients = _number(result, "max_concurrency") if result.get("max_concurrency") else math.inf
    is_paced = str(result.get("request_rate", "inf")).lower() not in ("inf", "infinity")
    latency = row.get("ttft_s", 0) + row.get("tpot_s", 0) * row["output_tokens"]
    if is_paced and (rate := _number(result, "request_rate")) * latency < most_clients:
        if (burstiness := result.get("burstiness", 1)) != 1:
            raise InputError(f"its burstiness is {burstiness}. Only Poisson arrivals, with 1, can be fitted.")
        return {"request_rate": rate}  # Its throughput is only the rate that was set.
    return {
        "concurrency": min(most_clients, completed),
        "requests": completed,
        "output_tokens_per_s": _number(result, "output_throughput"),
    }


def _check_layout(result: Mapping[str, Any], known: set[str]) -> None:
    if "tp" not in known:
        raise InputError("vLLM's results do not say how the model was laid out. Add --set tp=N.")
    if str(result.get("data_parallel_size", 1)) != "1" and not known & {"workers", "attention_dp"}:
        raise InputError(
            "it has a data_parallel_size. Add --set workers=N for a dense model, "
            "or --set attention_dp=N for one with experts."
        )
    if str(result.get("enable_expert_parallel")).lower() == "true" and "ep" not in known:
        raise InputError("it has enable_expert_parallel. Add --set ep=N.")
