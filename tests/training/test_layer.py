"""One description of a layer, for training, prefill and decode."""

import numpy as np
import pytest

from costmodel.inputs.expressions import Scope, evaluate, name
from costmodel.studies.architecture.batch import Mask
from costmodel.studies.architecture_reader import read_model
from costmodel.workloads.transformer.layer import BACKWARD, FORWARD, Batch, Layer, Storage
from tests.training.jobs import EXPERTS, MODEL

WEIGHTS = 2048 * (16 + 2 * 4 + 16) * 128 + 3 * 2048 * 4096  # Of a layer's matrices.
LAYER = Layer(read_model(MODEL))


def test_a_token_takes_two_flops_a_weight_forward_and_four_backward():
    batch = Batch.of_sequences(tokens=4096, length=2048)
    (forward,), (backward,) = (LAYER.gemms(batch, direction) for direction in (FORWARD, BACKWARD))
    assert (forward.flops, backward.flops) == (2 * WEIGHTS * 4096, 4 * WEIGHTS * 4096)


def test_prefill_attends_to_half_its_context_and_reads_no_cache():
    (attention,) = LAYER.attention(Batch.of_sequences(tokens=65536, length=65536), FORWARD)
    assert attention.flops == pytest.approx(4 * 2048 * 65536**2 / 2, rel=0.005)
    assert attention.bytes == 0


def test_decode_reads_the_weights_once_and_the_cache_of_every_sequence():
    batch = Batch.of_next_tokens(sequences=8, context=1000)
    (gemms,), (attention,) = LAYER.gemms(batch, FORWARD), LAYER.attention(batch, FORWARD)
    assert gemms.bytes == pytest.approx(2 * WEIGHTS, rel=0.01)
    assert attention.bytes == 8 * 1000 * (2 * 4 * 128) * 2  # Keys and values of 4 heads, in 2 bytes.
    assert attention.flops == 8 * 1000 * 4 * 2048


def test_context_parallelism_divides_the_attention_and_launches_it_for_each_rank():
    (whole,) = Layer(read_model(MODEL)).attention(Batch.of_sequences(2048, 2048), FORWARD)
    (quarter,) = Layer(read_model(MODEL), cp=4).attention(Batch.of_sequences(512, 2048), FORWARD)
    assert 4 * quarter.flops == whole.flops
    alone, in_a_ring = (Layer(read_model(MODEL), cp=cp).launches(FORWARD) for cp in (1, 4))
    assert in_a_ring - alone == 3 * 3


@pytest.mark.parametrize("mask", [Mask(), Mask(window=300), Mask(chunk=300)])
@pytest.mark.parametrize(("past", "new"), [(0, 200), (0, 1000), (250, 100), (700, 500), (600, 50)])
def test_a_mask_counts_the_keys_that_it_shows(mask, past, new):
    query, key = np.arange(past, past + new)[:, None], np.arange(past + new)
    shown = key <= query
    if mask.window:
        shown &= query - key < mask.window
    if mask.chunk:
        shown &= query // mask.chunk == key // mask.chunk
    chunk = Batch.of_chunks(3, new, past)
    assert mask.mean_keys(chunk) == pytest.approx(shown.sum(1).mean(), abs=0.501)  # Half the diagonal.
    assert mask.cached_keys(chunk) == 3 * shown[:, :past].any(0).sum()
    assert mask.mean_keys(Batch.of_next_tokens(1, past + new)) == shown[-1].sum()


def test_a_sliding_window_bounds_attention_and_its_cache():
    model = read_model("mistral-7b")
    keys = 4096 - 4096**2 / 2 / 32768  # The first tokens see fewer.
    assert model.operations_per_token(32768) == 6 * model.active_weights + 3 * 32 * 4 * 4096 * keys
    (attention,) = Layer(model).attention(Batch.of_sequences(32768, 32768), FORWARD)
    assert attention.flops == pytest.approx(4 * 4096 * 32768 * 4096, rel=0.05)
    assert Layer(model).cache_bytes(32768) == Layer(model).cache_bytes(4096) == 4096 * 2 * 8 * 128 * 2


