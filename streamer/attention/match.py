"""Cross-attention whose scores add measured distances to the dot product, and whose values are classes.

    score[head, key] = penalties[head] . distances(query, key) + query[head] . key's vector

The first heads average the keys' one-hot labels and the others their one-hot bins. Values this sparse
need no matrix product, and all heads share one key.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, spread_item, store
from streamer.compiled import compiled, inlined

LABEL_HEADS, BIN_HEADS = 4, 3
HEADS = LABEL_HEADS + BIN_HEADS
SET_STEP, SET_CAP = 0.25, 3.0
NO_EVIDENCE = -20.0  # the log weight of no keys at all


class Points(NamedTuple):
    """What distances are measured on, one row per query. The distances come in this order."""

    coordinates: NDArray[np.float32]  # differences count up to 1, around a circle of each one's period
    sets: NDArray[np.int64]  # bit masks; differences are the members that one side lacks
    attributes: NDArray[np.float32]  # differences count up to 1


class Keys(NamedTuple):
    """One column per key, so that loops over keys vectorise. At least LANES spare columns follow the last."""

    coordinates: NDArray[np.float32]
    sets: NDArray[np.int64]
    attributes: NDArray[np.float32]
    vectors: NDArray[np.float32]
    label: NDArray[np.int32]
    bin: NDArray[np.int32]


@inlined
def _measure(
    points: Points, query: int, keys: Keys, key: int, periods: Any, out: Any, at: int, step: int
) -> int:
    """Store each distance to the LANES keys from `key` on, `step` apart. Gives the place after the last."""
    columns, one = len(keys.label), spread(1)
    for axis in range(len(keys.coordinates)):
        own = spread(points.coordinates[query, axis])
        gap = simd.magnitude(load(keys.coordinates, axis * columns + key) - own)
        store(out, at, simd.smaller(simd.smaller(gap, spread(periods[axis]) - gap), one))
        at += step
    for axis in range(len(keys.sets)):
        members = simd.differing_bits(keys.sets, axis * columns + key, points.sets[query, axis])
        store(out, at, simd.smaller(members * spread(SET_STEP), spread(SET_CAP)))
        at += step
    for axis in range(len(keys.attributes)):
        own = spread(points.attributes[query, axis])
        store(out, at, simd.smaller(simd.magnitude(load(keys.attributes, axis * columns + key) - own), one))
        at += step
    return at


@compiled
def distances(points: Points, keys: Keys, periods: Any, starts: Any, count: int) -> NDArray[np.float32]:
    """[queries, distances, count]: to `count` keys, a multiple of LANES, from each query's own start on."""
    axes = len(keys.coordinates) + len(keys.sets) + len(keys.attributes)
    out = np.empty((len(starts), axes, count), np.float32)
    for query in range(len(starts)):
        for j in range(0, count, LANES):
            key = min(starts[query] + j, len(keys.label) - LANES)  # past a query's own keys, any will do
            _measure(points, query, keys, key, periods, out, query * axes * count + j, count)
    return out


@inlined
def _weighed(sums: Any, weights: Any, at: int, values: Any) -> Any:
    """Add one row of values to four heads' sums. Spelt out, so that the sums stay in registers."""
    return (
        sums[0] + spread_item(weights, at) * values,
        sums[1] + spread_item(weights, at + 1) * values,
        sums[2] + spread_item(weights, at + 2) * values,
        sums[3] + spread_item(weights, at + 3) * values,
    )


@inlined
def _score(weights: Any, row: int, head: int, blocks: Any) -> Any:
    """Four heads' scores of two blocks of keys, so that each weight is loaded once for both."""
    apart, measured, vectors, left, right = blocks
    lefts = rights = spread(0), spread(0), spread(0), spread(0)
    at = row * weights.shape[1] * (HEADS + 1) + head
    for axis in range(measured):
        lefts = _weighed(lefts, weights, at + axis * (HEADS + 1), load(apart, 2 * axis * LANES))
        rights = _weighed(rights, weights, at + axis * (HEADS + 1), load(apart, (2 * axis + 1) * LANES))
    at += (weights.shape[1] - len(vectors)) * (HEADS + 1)
    for axis in range(len(vectors)):
        first = axis * vectors.shape[1]
        lefts = _weighed(lefts, weights, at + axis * (HEADS + 1), load(vectors, first + left))
        rights = _weighed(rights, weights, at + axis * (HEADS + 1), load(vectors, first + right))
    return lefts, rights


