"""Choosing the fastest attention kernel that gives the plain one's answer on this machine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamer.attention import cpu
from streamer.attention.flash import Packed, Varlen, flash_attention, package_varlen, torch_varlen
from streamer.attention.graphs import upload
from streamer.attention.plain import Layout, padded_attention
from streamer.attention.simd import LANES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttentionKernel:
    name: str
    attend: Callable[[Tensor, Tensor, Tensor, Any, bool], Tensor]
    dtype: torch.dtype = torch.float32
    packed: bool = False  # whether it takes a Packed in place of a Layout


PLAIN = AttentionKernel("plain", padded_attention)
PAGED = AttentionKernel(cpu.KERNEL, padded_attention)  # the cache calls the compiled loops itself


def flash_kernel(name: str, varlen: Varlen, dtype: torch.dtype = torch.bfloat16) -> AttentionKernel:
    return AttentionKernel(name, partial(flash_attention, varlen), dtype, packed=True)


@cache
def choose_kernel(device: torch.device, head_width: int = LANES) -> AttentionKernel:
    if device.type == "cpu" and head_width % LANES == 0:
        return PAGED
    candidates = []
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        candidates += [flash_kernel("flash-attn", package_varlen)] if find_spec("flash_attn") else []
        candidates += [flash_kernel("torch-flash", torch_varlen)]
    return first_sound(candidates, device)


def first_sound(candidates: list[AttentionKernel], device: torch.device) -> AttentionKernel:
    for kernel in candidates:
        try:
            _check(kernel, device)
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            log.warning("The %s attention kernel failed its check and is not used: %s", kernel.name, error)
        else:
            return kernel
    return PLAIN


def _check(kernel: AttentionKernel, device: torch.device) -> None:
    """Runs that are new, partly cached and padded, with probes and a sink: all that an engine will ask."""
    random = np.random.default_rng(0)
    lengths, counts = np.array([1, 40, 128, 9, 0]), np.array([1, 3, 128, 1, 0])
    slots, offsets = random.permutation(lengths.sum()), np.append(0, lengths.cumsum())
    shapes = (counts.sum(), 3, 2, 16), (len(slots), 2, 16), (len(slots), 2, 16)
    inputs = [torch.from_numpy(random.standard_normal(shape)).to(device, kernel.dtype) for shape in shapes]
    layout = Layout(slots, offsets, counts, device)
    packed = Packed(upload(slots, device), upload(lengths, device), upload(counts, device), 128)
    tolerance = 1e-4 if kernel.dtype == torch.float32 else 3e-2
    for sink in (False, True):
        query, keys, values = inputs
        result = kernel.attend(query, keys, values, packed if kernel.packed else layout, sink)
        expected = padded_attention(query.float(), keys.float(), values.float(), layout, sink)
        if not torch.allclose(result.float(), expected, tolerance, tolerance):
            raise AssertionError("its result differs from plain attention's")