def test_heads_of_keys_are_split_up_to_their_count_and_latents_never():
    def per_token(model, tp, **options):
        return Layer(read_model(model), tp, **options).cache_bytes_per_token

    assert [per_token("llama3-70b", tp) for tp in (1, 8, 16)] == [4096, 512, 512]
    assert [per_token("deepseek-v3", tp) for tp in (1, 8)] == [2 * (512 + 64)] * 2
    assert per_token("deepseek-v3.2", 8, storage=Storage(cache="fp8")) == 512 + 64 + 128


def test_latent_attention_is_absorbed_in_decode_and_expanded_in_prefill():
    layer = Layer(read_model("deepseek-v3"), tp=8)
    (decode,) = layer.attention(Batch.of_next_tokens(4, 1000), FORWARD)
    assert (decode.flops, decode.bytes) == (4 * 1000 * 16 * 2 * (576 + 512), 4 * 1000 * 576 * 2)
    (chunk,) = layer.attention(Batch.of_chunks(1, new=256, past=1000), FORWARD)
    keys = 1000 + 256 / 2 + 128  # With half a block of flash attention.
    assert chunk.flops == 256 * keys * 16 * 2 * (192 + 128) + 1000 * 2 * 512 * 16 * (128 + 128)
    assert chunk.bytes == 1000 * 576 * 2


def test_sparse_attention_reads_its_top_keys_and_the_indexer_reads_all():
    layer = Layer(read_model("deepseek-v3.2"), tp=8)
    attention, indexer = layer.attention(Batch.of_next_tokens(4, 100_000), FORWARD)
    assert (attention.flops, attention.bytes) == (4 * 2048 * 16 * 2 * (576 + 512), 4 * 2048 * 576 * 2)
    assert (indexer.flops, indexer.bytes) == (4 * 100_000 * 2 * 64 * 128, 4 * 100_000 * 128 * 2)


def test_compressed_attention_sees_its_window_and_the_pooled_keys():
    layer, batch = Layer(read_model("deepseek-v4-flash")), Batch.of_next_tokens(1, 128_000)
    sliding, sparse, heavy = (layer.of_layers([index]) for index in (0, 2, 3))
    read = [each.attention(batch, FORWARD)[0].bytes / (2 * 512) for each in (sliding, sparse, heavy)]
    assert read == [128, 128 + 512, 128 + 1000]
    assert sparse.cache_bytes(128_000) - sparse.state_bytes == 2 * (128 * 512 + 32_000 * (512 + 128))


@pytest.mark.parametrize(
    ("model", "state", "convolved"),
    [("nemotron3-nano", 64 * 64 * 128, 4096 + 2 * 1024), ("qwen3-next-80b", 32 * 128 * 128, 4096 + 2 * 2048)],
)
def test_a_recurrent_layer_keeps_a_state_whatever_the_context(model, state, convolved):
    layer = Layer(read_model(model), tp=2).of_layers([0])
    assert layer.cache_bytes(10) == layer.cache_bytes(10**6) == (4 * state + 2 * 3 * convolved) / 2
    short, long = (layer.attention(Batch.of_next_tokens(5, context), FORWARD) for context in (10, 10**6))
    assert [(kernel.flops, kernel.bytes) for kernel in short] == [(long[0].flops, long[0].bytes)]
    assert long[0].bytes == pytest.approx(5 * 2 * layer.state_bytes, rel=0.01)  # Read and written.


@pytest.mark.parametrize("name", ["deepseek-v3", "nemotron3-super", "gpt-oss-20b", "deepseek-v4-flash"])
def test_the_layers_add_up_to_the_model(name):
    model, batch = read_model(name), Batch.of_sequences(4096, 4096)
    mean = Layer(model)
    each = [mean.of_layers([index]) for index in range(model.layers)]
    held = sum(layer.dense + layer.experts for layer in each) + 2 * mean.table
    assert held == pytest.approx(model.parameters, rel=1e-6)
    flops = sum(kernel.flops for layer in each for kernel in layer.gemms(batch, FORWARD))
    assert flops == pytest.approx(2 * 4096 * (model.active_weights - mean.table))
    assert sum(layer.stored_bytes(batch) for layer in each) == pytest.approx(
        model.layers * mean.stored_bytes(batch)
    )


