"""A head start for the first run: another process fills numba's cache while this one loads torch."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """The helper is only a shortcut. Whatever it has not compiled in time, the caller compiles itself."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as helper:
        try:
            yield
        finally:
            helper.kill()


def _compile() -> None:
    """The loops that need no torch: the engine's, and then the monitor's."""
    from streamer.engine.options import EngineOptions
    from streamer.events.simulate import order_to_cash
    from streamer.forecast.ngram import NGram
    from streamer.independence.monitor import Monitor
    from streamer.independence.options import MonitorOptions
    from streamer.workflows.engines import warm_up

    warm_up([NGram()], EngineOptions(device="cpu"))
    Monitor(MonitorOptions(graph=True)).process(order_to_cash(250))


if __name__ == "__main__":
    _compile()
