import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from streamer.attention import match
from streamer.attention.flash import split_attention
from streamer.attention.graphs import LARGEST_BATCH, Graphs
from streamer.attention.kernels import PLAIN, first_sound, flash_kernel, package_varlen
from streamer.attention.simd import LANES
from streamer.forecast.fep.network import attend
from tests.support import flash

CPU = torch.device("cpu")


def test_a_kernel_that_is_wrong_or_missing_gives_way_to_the_next(caplog):
    def blind_to_the_sink(*arguments):
        result, log_total = flash.varlen(*arguments)
        return result, log_total + 1

    wrong, missing = flash_kernel("wrong", blind_to_the_sink), flash_kernel("missing", package_varlen)
    sound = flash.stand_in()
    assert first_sound([wrong, missing, sound], CPU) is sound
    assert first_sound([wrong], CPU) is PLAIN
    assert "The wrong attention kernel failed its check" in caplog.text


@pytest.mark.parametrize("keys", [64, 70])
def test_splitting_the_keys_leaves_attention_exact(keys):
    torch.manual_seed(0)
    query, key, value = (3 * torch.randn(1, 4, count, 16) for count in (5, keys, keys))
    expected = functional.scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(split_attention(query, key, value, 16), expected, atol=1e-4, rtol=1e-4)


def test_graphs_are_shared_within_a_bucket_and_results_outlive_the_next_replay():
    graphs, shapes = Graphs(CPU), set()

    def double(rows):
        shapes.add(len(rows))
        return rows.mul_(2)

    sizes = (3, 16, 9, 17, LARGEST_BATCH + 1)
    results = [graphs.run("double", double, [np.arange(size)], size) for size in sizes]
    assert [result.tolist() for result in results] == [list(range(0, 2 * size, 2)) for size in sizes]
    assert shapes == {16, 64, LARGEST_BATCH + 1}


@given(st.integers(1, 100), st.integers(1, 40), st.integers(0, 1000))
def test_fused_match_attention_equals_the_plain_kind(size, labels, seed):
    random, start, queries = np.random.default_rng(seed), LANES, 3
    room, held = start + size + 2 * LANES, slice(start, start + size)

    def floats(*shape):
        return random.random(shape, np.float32) * 3

    def masks(*shape):
        return random.integers(-(2**63), 2**63, shape) & random.choice([-1, 0xFF, -(2**60)])

    classes = (random.integers(0, count, room, np.int32) for count in (labels, 64))
    keys = match.Keys(floats(5, room), masks(2, room), floats(2, room), floats(4, room), *classes)
    points = match.Points(floats(queries, 5), masks(queries, 2), floats(queries, 2))
    periods, weights = np.float32([3, 3, 1e12, 1e12, 4]), (floats(queries, match.HEADS, 13) - 1.5) * 4
    fused = [np.zeros((queries, *shape), np.float32) for shape in ((4, labels), (4, 64), (2, LANES))]
    by_kind = match.ScoreWeights(*(part.reshape(queries, -1) for part in np.split(weights, [9], 2)), 9)
    match.match(np.arange(queries), points, by_kind, keys, start, size, periods, *fused)

    gaps, bits, differences = (
        own[:, :, None] ^ theirs[:, held] if own.dtype == np.int64 else abs(own[:, :, None] - theirs[:, held])
        for own, theirs in zip(points, keys, strict=False)
    )
    members = np.bitwise_count(bits.view(np.uint64)) * np.float32(match.SET_STEP)
    around = np.minimum(gaps, periods[:, None] - gaps)
    apart = np.hstack([around.clip(max=1), members.clip(max=match.SET_CAP), differences.clip(max=1)])
    measured = match.distances(points, keys, periods, np.full(queries, start), -(-size // LANES) * LANES)
    np.testing.assert_allclose(measured[:, :, :size], apart)
    scores = weights @ np.hstack([apart, np.tile(keys.vectors[:, held], (queries, 1, 1))])
    one_tile = (torch.from_numpy(each[None]) for each in (scores, keys.label[held], keys.bin[held]))
    plain = attend(*one_tile, torch.tensor([size]), torch.arange(queries), labels)
    for got, expected in zip(fused, plain, strict=True):
        np.testing.assert_allclose(got[:, : expected.shape[1], : expected.shape[2]], expected, atol=2e-4)
