"""One description of a layer, for training, prefill and decode."""

import pytest

from costmodel.studies.architecture_reader import read_model
from costmodel.workloads.transformer.layer import BACKWARD, FORWARD, Batch, Layer
from tests.training.jobs import MODEL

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


def test_context_parallelism_adds_the_merge_of_attention():
    batch = Batch.of_sequences(tokens=512, length=2048)
    _, merge = Layer(read_model(MODEL), cp=4).attention(batch, FORWARD)
    assert (merge.flops, merge.bytes) == (0, 3 * 12 * 512 * 2048)