@inlined
def _by_class(classes: Any, order: Any, ends: Any) -> None:
    """Put the keys in order of class, and note where each class ends."""
    for key in range(len(classes)):
        ends[classes[key] + 1] += 1
    for each in range(len(ends) - 1):
        ends[each + 1] += ends[each]
    for key in range(len(classes)):
        order[ends[classes[key]]] = key
        ends[classes[key]] += 1


@inlined
def _collect(shares: Any, first: int, order: Any, ends: Any, scales: Any, out: Any, query: int) -> None:
    """Sum four heads' shares by class."""
    start = np.uint32(0)
    for each in range(len(ends) - 1):
        if ends[each] > start:
            a = b = c = d = np.float32(0)
            for place in range(start, ends[each]):
                key = order[np.uint32(place)]
                a, b = a + shares[first, key], b + shares[first + 1, key]
                c, d = c + shares[first + 2, key], d + shares[first + 3, key]
            out[query, 0, each], out[query, 1, each] = a * scales[first], b * scales[first + 1]
            out[query, 2, each], out[query, 3, each] = c * scales[first + 2], d * scales[first + 3]
            start = ends[each]


@compiled
def match(
    queries: Any,
    points: Points,
    weights: Any,
    keys: Keys,
    start: int,
    size: int,
    periods: Any,
    labels: Any,
    bins: Any,
    evidence: Any,
) -> None:
    """Attend from these rows of `points` to `size` keys from `start` on.

    `weights` are [queries, distances + vector, HEADS + 1], where the last head is padding. The results are
    written into the first four views of `labels` and `bins` [queries, views, classes], which hold zeros, and
    into `evidence` [queries, 2, HEADS]: the log of the total weight, and of the effective number of keys.
    """
    width = (size // LANES + 2) * LANES
    scores, scales = simd.empty_rows(HEADS + 1, width), np.zeros(HEADS + 1, np.float32)
    scores[HEADS] = 0
    apart, order = simd.empty_rows(weights.shape[1], 2 * LANES), np.empty((2, size), np.uint32)
    label_ends, bin_ends = np.zeros(labels.shape[2] + 1, np.uint32), np.zeros(bins.shape[2] + 1, np.uint32)
    by_label, by_bin = order[0], order[1]
    _by_class(keys.label[start : start + size], by_label, label_ends)
    _by_class(keys.bin[start : start + size], by_bin, bin_ends)
    for row, query in enumerate(queries):
        for left in range(0, size, 2 * LANES):
            right = left + LANES * (left + LANES < size)  # an odd block at the end is scored twice
            end = _measure(points, query, keys, start + left, periods, apart, 0, 2 * LANES)
            _measure(points, query, keys, start + right, periods, apart, LANES, 2 * LANES)
            blocks = apart, end // (2 * LANES), keys.vectors, start + left, start + right
            lefts, rights = _score(weights, row, 0, blocks)
            for head in range(LABEL_HEADS):
                store(scores, head * width + left, lefts[head])
                store(scores, head * width + right, rights[head])
            lefts, rights = _score(weights, row, LABEL_HEADS, blocks)  # the unused sums are compiled away
            for head in range(BIN_HEADS):
                store(scores, (LABEL_HEADS + head) * width + left, lefts[head])
                store(scores, (LABEL_HEADS + head) * width + right, rights[head])
        for head in range(HEADS):
            top, total, squares = simd.exponentiate(scores, head * width, size, -np.inf)
            scales[head] = 1 / total
            evidence[row, 0, head] = top + np.log(total)
            evidence[row, 1, head] = np.log(total * total / squares)
        _collect(scores, 0, by_label, label_ends, scales, labels, row)
        _collect(scores, LABEL_HEADS, by_bin, bin_ends, scales, bins, row)
