"""The one way to host the monitor: in the caller's thread, or in a process of its own."""

from __future__ import annotations

from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streamer.events.batch import Events
from streamer.monitor.options import MonitorOptions
from streamer.monitor.sample import Sample
from streamer.processes import worker_process

if TYPE_CHECKING:
    from streamer.monitor.monitor import Monitor, MonitorStatus

_NICENESS = 10  # about a tenth of a core when forecasts want all of it


class MonitorRunner:
    """Takes the events that the engine accepted, and answers each call in order, with a future.

    With `background` the monitor has a process of its own, which loads while the caller goes on.
    Otherwise each future is done when the call returns. The alerts are the same either way.
    """

    def __init__(self, options: MonitorOptions, background: bool = False, low_priority: bool = False) -> None:
        self._options = options
        self._monitor = None if background else _new_monitor(options)
        self._process: ProcessPoolExecutor | None = None
        if background:
            self._process = worker_process(_NICENESS * low_priority)
            self.status()

    def observe(
        self, accepted: Events, watermark: int | None = None, history: bool | NDArray[np.bool_] = False
    ) -> Future[list[dict[str, Any]]]:
        """The alerts that these events call for. Those marked as `history` only seed the reference."""
        return self.observe_samples([Sample.of(accepted, history=history)], watermark)

    def observe_samples(
        self, samples: list[Sample], watermark: int | None, redraw: bool = True
    ) -> Future[list[dict[str, Any]]]:
        """Without `redraw`, a graph that falls due waits."""
        return self._call("observe", samples, watermark, redraw)

    def status(self) -> Future[MonitorStatus]:
        return self._call("status")

    def snapshot(self) -> Future[bytes]:
        return self._call("snapshot")

    def restore(self, snapshot: bytes | None) -> Future[None]:
        """Go on from a snapshot, or from nothing."""
        return self._call("restore", snapshot)

    def close(self) -> None:
        if self._process:
            self._process.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, *arguments: object) -> Future[Any]:
        if self._process:
            return self._process.submit(_call_in_child, self._options, method, *arguments)
        done: Future[Any] = Future()
        done.set_result(getattr(self._monitor, method)(*arguments))
        return done


def _new_monitor(options: MonitorOptions) -> Monitor:
    from streamer.monitor.monitor import Monitor  # only the process that runs it pays for the import

    return Monitor(options)


_monitor_of_child = cache(_new_monitor)


def _call_in_child(options: MonitorOptions, method: str, *arguments: object) -> object:
    return getattr(_monitor_of_child(options), method)(*arguments)
