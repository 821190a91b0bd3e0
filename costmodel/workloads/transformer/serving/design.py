"""A study's `serving` settings as a design."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from costmodel.inputs.expressions import Expr, name, number
from costmodel.inputs.expressions.arithmetic import Value, as_expr, at_least, larger, smaller, where
from costmodel.inputs.fields import read_choice, read_whole
from costmodel.inputs.units import SIZE
from costmodel.machines import Machine
from costmodel.machines.compute import SERVING_DATA, shipped_compute
from costmodel.programs.design import Design
from costmodel.programs.mix import Limit, Mix, Recurring
from costmodel.programs.mix_jobs import with_mix
from costmodel.programs.ranks import RANK_SETTINGS
from costmodel.studies.results import CACHE_BYTES, CACHED_REQUESTS, HELD_BYTES, SERVING_GPUS
from costmodel.studies.serving import DEFAULTS, MODEL, OVERLAP, PREFILL, SERVING, SERVING_NUMBERS, STATIC
from costmodel.workloads.transformer.design import memory_of
from costmodel.workloads.transformer.layer import Layer, Storage
from costmodel.workloads.transformer.serving.continuous import continuous
from costmodel.workloads.transformer.serving.deployment import Deployment, Memories, Workers, placed
from costmodel.workloads.transformer.serving.disaggregated import Prefill, disaggregated
from costmodel.workloads.transformer.serving.kernels import kernel_kinds
from costmodel.workloads.transformer.serving.memory import BUDGET, Held, WorkerMemory
from costmodel.workloads.transformer.serving.queueing import NEARLY_FULL
from costmodel.workloads.transformer.serving.static import static
from costmodel.workloads.transformer.serving.steps import Blocks, StepWriter, cache_transfer
from costmodel.workloads.transformer.serving.traffic import Pool, Service, Spent, Traffic
from costmodel.workloads.transformer.sizing import grown, unfit
from schedules.arrays import Ints
from schedules.errors import InputError

_NOT_WITH_SERVING = ("collective", "algorithm", "traffic", "groups", "dtype", "late", *RANK_SETTINGS)
MOST_RANKS = 2**20
MAX_SEQUENCES = "serving.max_sequences"
# The time of a request outside the scheduler: HTTP, queues between processes, and tokenizing its input.
REQUEST_OVERHEAD = name("compute.serving_request_overhead")
REQUEST_OVERHEAD += name("compute.serving_token_overhead") * name("serving.input_tokens")
_OVERLOADED = "request_rate is more than the deployment can serve"


def serving_design(design: Design, numbers: Mapping[str, Expr]) -> Design:
    """A started design, with the deployment that its settings describe. It was started with `numbers`."""
    deployment = read_deployment(design.settings, design.machine)
    design = ready_to_serve(design, deployment)
    if deployment.fault:
        return replace(design, reason=deployment.fault)
    design = with_room_for(design, numbers, deployment)
    if reason := unfit(design.machine, "bf16", deployment.gpus):
        return replace(design, reason=reason.replace("the job", "the deployment"))
    return with_deployment(design, deployment)


def read_deployment(settings: Mapping[str, Any], machine: Machine) -> Deployment:
    for key in _NOT_WITH_SERVING:
        if key in settings:
            advice = "Write serving.weights_dtype." if key == "dtype" else "The deployment decides that."
            raise InputError(f"{key} does not go with serving. {advice}")
    if MODEL not in settings:
        raise InputError('serving needs "model".')
    count = f"{PREFILL}.workers"  # It may be 0, so that one sweep has both joint and separate prefill.
    is_named = any(key.startswith(PREFILL) for key in settings)
    has_prefill = is_named and read_whole(settings.get(count, 1), count, 0, MOST_RANKS) > 0
    deployment = Deployment(
        settings[MODEL],
        _storage(settings),
        _memories(settings, machine),
        _workers(settings, SERVING),
        _workers(settings, PREFILL) if has_prefill else None,
        settings.get("serving.batching") == STATIC,
        settings.get(OVERLAP, False),
    )
    if deployment.prefill and deployment.is_static:
        raise InputError("serving.batching is static, and a static batch has no separate prefill workers.")
    if deployment.gpus > MOST_RANKS:
        raise InputError(f"the deployment takes {deployment.gpus:,} ranks, and the limit is {MOST_RANKS:,}.")
    return deployment


def _workers(settings: Mapping[str, Any], block: str) -> Workers:
    keys = (f"{block}.{key}" for key in Workers._fields)
    return Workers(*(read_whole(settings.get(key, 1), key, 1, MOST_RANKS) for key in keys))


def _storage(settings: Mapping[str, Any]) -> Storage:
    """As the model's checkpoint has it, unless the settings ask for another dtype than its narrowest."""
    weights, experts = settings[MODEL].checkpoint
    if (given := settings.get("serving.weights_dtype", experts)) != experts:
        weights = experts = given
    return Storage(
        weights, settings.get("serving.kv_dtype", "bf16"), settings.get("serving.experts_dtype", experts)
    )


