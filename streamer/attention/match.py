"""Cross-attention whose scores add measured distances to the dot product, and whose values are classes.

    score[head, key] = weights[head] . (distances(query, key), key's vector)

The first heads average the keys' one-hot labels and the others their one-hot bins. Values this sparse
need no matrix product, and all heads share one key.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled, inlined

LABEL_HEADS, BIN_HEADS = 4, 3
HEADS = LABEL_HEADS + BIN_HEADS
SET_STEP, SET_CAP = 0.25, 3.0
BLOCK = 2 * LANES  # keys scored at a time


class Points(NamedTuple):
    """What distances are measured on, one row per query."""

    coordinates: NDArray[np.float32]  # differences count up to 1, around a circle of each one's period
    sets: NDArray[np.int64]  # bit masks; differences are the members that one side lacks

    def take(self, rows: NDArray[np.int64]) -> "Points":
        return Points(self.coordinates.take(rows, 0), self.sets.take(rows, 0))


class Keys(NamedTuple):
    """One column per key, so that loops over keys vectorise. At least BLOCK spare columns follow `size`."""

    size: int
    coordinates: NDArray[np.float32]
    sets: NDArray[np.int64]
    vectors: NDArray[np.float32]
    label: NDArray[np.int32]
    bin: NDArray[np.int32]

    @property
    def columns(self) -> list[NDArray[Any]]:
        return [self.coordinates, self.sets, self.vectors, self.label, self.bin]


class Attended(NamedTuple):
    labels: Tensor  # [queries, LABEL_HEADS, labels] shares
    bins: Tensor  # [queries, BIN_HEADS, bins] shares
    evidence: Tensor  # [queries, 2, HEADS]: log of the total weight, and of the effective number of keys


@inlined
def _apart(keys: Keys, axis: int, key: int, own: float, period: float) -> Any:
    gap = simd.magnitude(load(keys.coordinates, axis * len(keys.label) + key) - spread(own))
    return simd.smaller(simd.smaller(gap, spread(period) - gap), spread(1))


@inlined
def _unshared(keys: Keys, axis: int, key: int, own: int) -> Any:
    members = simd.differing_bits(keys.sets, axis * len(keys.label) + key, own)
    return simd.smaller(members * spread(SET_STEP), spread(SET_CAP))


@compiled
def distances(points: Points, keys: Keys, periods: Any, starts: Any, count: int) -> NDArray[np.float32]:
    """[queries, distances, count]: from each query to `count` keys, beginning at its own start."""
    queries, axes, sets = len(starts), len(keys.coordinates), len(keys.sets)
    out, at = np.empty(queries * (axes + sets) * count + LANES, np.float32), 0
    for query in range(queries):
        for axis in range(axes + sets):
            for j in range(0, count, LANES):  # what overshoots a row is written over by the next
                key = starts[query] + j
                if axis < axes:
                    store(
                        out, at + j, _apart(keys, axis, key, points.coordinates[query, axis], periods[axis])
                    )
                else:
                    store(out, at + j, _unshared(keys, axis - axes, key, points.sets[query, axis - axes]))
            at += count
    return out[:at].reshape(queries, axes + sets, count)


def plain_distances(
    coordinates: Tensor, sets: Tensor, key_coordinates: Tensor, key_sets: Tensor, periods: Tensor
) -> Tensor:
    """`distances` on any device, where each query has keys of its own: [queries, axes, keys]."""
    gap = (key_coordinates - coordinates[..., None]).abs()
    bits = key_sets ^ sets[..., None]
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (bits >> shift & mask)  # torch cannot count bits, so add neighbours
    members = bits * 0x0101010101010101 >> 56
    return torch.cat(
        [gap.minimum(periods[:, None] - gap).clamp(max=1), (members * SET_STEP).clamp(max=SET_CAP)], 1
    )


def plain_match(scores: Tensor, label: Tensor, bin: Tensor, labels: int, bins: int) -> Attended:
    """The reference: differentiable, on any device. Scores are [queries, HEADS, keys]."""
    shares = scores.softmax(-1)
    averaged = []
    for heads, classes, count in zip(
        shares.split([LABEL_HEADS, BIN_HEADS], 1), (label, bin), (labels, bins), strict=True
    ):
        index = classes.long().unsqueeze(-2).expand_as(heads)
        averaged.append(heads.new_zeros(*heads.shape[:2], count).scatter_add(2, index, heads))
    top, best = scores.max(-1, keepdim=True)
    total = (top - shares.gather(2, best).log()).squeeze(-1)
    effective = -2 * torch.linalg.vector_norm(shares, dim=-1).log()
    return Attended(averaged[0], averaged[1], torch.stack([total, effective], 1))


@inlined
def _weighed(sums: Any, weights: Any, query: int, row: int, values: Any) -> Any:
    """Add one row of values to each head's sums. Spelt out, so that the sums stay in registers."""
    return (
        sums[0] + spread(weights[query, 0, row]) * values,
        sums[1] + spread(weights[query, 1, row]) * values,
        sums[2] + spread(weights[query, 2, row]) * values,
        sums[3] + spread(weights[query, 3, row]) * values,
        sums[4] + spread(weights[query, 4, row]) * values,
        sums[5] + spread(weights[query, 5, row]) * values,
        sums[6] + spread(weights[query, 6, row]) * values,
    )


