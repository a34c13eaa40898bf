"""A fixed grid of waits, from ties to decades, and quantiles from a histogram over it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled

BINS = 64
# Bin 0 holds ties alone. Bin b holds waits above EDGES[b - 1], up to EDGES[b] seconds.
EDGES = np.concatenate([[0.0], np.geomspace(1e-4, 0.03, 4), np.geomspace(0.1, 2e9, BINS - 5)])
_SHAPE_POINTS = 9
_FRACTIONS = np.linspace(0, 1, _SHAPE_POINTS)
_LOWER = np.concatenate([[0.0, 1e-6], EDGES[1:-1]])
EVEN_SHAPE = _LOWER[:, None] ** (1 - _FRACTIONS) * EDGES[:, None] ** _FRACTIONS


def bin_of(seconds: NDArray[Any]) -> NDArray[np.int64]:
    return np.minimum(np.searchsorted(EDGES, seconds), BINS - 1)


def shape_of(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """How these waits lie within each bin, as [BINS, a few quantiles]. It keeps 'exactly a day' exact."""
    shape = np.empty_like(EVEN_SHAPE)
    shape_of_ordered(np.sort(seconds), shape)
    return shape


@compiled
def shape_of_ordered(ordered: Any, shape: Any) -> None:
    start = 0
    for b in range(BINS):
        stop = start
        while stop < len(ordered) and (ordered[stop] <= EDGES[b] or b == BINS - 1):
            stop += 1
        for point in range(_SHAPE_POINTS):
            place = start + (stop - start - 1) * point // (_SHAPE_POINTS - 1)
            shape[b, point] = ordered[place] if stop - start >= 4 else EVEN_SHAPE[b, point]
        start = stop


@compiled
def summarise(histogram: Any, shapes: Any, shape_of_row: Any, levels: Any) -> tuple[Any, Any]:
    """The quantiles at `levels` and the mean of each row of [rows, BINS], given [shapes, BINS, points].

    Bins beyond the top level are left out of the mean, since a trace of mass on decades would swamp it.
    """
    quantiles, mean = np.zeros((len(histogram), len(levels))), np.zeros(len(histogram))
    for row in range(len(histogram)):
        shape, total = shape_of_row[row], 0.0
        for b in range(0, BINS, 4):
            total += (histogram[row, b] + histogram[row, b + 1]) + (
                histogram[row, b + 2] + histogram[row, b + 3]
            )
        level, below, summed, each = 0, 0.0, 0.0, 1 / total
        for b in range(BINS if total > 0 else 0):
            mass = histogram[row, b] * each
            summed += mass * shapes[shape, b, _SHAPE_POINTS // 2]
            while level < len(levels) and levels[level] < below + mass:
                place = (levels[level] - below) / mass * (_SHAPE_POINTS - 1)
                point = min(int(place), _SHAPE_POINTS - 2)
                low, high = shapes[shape, b, point], shapes[shape, b, point + 1]
                quantiles[row, level] = low + (place - point) * (high - low)
                level += 1
            below += mass
            if level == len(levels):
                mean[row] = summed / below
                break
    return quantiles, mean
