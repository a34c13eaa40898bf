"""Choosing the device, timing the models on it, and living within its memory."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from streamer.errors import StreamerError
from streamer.forecast.protocol import Forecaster

Timing = tuple[str, str, Callable[[], float]]  # model, phase, and how to read the seconds


def choose_device(wanted: str) -> str:
    # A model that has not loaded torch has no use for a GPU.
    if wanted == "cpu" or (wanted == "auto" and "torch" not in sys.modules):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if wanted == "cuda":
        raise StreamerError(
            "--device cuda was asked for, but PyTorch finds no GPU. Use --device auto or cpu."
        )
    return "cpu"


def is_out_of_memory(error: BaseException) -> bool:
    return "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError)


class Timed:
    """A forecaster whose calls are timed. Timings go to metrics alone and never alter a result."""

    def __init__(self, forecaster: Forecaster, model: str, device: str, timings: deque[Timing]) -> None:
        self._forecaster, self._model, self._timings = forecaster, model, timings
        self._start = _start_cuda_timer if device == "cuda" else _start_timer

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._forecaster, name)
        if name not in ("forecast", "imagine", "learn"):
            return member

        def timed(argument: Any) -> Any:
            stop = self._start()
            result = member(argument)
            self._timings.append((self._model, name, stop()))
            return result

        return timed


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
