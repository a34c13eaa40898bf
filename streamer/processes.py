"""A second process for work that would otherwise take turns with the engine at Python's global lock."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from threading import Thread


def worker_process(niceness: int = 0) -> ProcessPoolExecutor:
    """It starts with the first call, and takes calls in order."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_child, (niceness,))


def _start_child(niceness: int) -> None:
    """Signals are the parent's to act on, and this process ends with it."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.nice(niceness)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()
