"""Attention straight from the cache's pages on a CPU, with no gathering and no padding."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.attention.layout import Layout
from streamer.attention.simd import exp, larger
from streamer.compiled import vectorised


@cache
def _kernel(heads: int, width: int) -> Callable[..., None]:
    """One kernel per shape: with constant bounds, the inner loops become a few vector instructions."""
    scale = np.float32(width**-0.5)

    @vectorised
    def attend(
        query: Any, keys: Any, values: Any, slots: Any, first: Any, seen: Any, sink: bool, out: Any
    ) -> None:
        weights = np.empty((heads, seen.max() + 16), np.float32)
        for row in range(len(query)):
            own = slots[first[row] : first[row] + seen[row]]
            for probe in range(query.shape[1]):
                q, result = query[row, probe], out[row, probe]
                for j in range(len(own)):
                    key = keys[own[j]]
                    for head in range(heads):
                        score = np.float32(0)
                        for d in range(width):
                            score += q[head * width + d] * key[head * width + d]
                        weights[head, j] = score * scale
                for head in range(heads):
                    scores = weights[head]
                    top = np.float32(0) if sink else scores[0]
                    for j in range(len(own)):
                        top = larger(top, scores[j])
                    total = exp(-top) if sink else np.float32(0)
                    for j in range(len(own)):
                        scores[j] = exp(scores[j] - top)
                        total += scores[j]
                    mixed = result[head * width : (head + 1) * width]
                    mixed[:] = 0
                    for j in range(len(own)):
                        value, weight = values[own[j]], scores[j] / total
                        for d in range(width):
                            mixed[d] += weight * value[head * width + d]

    return attend


def cpu_attention(query: Tensor, keys: Tensor, values: Tensor, layout: Layout, sink: bool) -> Tensor:
    """As `padded_attention`, for float32 on a CPU."""
    out = torch.empty(query.shape)
    _kernel(*query.shape[2:])(
        query.contiguous().flatten(2).numpy(),
        keys.flatten(1).numpy(),
        values.flatten(1).numpy(),
        layout.slots,
        *layout.reach,
        sink,
        out.flatten(2).numpy(),
    )
    return out
