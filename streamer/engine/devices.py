"""Choosing the device, timing the models on it, and living within its memory."""

from __future__ import annotations

import ctypes
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamer.errors import StreamerError

log = logging.getLogger(__name__)

Timing = tuple[str, str, Callable[[], float]]  # model, phase, and how to read the seconds


def choose_device(wanted: str, has_fep: bool = True) -> str:
    """Any other network has loaded torch by now. FEP does so only for a GPU, since it takes seconds."""
    if wanted == "cpu" or (wanted == "auto" and not ("torch" in sys.modules or (has_fep and _has_driver()))):
        return "cpu"
    import torch

    if not torch.cuda.is_available():
        if wanted == "cuda":
            raise StreamerError(
                "--device cuda was asked for, but PyTorch finds no GPU. Use --device auto or cpu."
            )
        return "cpu"
    try:
        torch.ones(8, 8, device="cuda").matrix_power(2).sum().item()
    except RuntimeError as error:  # a card older than the wheel's kernels is listed all the same
        problem = f"PyTorch {torch.__version__} cannot run on this GPU: {str(error).splitlines()[0]}"
        if wanted == "cuda":
            raise StreamerError(
                f"{problem}. Use --device cpu, or a build of PyTorch for this card."
            ) from None
        log.warning("Using the CPU. %s", problem)
        return "cpu"
    return "cuda"


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    return "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError)


class ModelTimer:
    """Times the models' calls. Timings go to metrics alone and never alter a result."""

    def __init__(self, device: str) -> None:
        self.timings: deque[Timing] = deque(maxlen=1024)
        self._start = _start_cuda_timer if device == "cuda" else _start_timer

    @contextmanager
    def __call__(self, model: str, phase: str) -> Iterator[None]:
        stop = self._start()
        yield
        self.timings.append((model, phase, stop()))


def _start_timer() -> Callable[[], Callable[[], float]]:
    start = time.perf_counter()

    def stop() -> Callable[[], float]:
        seconds = time.perf_counter() - start
        return lambda: seconds

    return stop


def _start_cuda_timer() -> Callable[[], Callable[[], float]]:
    """The events are read later, so timing adds no synchronisation to a batch."""
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()

    def read() -> float:
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def stop() -> Callable[[], float]:
        end.record()
        return read

    return stop