def _memories(settings: Mapping[str, Any], machine: Machine) -> Memories:
    home = memory_of(machine, SERVING)
    keys = ("serving.weights_memory", "serving.kv_memory")
    weights, cache = (read_choice(settings.get(key, home), key, machine.memories) for key in keys)
    return Memories(weights, cache, home)


def ready_to_serve(design: Design, deployment: Deployment) -> Design:
    """With the parameters of its GPU, and every key of the block as a number or a label."""
    machine, given = design.machine, design.definitions
    if given["compute_rate"].op == "number" and given["compute_rate"].value == math.inf:
        raise InputError(f"serving needs compute_rate, such as 989 TFLOP/s, and {machine.name} has none.")
    for key in ("input_tokens", "output_tokens"):
        if f"{SERVING}.{key}" not in given:
            raise InputError(f'serving needs "{key}".')
    if "serving.concurrency" in given and "serving.request_rate" in given:
        raise InputError("serving.request_rate and serving.concurrency are both given. Keep one.")
    if "serving.requests" in given and "serving.request_rate" in given:
        raise InputError(
            "serving.requests is the length of a closed loop, so it does not go with request_rate."
        )
    if "serving.speculative_tokens" in given and "serving.acceptance_rate" not in given:
        raise InputError('serving.speculative_tokens needs "acceptance_rate", such as 0.8.')
    if "serving.acceptance_rate" in given and "serving.speculative_tokens" not in given:
        raise InputError('serving.acceptance_rate needs "speculative_tokens", such as 3.')

    model, storage = deployment.model, deployment.storage
    defaults = {key: number(value) for key, value in DEFAULTS.items()}
    if deployment.is_static:
        defaults[MAX_SEQUENCES] = number(SERVING_NUMBERS[MAX_SEQUENCES].most)
    defaults |= shipped_compute(machine.library.gpu if machine.library else None, SERVING_DATA)
    counts = {
        f"{block}.{key}": number(count)
        for block, pool in ((SERVING, deployment.decode), (PREFILL, deployment.prefill or Workers(0)))
        for key, count in pool._asdict().items()
    }
    results = {
        SERVING_GPUS: number(deployment.gpus),
        CACHE_BYTES: number(model.layers * Layer(model, storage=storage).cache_bytes_per_token, SIZE),
        CACHED_REQUESTS: number(math.nan),
        **{f"{HELD_BYTES}.{part}": number(math.nan, SIZE) for part in Held._fields},
    }
    labels = {
        "serving.batching": STATIC if deployment.is_static else "continuous",
        "serving.weights_dtype": design.settings.get("serving.weights_dtype", storage.weights),
        "serving.experts_dtype": storage.experts or storage.weights,
        "serving.kv_dtype": storage.cache,
        "serving.weights_memory": deployment.memories.weights,
        "serving.kv_memory": deployment.memories.cache,
    }
    return replace(
        design,
        settings={**design.settings, SERVING: deployment},
        definitions={**defaults, **given, **counts, **results},
        ranges={**design.ranges, **SERVING_NUMBERS},
        labels={**design.labels, **labels},
    )


def with_room_for(design: Design, numbers: Mapping[str, Expr], deployment: Deployment) -> Design:
    return grown(design, numbers, int(placed(design.machine, deployment.pools)[-1].max()) + 1)


def ranks_of(machine: Machine, deployment: Deployment) -> list[Ints]:
    """Those of each pool. Workers are packed only if the machine is too small for anything else."""
    ranks = placed(machine, deployment.pools)
    return ranks if ranks[-1].max() < machine.n_ranks else placed(machine, deployment.pools, is_packed=True)


def traffic_of(design: Design) -> Traffic:
    """With the name of each setting that the design has."""
    keys = {field.name: f"{SERVING}.{field.name}" for field in fields(Traffic)}
    return Traffic(**{field: name(key) for field, key in keys.items() if key in design.definitions})


