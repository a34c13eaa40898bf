"""How loops that will not vectorise are compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def vectorised(function: Function) -> Function:
    """As `compiled`, but sums may be reordered, which SIMD needs. Inputs must be finite."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)(function))
