"""Keeping glibc's heap small. Other C libraries are left as they are."""

import ctypes
import platform

_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Call it before threads start. Each would get a heap of its own, and keep its peak for ever."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Freed blocks that lie below one in use are kept otherwise."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
