"""Attention straight from the cache's pages on a CPU, with no gathering and no padding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.attention import simd
from streamer.attention.layout import Layout
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled


@compiled
def _attend(
    query: Any, keys: Any, values: Any, slots: Any, first: Any, seen: Any, sink: bool, out: Any
) -> None:
    rows, probes, heads, width = query.shape
    weights, scale = np.zeros(len(slots) + LANES, np.float32), np.float32(1 / np.sqrt(width))
    for row in range(rows):
        for probe_head in range(probes * heads):
            own, head = (row * probes * heads + probe_head) * width, probe_head % heads
            for j in range(seen[row]):
                key = (slots[first[row] + j] * heads + head) * width
                products = load(query, own) * load(keys, key)
                for part in range(LANES, width, LANES):
                    products = products + load(query, own + part) * load(keys, key + part)
                weights[j] = simd.total(products) * scale
            top, total, _ = simd.exponentiate(weights, 0, seen[row], 0.0 if sink else -np.inf)
            share = spread(1 / (total + np.exp(-top) if sink else total))
            for part in range(0, width, LANES):
                mixed = spread(0)
                for j in range(seen[row]):
                    mixed = mixed + spread(weights[j]) * load(
                        values, (slots[first[row] + j] * heads + head) * width + part
                    )
                store(out, own + part, mixed * share)


def cpu_attention(query: Tensor, keys: Tensor, values: Tensor, layout: Layout, sink: bool) -> Tensor:
    """As `padded_attention`, for float32 on a CPU and a head width that is a multiple of 16."""
    out = torch.empty(query.shape)
    _attend(
        query.contiguous().numpy(),
        keys.numpy(),
        values.numpy(),
        layout.slots,
        *layout.reach,
        sink,
        out.numpy(),
    )
    return out
