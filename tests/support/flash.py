"""FlashAttention's documented contract in plain torch, so that a CPU can run everything around the kernel."""

from itertools import pairwise

import torch

from streamer.attention.kernels import flash_kernel


def varlen(query, keys, values, query_bounds, key_bounds, longest):
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    assert key_bounds.diff().max() <= longest
    group = query.shape[1] // keys.shape[1]
    result = torch.full_like(query, torch.nan)  # the kernel leaves rows outside every run unwritten
    log_total = torch.full((query.shape[1], len(query)), torch.nan)
    for asking, seen in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        rows, columns = slice(*asking), slice(*seen)
        k, v = (part[columns].float().repeat_interleave(group, 1) for part in (keys, values))
        scores = torch.einsum("qhd,khd->hqk", query[rows].float(), k) / query.shape[2] ** 0.5
        count, length = scores.shape[1:]
        scores = scores.masked_fill(torch.ones(count, length).triu(length - count + 1).bool(), -torch.inf)
        result[rows] = torch.einsum("hqk,khd->qhd", scores.softmax(2), v).to(query.dtype)
        log_total[:, rows] = scores.logsumexp(2)
    return result, log_total


def stand_in(dtype=torch.bfloat16):
    return flash_kernel("stand-in", varlen, dtype)
