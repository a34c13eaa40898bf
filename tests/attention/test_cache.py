from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamer.attention.cache import KVCache
from streamer.attention.pages import PAGE, PageTable
from streamer.attention.plain import PlainAttention
from streamer.attention.pool import CacheShape
from streamer.forecast.sequences import Sequences, offsets_of

HEADS, WIDTH = 4, 16
TABLE = torch.randn(7, 3, HEADS, WIDTH, generator=torch.Generator().manual_seed(0))


def runs_of(histories, cases, asked):
    activity = np.concatenate(histories).astype(np.int32)
    zeros = np.zeros(len(cases), np.int64)
    offsets = offsets_of(np.array([len(history) for history in histories]))
    times = np.zeros(len(activity), np.int64)
    return Sequences(offsets, activity, times, np.array(cases), np.array(asked), zeros, zeros, zeros == 0)


def network(attention, activity, asked):
    """Two layers, so that a stale key anywhere in a run shows in its last event."""
    query, key, value = TABLE[activity].unbind(1)
    hidden = attention.extend(0, query, key, value)
    attention.extend(1, query, hidden, hidden + value)
    return torch.cat([attention.probe(1, TABLE[asked]).flatten(1), attention.previous(hidden[:, 0])], 1)


def plain(runs, sink):
    return network(PlainAttention(runs.offsets, runs.rows, sink), runs.activity, runs.activity[runs.rows])


def cached(cache, placement, runs):
    return cache.run(placement, network, [runs.activity[placement.new], runs.activity[runs.rows]])


def new_cache(pages, sink=False):
    return KVCache(CacheShape(2, HEADS, WIDTH, sink, WIDTH), 0, pages, torch.device("cpu"))


@pytest.mark.parametrize("sink", [False, True])
def test_plain_attention_is_the_causal_softmax(sink):
    query, key, value = TABLE[[0, 3, 5, 1, 2]].unbind(1)
    result = PlainAttention(np.array([0, 2, 5]), np.array([1, 4]), sink).extend(0, query, key, value)
    weights = torch.einsum("hd,khd->hk", query[3], key[2:4]).div(WIDTH**0.5).exp()
    expected = torch.einsum("hk,khd->hd", weights, value[2:4]) / (weights.sum(1, keepdim=True) + sink)
    torch.testing.assert_close(result[3], expected)


edits = st.tuples(st.integers(0, 9), st.integers(0, 30), st.lists(st.integers(0, 6), min_size=1, max_size=9))


@given(st.lists(st.lists(edits, min_size=1, max_size=3), max_size=25), st.booleans())
def test_the_cache_equals_plain_attention_whatever_is_appended_rewritten_or_evicted(batches, sink):
    cache, histories = new_cache(15, sink), {}
    for batch in batches:
        versions = []
        for case, kept, added in batch:
            histories[case] = histories.get(case, [])[:kept] + added
            versions.append(histories[case])
        runs = runs_of(versions, [case for case, _, _ in batch], [len(added) for _, _, added in batch])
        result = cached(cache, cache.table.place(runs), runs)
        torch.testing.assert_close(result, plain(runs, sink), atol=1e-4, rtol=1e-4)
        assert 0 < cache.table.used_pages <= 15


def test_only_new_events_are_encoded_and_the_least_recently_used_case_goes_first():
    cache = new_cache(3)

    def encoded(case, length):
        return len(cache.table.place(runs_of([[1] * length], [case], [1])).new)

    assert [encoded(case, PAGE - 3) for case in range(3)] == [PAGE - 3] * 3
    assert encoded(0, PAGE - 2) == 1
    encoded(3, 2)
    assert [encoded(0, PAGE - 1), encoded(2, PAGE - 2), encoded(1, PAGE - 2)] == [1, 1, PAGE - 2]


def test_the_pool_is_taken_into_use_only_as_far_as_cases_return():
    def place(table, cases, length):
        for some in np.split(cases, len(cases) // 500):
            table.place(runs_of([[1] * length] * len(some), some, [1] * len(some)))

    cases, gone, returning = np.arange(20_000), PageTable(30_000), PageTable(30_000)
    place(gone, cases, 1)
    assert gone.used_pages < 5000
    for length in range(1, 7):
        misses = returning.misses
        place(returning, cases, length)
    assert returning.misses == misses and returning.used_pages == len(cases)


def test_branches_equal_plain_attention_and_leave_the_pages_alone():
    cache = new_cache(8)
    runs = runs_of([[1, 2, 3] * 3, [4, 5]], [0, 1], [2, 1])
    trunk = cache.table.place(runs)
    cached(cache, trunk, runs)
    before = cache.pool[:, :, trunk.slots].clone()
    paths = [[1, 2, 3, 1, 2, 3, 1, 2], [1, 2, 3] * 3, [4, 5]]
    for step in range(3):
        paths = [[*path, (row + step) % 7] for row, path in enumerate(paths)]
        going = np.arange(3)[step:]
        imagined = runs_of(paths[step:], going, [1] * len(going))
        result = cached(cache, cache.branch(trunk, going, imagined.offsets), imagined)
        torch.testing.assert_close(result, plain(imagined, False), atol=1e-4, rtol=1e-4)
    assert torch.equal(cache.pool[:, :, trunk.slots], before)


@pytest.mark.parametrize("column", ["time", "labels", "numbers"])
def test_an_event_that_differs_in_any_column_is_encoded_again(column):
    runs = replace(
        runs_of([[1, 2, 3, 4]], [0], [1]),
        labels=np.ones((4, 2), np.uint32),
        numbers=np.ones((4, 1), np.float32),
    )
    table = new_cache(3).table
    table.place(runs)
    assert table.place(runs).new.tolist() == [3]
    getattr(runs, column)[1] += 1
    assert table.place(runs).new.tolist() == [1, 2, 3]
    assert (table.hits, table.misses) == (1, 2)


def test_a_head_width_that_fills_no_whole_vector_gets_plain_attention():
    cache, runs = KVCache(CacheShape(1, 2, 12), 0, 4, torch.device("cpu")), runs_of([[1, 2, 3]], [0], [3])
    inputs = TABLE[:3, :, :2, :12].unbind(1)
    result = cache.run(cache.table.place(runs), lambda attention: attention.extend(0, *inputs), [])
    torch.testing.assert_close(result, PlainAttention(runs.offsets, runs.rows).extend(0, *inputs))
