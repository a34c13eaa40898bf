"""A network's plain layers as compiled loops. At FEP's sizes, a call into torch costs more than its work."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled, inlined


def packed(weight: NDArray[Any], bias: NDArray[Any] | float = 0.0) -> NDArray[np.float32]:
    """A layer's [outputs, inputs] as `dense` takes it: a row per input, then the bias, in whole vectors."""
    outputs, inputs = weight.shape
    layer = simd.aligned_zeros((inputs + 1, -(-outputs // LANES) * LANES))
    layer[:inputs, :outputs], layer[inputs, :outputs] = weight.T, bias
    return layer


@compiled
def dense(rows: Any, layer: Any) -> Any:
    """Columns of `rows` beyond the layer's inputs are not read."""
    count, inputs, width = len(rows), len(layer) - 1, layer.shape[1]
    out = simd.empty_rows(count, width)
    # Four rows by two vectors: eight sums in flight keep the multipliers busy. Edges repeat their last.
    for left in range(0, width, 2 * LANES):
        right = min(left + LANES, width - LANES)
        for row in range(0, count, 4):
            tile = row, min(row + 1, count - 1), min(row + 2, count - 1), min(row + 3, count - 1)
            a, b = load(layer, inputs * width + left), load(layer, inputs * width + right)
            lefts, rights = (a, a, a, a), (b, b, b, b)
            for i in range(inputs):
                lefts = _multiply_add(lefts, rows, tile, i, load(layer, i * width + left))
                rights = _multiply_add(rights, rows, tile, i, load(layer, i * width + right))
            for k in range(4):
                store(out, tile[k] * width + left, lefts[k])
                store(out, tile[k] * width + right, rights[k])
    return out


@inlined
def _multiply_add(sums: Any, rows: Any, tile: Any, column: int, weights: Any) -> Any:
    return (
        sums[0] + spread(rows[np.uint64(tile[0]), column]) * weights,
        sums[1] + spread(rows[np.uint64(tile[1]), column]) * weights,
        sums[2] + spread(rows[np.uint64(tile[2]), column]) * weights,
        sums[3] + spread(rows[np.uint64(tile[3]), column]) * weights,
    )


@compiled
def layer_norm(rows: Any, scale_and_shift: Any) -> Any:
    out, width = np.empty_like(rows), rows.shape[1]
    for start in range(0, rows.size, width):
        sums = squares = spread(0)
        for at in range(start, start + width, LANES):
            sums = sums + load(rows, at)
        mean = spread(simd.total(sums) / width)
        for at in range(start, start + width, LANES):
            squares = squares + (load(rows, at) - mean) * (load(rows, at) - mean)
        factor = spread(1 / np.sqrt(simd.total(squares) / width + 1e-5))
        for i in range(0, width, LANES):
            scale, shift = load(scale_and_shift, i), load(scale_and_shift, width + i)
            store(out, start + i, (load(rows, start + i) - mean) * factor * scale + shift)
    return out


@inlined
def add_row(rows: Any, row: int, others: Any, other: int) -> None:
    width = rows.shape[1]
    for i in range(0, width, LANES):
        store(rows, row * width + i, load(rows, row * width + i) + load(others, other * others.shape[1] + i))


@inlined
def add(rows: Any, others: Any) -> None:
    for at in range(0, rows.size, LANES):
        store(rows, at, load(rows, at) + load(others, at))


@inlined
def relu(rows: Any) -> None:
    for at in range(0, rows.size, LANES):
        store(rows, at, simd.larger(load(rows, at), spread(0)))


@inlined
def silu(rows: Any) -> None:
    for at in range(0, rows.size, LANES):
        store(rows, at, load(rows, at) * simd.sigmoid(load(rows, at)))


@inlined
def softmax(values: Any, at: int, count: int, out: Any) -> None:
    """Of `count` values from flat index `at` on, into `out`, which has 32 floats to spare."""
    for i in range(0, count, LANES):
        store(out, i, load(values, at + i))
    total = simd.exponentiate(out, 0, count, -np.inf)[1]
    for i in range(0, count, LANES):
        store(out, i, load(out, i) / spread(total))
