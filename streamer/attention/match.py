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


class ScoreWeights(NamedTuple):
    """One row per query, with each head's weights after the last head's."""

    penalties: NDArray[np.float32]
    vectors: NDArray[np.float32]
    distances: int  # penalties a head, of which those for distances that are not measured go unread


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
def _weighed(sums: Any, weights: Any, at: int, step: int, values: Any) -> Any:
    """Add one row of values to four heads' sums. Spelt out, so that the sums stay in registers."""
    return (
        sums[0] + spread_item(weights, at) * values,
        sums[1] + spread_item(weights, at + step) * values,
        sums[2] + spread_item(weights, at + 2 * step) * values,
        sums[3] + spread_item(weights, at + 3 * step) * values,
    )


@inlined
def _score(weights: ScoreWeights, row: int, head: int, blocks: Any) -> Any:
    """Four heads' scores of two blocks of keys, so that each weight is loaded once for both."""
    (penalties, own, step), (apart, measured, vectors, left, right) = weights, blocks
    lefts = rights = spread(0), spread(0), spread(0), spread(0)
    at = row * penalties.shape[1] + head * step
    for axis in range(measured):
        lefts = _weighed(lefts, penalties, at + axis, step, load(apart, 2 * axis * LANES))
        rights = _weighed(rights, penalties, at + axis, step, load(apart, (2 * axis + 1) * LANES))
    at, step = row * own.shape[1] + head * len(vectors), len(vectors)
    for axis in range(len(vectors)):
        lefts = _weighed(lefts, own, at + axis, step, load(vectors, axis * vectors.shape[1] + left))
        rights = _weighed(rights, own, at + axis, step, load(vectors, axis * vectors.shape[1] + right))
    return lefts, rights


@compiled
def _classes(of_key: Any, classes: int) -> Any:
    """The keys in order of class, where each class begins, and those that have any with the largest last."""
    order, starts = np.empty(len(of_key), np.uint32), np.zeros(classes + 2, np.uint32)
    for key in range(len(of_key)):
        starts[np.uint32(of_key[key] + 2)] += 1
    present, count, largest = np.empty(classes, np.uint32), 0, 0
    for each in range(classes):
        if starts[each + 2]:
            present[count] = each
            largest = count if starts[each + 2] > starts[present[largest] + 2] else largest
            count += 1
    present[largest], present[count - 1] = present[count - 1], present[largest]
    for each in range(1, classes + 1):
        starts[each + 1] += starts[each]
    for key in range(len(of_key)):
        order[starts[np.uint32(of_key[key] + 1)]] = key
        starts[np.uint32(of_key[key] + 1)] += 1
    return order, starts, present, count


@inlined
def _collect(shares: Any, first: int, classes: Any, scales: Any, out: Any, query: int) -> None:
    """Sum four heads' shares by class. The largest class has what the others leave."""
    order, starts, present, count = classes
    one, zero = np.float32(1), np.float32(0)
    rest = one, one, one, one
    for i in range(count - 1):
        each, a, b, c, d = present[i], zero, zero, zero, zero
        for place in range(starts[each], starts[each + 1]):
            key = order[np.uint32(place)]
            a, b = a + shares[first, key], b + shares[first + 1, key]
            c, d = c + shares[first + 2, key], d + shares[first + 3, key]
        sums = a * scales[first], b * scales[first + 1], c * scales[first + 2], d * scales[first + 3]
        rest = rest[0] - sums[0], rest[1] - sums[1], rest[2] - sums[2], rest[3] - sums[3]
        for head in range(4):
            out[query, head, each] = sums[head]
    for head in range(min(4, HEADS - first)):
        out[query, head, present[count - 1]] = max(rest[head], zero)


@compiled
def match(
    queries: Any,
    points: Points,
    weights: ScoreWeights,
    keys: Keys,
    start: int,
    size: int,
    periods: Any,
    labels: Any,
    bins: Any,
    evidence: Any,
) -> None:
    """Attend from these rows of `points` to `size` keys from `start` on.

    The results are written into the first four views of `labels` and `bins` [queries, views, classes], which
    hold zeros, and into `evidence` [queries, 2, LANES]: for each head the log of the total weight, and of the
    effective number of keys.
    """
    width = (size // LANES + 2) * LANES
    scores, scales = simd.empty_rows(HEADS + 1, width), np.zeros(HEADS + 1, np.float32)
    scores[HEADS] = 0
    apart, tallies = simd.empty_rows(weights.distances, 2 * LANES), np.ones((3, LANES), np.float32)
    by_label = _classes(keys.label[start : start + size], labels.shape[2])
    by_bin = _classes(keys.bin[start : start + size], bins.shape[2])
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
            lefts, rights = _score(weights, row, LABEL_HEADS, blocks)  # the fourth head is compiled away
            for head in range(BIN_HEADS):
                store(scores, (LABEL_HEADS + head) * width + left, lefts[head])
                store(scores, (LABEL_HEADS + head) * width + right, rights[head])
        for head in range(HEADS):
            top, total, squares = simd.exponentiate(scores, head * width, size, -np.inf)
            scales[head], tallies[0, head], tallies[1, head], tallies[2, head] = (
                1 / total,
                top,
                total,
                squares,
            )
        totals = load(tallies, LANES)
        store(evidence, 2 * row * LANES, load(tallies, 0) + simd.log(totals))
        store(evidence, (2 * row + 1) * LANES, simd.log(totals * totals / load(tallies, 2 * LANES)))
        _collect(scores, 0, by_label, scales, labels, row)
        _collect(scores, LABEL_HEADS, by_bin, scales, bins, row)