@inlined
def _score(query: int, points: Points, weights: Any, keys: Keys, periods: Any, scores: Any) -> None:
    axes, sets, zero = len(keys.coordinates), len(keys.sets), spread(0)
    for key in range(0, keys.size, BLOCK):
        low = high = (zero, zero, zero, zero, zero, zero, zero)
        for axis in range(axes):
            own, period = points.coordinates[query, axis], periods[axis]
            low = _weighed(low, weights, query, axis, _apart(keys, axis, key, own, period))
            high = _weighed(high, weights, query, axis, _apart(keys, axis, key + LANES, own, period))
        for axis in range(sets):
            members = points.sets[query, axis]
            low = _weighed(low, weights, query, axes + axis, _unshared(keys, axis, key, members))
            high = _weighed(high, weights, query, axes + axis, _unshared(keys, axis, key + LANES, members))
        for axis in range(len(keys.vectors)):
            row, at = axes + sets + axis, axis * len(keys.label) + key
            low = _weighed(low, weights, query, row, load(keys.vectors, at))
            high = _weighed(high, weights, query, row, load(keys.vectors, at + LANES))
        for head in range(HEADS):
            store(scores, head * scores.shape[1] + key, low[head])
            store(scores, head * scores.shape[1] + key + LANES, high[head])


@compiled
def _by_class(classes: Any, size: int, count: int) -> tuple[Any, Any]:
    """The keys in order of class, and where each class ends."""
    ends, order = np.zeros(count + 1, np.uint32), np.zeros(size, np.uint32)
    for key in range(size):
        ends[classes[key] + 1] += 1
    for each in range(count):
        ends[each + 1] += ends[each]
    for key in range(size):
        order[ends[classes[key]]] = key
        ends[classes[key]] += 1
    return order, ends[:count]


@inlined
def _collect(shares: Any, first: int, order: Any, ends: Any, scales: Any, out: Any, query: int) -> None:
    """Sum four heads' shares by class. Of a head that `out` lacks, the sums are dropped."""
    start = np.uint32(0)
    for each in range(len(ends)):
        if ends[each] > start:
            a = b = c = d = np.float32(0)
            for place in range(start, ends[each]):
                key = order[place]
                a, b = a + shares[first, key], b + shares[first + 1, key]
                c, d = c + shares[first + 2, key], d + shares[first + 3, key]
            for head in range(out.shape[1]):
                out[query, head, each] = (a, b, c, d)[head] * scales[first + head]
            start = ends[each]


@compiled
def fused_match(
    queries: Any,
    points: Points,
    weights: Any,
    keys: Keys,
    periods: Any,
    labels: Any,
    bins: Any,
    evidence: Any,
) -> None:
    """`plain_match` for the rows `queries` on a CPU, written into the last three arrays, which hold zeros."""
    scores, scales = (
        np.zeros((HEADS + 1, (keys.size // BLOCK + 2) * BLOCK), np.float32),
        np.zeros(HEADS, np.float32),
    )
    by_label, label_ends = _by_class(keys.label, keys.size, labels.shape[2])
    by_bin, bin_ends = _by_class(keys.bin, keys.size, bins.shape[2])
    for query in queries:
        _score(query, points, weights, keys, periods, scores)
        for head in range(HEADS):
            top, total, squares = simd.exponentiate(scores, head * scores.shape[1], keys.size, -np.inf)
            scales[head] = 1 / total
            evidence[query, 0, head] = top + np.log(total)
            evidence[query, 1, head] = np.log(total * total / squares)
        _collect(scores, 0, by_label, label_ends, scales, labels, query)
        _collect(scores, LABEL_HEADS, by_bin, bin_ends, scales, bins, query)