def test_a_dense_layer_of_a_routed_model_sends_nothing_to_experts():
    dense = Layer(read_model("deepseek-v3"), ep=8).of_layers(range(3))
    batch = Batch.of_sequences(4096, 4096)
    assert (dense.experts, dense.dispatch_bytes(batch), len(dense.gemms(batch, FORWARD))) == (0, 0, 1)


def test_gpt3_stores_what_korthikanti_and_others_count_less_two_dropout_masks():
    layer, batch = Layer(read_model("gpt3-175b"), flash=False), Batch.of_sequences(2048, 2048)
    assert layer.stored_bytes(batch) == (34 - 2) * 2048 * 12288
    assert layer.stored_score_bytes(batch) == 5 * 96 * 2048**2


def test_etp_slices_the_experts_and_leaves_their_flops():
    batch = Batch.of_sequences(4096, 4096)
    sliced, whole = (Layer(read_model(EXPERTS), tp=2, ep=2, etp=etp) for etp in (2, 1))
    assert (sliced.experts, whole.experts) == (3 * 2048 * 4096, 2 * 3 * 2048 * 4096)
    for layer in (sliced, whole):
        assert layer.gemms(batch, FORWARD)[1].flops == 2 * (3 * 2048 * 4096) * 2 * 4096 / 2
        assert layer.dispatch_bytes(batch) == 2 * 2048 * 2 * 4096 / 2


@pytest.mark.parametrize(("ep", "tokens"), [(1, 1), (1, 16), (8, 1), (8, 4), (8, 1000), (32, 1)])
def test_touched_experts_are_those_of_random_routing(ep, tokens):
    random, fullest = np.random.default_rng(0), []
    for _ in range(200):
        chosen = random.random((min(ep * tokens, 400), 256)).argpartition(8)[:, :8]
        fullest.append(np.bincount(np.unique(chosen) // (256 // ep)).max())
    layer = Layer(read_model("deepseek-v3"), ep=ep)
    assert layer.touched_experts(Batch.of_next_tokens(tokens, 100)) == pytest.approx(
        np.mean(fullest), rel=0.06
    )


def test_one_token_reads_only_its_experts_in_their_own_dtype():
    layer = Layer(read_model("gpt-oss-120b"), dtype="fp4", storage=Storage("fp8", experts="fp4"))
    dense, experts = layer.gemms(Batch.of_next_tokens(1, 100), FORWARD)
    assert experts.bytes == pytest.approx(4 * 3 * 2880**2 * 4.5 / 8, rel=0.01)
    assert dense.bytes == pytest.approx(layer.dense, rel=0.01)
    assert layer.weight_bytes == layer.dense + layer.experts * 4.5 / 8
    assert experts.kind == "fp4 matmul"


@pytest.mark.parametrize(
    "model", ["llama4-scout", "gpt-oss-20b", "deepseek-v3.2", "deepseek-v4-pro", "qwen3-next-80b"]
)
def test_tokens_and_context_may_be_expressions(model):
    def amounts(n, context):
        layer = Layer(read_model(model), tp=2, ep=4)
        kernels = []
        for batch in (Batch.of_chunks(n, 700, context), Batch.of_next_tokens(n, context)):
            kernels += [*layer.gemms(batch, FORWARD), *layer.attention(batch, FORWARD)]
        return [layer.cache_bytes(context), *(k.flops for k in kernels), *(k.bytes for k in kernels)]

    scope = Scope({}, {"n": 3.0, "context": 9000.0})
    assert [evaluate(each, scope) for each in amounts(name("n"), name("context"))] == pytest.approx(
        amounts(3, 9000)
    )
