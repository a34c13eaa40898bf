"""Attention straight from the cache's pages on a CPU, with no gathering and no padding."""

from typing import Any

import numpy as np

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, spread_item, store
from streamer.compiled import compiled

KERNEL = "paged-cpu"


@compiled
def write(pool: Any, slots: Any, new: Any, rows: Any) -> None:
    """Put the new events into one layer's pool. Each row holds an event's keys, and then its values."""
    width = rows.shape[1] // 2
    for row, event in enumerate(new):
        for at in range(0, width, LANES):
            store(pool, slots[event] * width + at, load(rows, 2 * row * width + at))
            store(pool, (pool.shape[1] + slots[event]) * width + at, load(rows, (2 * row + 1) * width + at))


@compiled
def attend(pool: Any, slots: Any, new: Any, first: Any, sink: bool, rows: Any, query: Any) -> Any:
    """Attend from these rows of the new events. The query and the result are [rows, probes, heads, width]."""
    _, probes, heads, width = query.shape
    out, scale = np.empty(query.shape, np.float32), spread(1 / np.sqrt(width))
    longest = 0
    for row in rows:
        longest = max(longest, new[row] - first[row] + 1)
    weights, shares = np.empty((heads, longest + 2 * LANES), np.float32), np.empty(heads, np.float32)
    values, stride = pool.shape[1] * heads * width, weights.shape[1]
    for place, row in enumerate(rows):
        start, seen = first[row], new[row] - first[row] + 1
        for probe in range(probes):
            asking = (place * probes + probe) * heads * width
            for j in range(seen):
                key = slots[start + j] * heads * width
                for head in range(heads):
                    products = spread(0)
                    for at in range(head * width, (head + 1) * width, LANES):
                        products = products + load(query, asking + at) * load(pool, key + at)
                        simd.prefetch(pool, values + key + at)
                    weights[head, j] = simd.total(products * scale)
            for head in range(heads):
                top, total, _ = simd.exponentiate(weights, head * stride, seen, 0.0 if sink else -np.inf)
                shares[head] = 1 / (total + np.exp(-top) if sink else total)
            for at in range(0, heads * width, LANES):
                mixed, head = spread(0), at // width
                for j in range(seen):
                    value = load(pool, values + slots[start + j] * heads * width + at)
                    mixed = mixed + spread_item(weights, head * stride + j) * value
                store(out, asking + at, mixed * spread(shares[head]))
    return out


@compiled
def swap_notes(pool: Any, slots: Any, new: Any, first: Any, asked: Any, notes: Any) -> Any:
    """Store the new events' notes, and give those of the event before each asked one."""
    before = np.empty((len(asked), pool.shape[1]), np.float32)
    for row, event in enumerate(new):
        for i in range(pool.shape[1]):
            pool[slots[event], i] = notes[row, i]
    for place, row in enumerate(asked):
        for i in range(pool.shape[1]):
            before[place, i] = pool[slots[max(new[row] - 1, first[row])], i]
    return before
