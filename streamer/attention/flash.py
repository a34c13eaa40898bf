"""FlashAttention over the cache and over a long context."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Causal attention over packed runs, with each run's queries at its end. Takes query, keys, values, the
# int32 bounds of each run's queries and keys, and the longest run. Gives the result and the log-sum-exp,
# which is [heads, queries].
Varlen = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]

_KEYS_PER_SPLIT = 2048
_FEW_QUERIES = 1024


class Packed(NamedTuple):
    """A Layout on the device. Zeros may pad each part: they stand for runs with no events."""

    slots: Tensor
    lengths: Tensor
    counts: Tensor
    longest: int


def torch_varlen(
    query: Tensor, keys: Tensor, values: Tensor, query_bounds: Tensor, key_bounds: Tensor, longest: int
) -> tuple[Tensor, Tensor]:
    bounds = query_bounds, key_bounds, longest, longest
    return torch.ops.aten._flash_attention_forward(query, keys, values, *bounds, 0.0, True, False)[:2]


def package_varlen(
    query: Tensor, keys: Tensor, values: Tensor, query_bounds: Tensor, key_bounds: Tensor, longest: int
) -> tuple[Tensor, Tensor]:
    from flash_attn import flash_attn_varlen_func

    bounds = query_bounds, key_bounds, longest, longest
    return flash_attn_varlen_func(query, keys, values, *bounds, causal=True, return_attn_probs=True)[:2]


def flash_attention(
    varlen: Varlen, query: Tensor, keys: Tensor, values: Tensor, packed: Packed, sink: bool
) -> Tensor:
    """As `padded_attention`. The keys are gathered, since FlashAttention's own paging wants pages of 256."""
    _, probes, heads, _ = query.shape
    bounds = _bounds(packed.counts), _bounds(packed.lengths)
    gathered = keys.index_select(0, packed.slots), values.index_select(0, packed.slots)
    grouped = query.transpose(1, 2).flatten(1, 2).contiguous()  # a head's probes share its keys
    result, log_total = varlen(grouped, *gathered, *bounds, packed.longest)
    if sink:
        result = result * log_total.T.sigmoid()[..., None]
    return result.unflatten(1, (heads, probes)).transpose(1, 2)


def _bounds(sizes: Tensor) -> Tensor:
    return functional.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))


def context_attention(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Exact attention of [1, heads, queries, width] over a whole context."""
    few = query.shape[2] <= _FEW_QUERIES and keys.shape[2] >= 4 * _KEYS_PER_SPLIT
    if query.is_cuda and keys.dtype == torch.bfloat16 and few:
        return split_attention(query.to(keys.dtype), keys, values)
    return functional.scaled_dot_product_attention(query.to(keys.dtype), keys, values).to(query.dtype)


def split_attention(
    query: Tensor, keys: Tensor, values: Tensor, keys_per_split: int = _KEYS_PER_SPLIT
) -> Tensor:
    """A few queries would leave most of a GPU idle, so each stretch of keys is attended apart and merged."""
    splits = keys.shape[2] // keys_per_split
    cut = splits * keys_per_split
    stretches = (whole[0, :, :cut].unflatten(1, (splits, -1)).transpose(0, 1) for whole in (keys, values))
    parts = [_with_log_total(query.expand(splits, -1, -1, -1).contiguous(), *stretches)]
    if cut < keys.shape[2]:
        parts.append(_with_log_total(query, keys[:, :, cut:], values[:, :, cut:]))
    results, log_totals = (torch.cat(column) for column in zip(*parts, strict=True))
    return (results * log_totals.softmax(0)[..., None]).sum(0, keepdim=True)


def _with_log_total(query: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    aten = torch.ops.aten
    kernel = (
        aten._scaled_dot_product_flash_attention
        if query.is_cuda
        else aten._scaled_dot_product_flash_attention_for_cpu
    )
    return kernel(query, keys, values)[:2]
