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

from streamer.attention.simd import exp, larger, popcount
from streamer.compiled import vectorised

LABEL_HEADS, BIN_HEADS = 4, 3
HEADS = LABEL_HEADS + BIN_HEADS
SET_STEP, SET_CAP = np.float32(0.25), np.float32(3)
_TILE = 256  # keys whose distances stay in the first-level cache


class Points(NamedTuple):
    """What distances are measured on, one row per query."""

    coordinates: NDArray[np.float32]  # differences count up to 1, around a circle of each one's period
    sets: NDArray[np.int64]  # bit masks; differences are the members that one side lacks


class Keys(NamedTuple):
    """One column per key, so that loops over keys vectorise. Columns from `size` on are spare."""

    size: int
    coordinates: NDArray[np.float32]
    sets: NDArray[np.int64]
    vectors: NDArray[np.float32]
    label: NDArray[np.int32]
    bin: NDArray[np.int32]


class Attended(NamedTuple):
    labels: Tensor  # [queries, LABEL_HEADS, labels] shares
    bins: Tensor  # [queries, BIN_HEADS, bins] shares
    evidence: Tensor  # [queries, 2, HEADS]: log of the total weight, and of the effective number of keys


@vectorised
def measure(coordinates: Any, sets: Any, keys: Keys, periods: Any, start: int, stop: int, out: Any) -> None:
    """The distances from one query to the keys `start` to `stop`, as rows of `out`."""
    for axis in range(len(coordinates)):
        own, period, others, row = (
            coordinates[axis],
            periods[axis],
            keys.coordinates[axis, start:stop],
            out[axis],
        )
        for j in range(len(others)):
            apart = abs(others[j] - own)
            row[j] = -larger(larger(-apart, apart - period), np.float32(-1))
    for axis in range(len(sets)):
        members, other_sets, row = sets[axis], keys.sets[axis, start:stop], out[len(coordinates) + axis]
        for j in range(len(other_sets)):
            row[j] = -larger(-np.float32(np.int32(popcount(other_sets[j] ^ members))) * SET_STEP, -SET_CAP)


@vectorised
def distances(points: Points, keys: Keys, periods: Any) -> NDArray[np.float32]:
    """[queries, distances, keys]"""
    out = np.empty((len(points.sets), len(keys.coordinates) + len(keys.sets), keys.size), np.float32)
    for query in range(len(out)):
        measure(points.coordinates[query], points.sets[query], keys, periods, 0, keys.size, out[query])
    return out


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


@vectorised
def _weigh(weights: Any, first: int, rows: Any, start: int, scores: Any, at: int, count: int) -> None:
    """scores += weights @ rows, eight rows at a time, which keeps the multipliers busy."""
    for f in range(0, len(rows), 8):
        stop = start + count
        a, b, c, d = (
            rows[f, start:stop],
            rows[f + 1, start:stop],
            rows[f + 2, start:stop],
            rows[f + 3, start:stop],
        )
        e, g, h, i = (
            rows[f + 4, start:stop],
            rows[f + 5, start:stop],
            rows[f + 6, start:stop],
            rows[f + 7, start:stop],
        )
        for head in range(HEADS):
            w, out = weights[head, first + f :], scores[head, at : at + count]
            w0, w1, w2, w3, w4, w5, w6, w7 = w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
            for j in range(count):
                out[j] += (
                    w0 * a[j]
                    + w1 * b[j]
                    + w2 * c[j]
                    + w3 * d[j]
                    + w4 * e[j]
                    + w5 * g[j]
                    + w6 * h[j]
                    + w7 * i[j]
                )


@vectorised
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
    """`plain_match` for the rows `queries` on a CPU, added into the last three arrays.

    The numbers of distances and of vector components must be multiples of 8.
    """
    size, measured = keys.size, len(keys.coordinates) + len(keys.sets)
    apart, scores = np.empty((measured, _TILE), np.float32), np.empty((HEADS, size), np.float32)
    for query in queries:
        scores[:] = 0
        for start in range(0, size, _TILE):
            count = min(_TILE, size - start)
            measure(points.coordinates[query], points.sets[query], keys, periods, start, start + count, apart)
            _weigh(weights[query], 0, apart, 0, scores, start, count)
            _weigh(weights[query], measured, keys.vectors, start, scores, start, count)
        for head in range(HEADS):
            row = scores[head]
            top, total, squares = row[0], np.float32(0), np.float32(0)
            for j in range(size):
                top = larger(top, row[j])
            for j in range(size):
                row[j] = exp(larger(row[j] - top, np.float32(-40)))  # the floor keeps squares normal
                total += row[j]
                squares += row[j] * row[j]
            for j in range(size):
                row[j] /= total
            evidence[query, 0, head] = top + np.log(total)
            evidence[query, 1, head] = np.log(total * total / squares)
        by_label, by_bin = labels[query], bins[query]
        for j in range(size):
            label, bin = np.uint32(keys.label[j]), np.uint32(keys.bin[j])
            for head in range(LABEL_HEADS):
                by_label[head, label] += scores[head, j]
            for head in range(BIN_HEADS):
                by_bin[head, bin] += scores[LABEL_HEADS + head, j]
