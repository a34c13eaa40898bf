"""Ctrl-C. Raised where a compiled loop calls back into Python, it is lost or becomes a SystemError."""

import signal
from types import FrameType

_AGAIN_AFTER = 0.002  # seconds


def interrupt_outside_compiled_calls() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(_number: int, frame: FrameType | None) -> None:
    callers = []
    while frame:
        if frame.f_globals.get("__name__", "").startswith("numba."):
            callers.append(frame.f_code.co_name)
        frame = frame.f_back
    if not callers or "compile" in callers:  # compiling takes long, and can be stopped
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, _AGAIN_AFTER)