class Staffed(NamedTuple):
    """A pool of workers as its scheduler sees it, and their memory."""

    pool: Pool
    memory: WorkerMemory


def memory_of_pool(
    machine: Machine, deployment: Deployment, workers: Workers, traffic: Traffic
) -> WorkerMemory:
    """A prefill worker holds only prompts."""
    outputs = 0 if workers is deployment.prefill else traffic.output_tokens
    return WorkerMemory(machine, deployment, workers, traffic.input_tokens + outputs)


def staffed(
    blocks: Blocks, deployment: Deployment, workers: Workers, ranks: Ints, traffic: Traffic
) -> Staffed:
    memory = memory_of_pool(blocks.machine, deployment, workers, traffic)
    in_a_group = name(MAX_SEQUENCES)
    if not deployment.is_static:
        in_a_group = smaller(in_a_group, name(BUDGET) / traffic.width)
    capacity = larger(smaller(memory.requests, in_a_group * workers.groups), 1)
    writer = StepWriter(blocks, deployment, workers, ranks, traffic)
    return Staffed(Pool(workers.workers, workers.groups, capacity, name(BUDGET), writer.time), memory)


def with_deployment(design: Design, deployment: Deployment) -> Design:
    """A design that is `ready_to_serve`, with a deployment that keeps all the rules and has room."""
    traffic, ranks = traffic_of(design), ranks_of(design.machine, deployment)
    blocks = Blocks(design, np.concatenate([each.ravel() for each in ranks]))
    decode, memory = staffed(blocks, deployment, deployment.decode, ranks[0], traffic)
    overhead = Spent.on(blocks.named(blocks.delay("request overhead", REQUEST_OVERHEAD)))
    running = smaller(decode.capacity, traffic.clients(decode.capacity * decode.workers) / decode.workers)
    limits, held = memory.limits(), memory.held(running)

    if deployment.prefill:
        prefill, its_memory = staffed(blocks, deployment, deployment.prefill, ranks[1], traffic)
        limits += its_memory.limits("prefill: ")
        held = _fuller(held, its_memory.held(1))
        transfer = cache_transfer(blocks, deployment, ranks[1][-1], ranks[0][0], traffic.input_tokens)
        service = disaggregated(
            traffic, decode, Prefill.of(traffic, prefill), prefill.workers, transfer, overhead
        )
    elif deployment.is_static:
        service = static(traffic, decode)
    else:
        service = continuous(traffic, decode, overhead)
    if traffic.request_rate is not None:
        limits.append(Limit(service.load - NEARLY_FULL, _OVERLOADED))

    results = {
        CACHED_REQUESTS: as_expr(memory.requests * decode.workers),
        **{f"{HELD_BYTES}.{part}": as_expr(size, SIZE) for part, size in held._asdict().items()},
        "n_ranks": number(deployment.gpus),
    }
    design = replace(design, definitions={**design.definitions, **results})
    return with_blocks(
        design, blocks, _mix(blocks, service, traffic, deployment.gpus)._replace(limits=limits)
    )


def with_blocks(design: Design, blocks: Blocks, mix: Mix) -> Design:
    kinds = kernel_kinds(design.machine, design.settings[SERVING].memories)
    return with_mix(design, blocks.program, mix, blocks.quantities, kinds)


def _fuller(one: Held, other: Held) -> Held:
    is_one = at_least(sum(one), sum(other))
    return Held(*(where(is_one, *pair) for pair in zip(one, other, strict=True)))


def _mix(blocks: Blocks, service: Service, traffic: Traffic, gpus: int) -> Mix:
    """The time is a request's, to its last token. What is used is the deployment's in that time."""
    latency = service.latency(traffic)
    served = service.requests_per_s * latency.seconds
    on_path, runs, used = (defaultdict[Any, Value](int) for _ in range(3))
    for count, time in latency.steps:
        on_path[time] += count
    for count, time in service.work.steps:
        runs[time] += count * served
    for time, count in runs.items():
        for key, amount in blocks.written[time].used.items():
            used[key] += count * amount
    recurring = [
        Recurring(
            written.block,
            str(time.value),
            on_path[time],
            runs[time] * written.share_of_groups if time in runs else 0,
        )
        for time, written in blocks.written.items()
    ]
    return Mix(recurring, service.results(traffic, gpus), used, service.error)
