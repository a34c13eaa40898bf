"""Attention straight from the cache's pages on a CPU, with no gathering and no padding."""

from typing import Any

import numpy as np

from streamer.attention import simd
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled

KERNEL = "paged-cpu"


@compiled
def write(pool: Any, slots: Any, new: Any, key: Any, value: Any) -> None:
    """Put the new events' keys and values, [events, heads, width], into one layer's pool."""
    for row, event in enumerate(new):
        for head in range(key.shape[1]):
            for i in range(key.shape[2]):
                pool[0, slots[event], head, i] = key[row, head, i]
                pool[1, slots[event], head, i] = value[row, head, i]


@compiled
def attend(pool: Any, slots: Any, new: Any, first: Any, sink: bool, rows: Any, query: Any) -> Any:
    """Attend from these rows of the new events. The query and the result are [rows, probes, heads, width]."""
    _, probes, heads, width = query.shape
    out, own = np.empty(query.shape, np.float32), np.empty(width, np.float32)
    weights, scale = np.empty(len(slots) + 2 * LANES, np.float32), np.float32(1 / np.sqrt(width))
    values = pool.shape[1] * heads * width
    for place, row in enumerate(rows):
        start, seen = first[row], new[row] - first[row] + 1
        for probe in range(probes):
            for head in range(heads):
                for i in range(width):
                    own[i] = query[place, probe, head, i] * scale
                for j in range(seen):
                    key = (slots[start + j] * heads + head) * width
                    products = load(own, 0) * load(pool, key)
                    for part in range(LANES, width, LANES):
                        products = products + load(own, part) * load(pool, key + part)
                    weights[j] = simd.total(products)
                top, total, _ = simd.exponentiate(weights, 0, seen, 0.0 if sink else -np.inf)
                share = spread(1 / (total + np.exp(-top) if sink else total))
                for part in range(0, width, LANES):
                    mixed = spread(0)
                    for j in range(seen):
                        value = values + (slots[start + j] * heads + head) * width + part
                        mixed = mixed + spread(weights[j]) * load(pool, value)
                    store(out, ((place * probes + probe) * heads + head) * width + part, mixed * share)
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
