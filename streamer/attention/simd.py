"""Arithmetic for compiled loops that LLVM turns into vector instructions."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

LOG2_E = np.float32(1.4426950408889634)


@intrinsic
def popcount(_context: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def larger(_context: Any, a: Any, b: Any) -> Any:
    """`max` of two finite floats, in the form that vectorises as a reduction."""

    def generate(_context: Any, builder: Any, _signature: Any, pair: Any) -> Any:
        fast = ("fast",)
        return builder.select(builder.fcmp_ordered(">", *pair, flags=fast), *pair, flags=fast)

    return a(a, b), generate


@numba.njit(inline="always", fastmath=True)
def exp(x: np.float32) -> np.float32:
    """e to the power `x`, for x <= 0, good to 4 parts in a million. The C library's is called lane by lane."""
    power = larger(x * LOG2_E, np.float32(-100))
    whole = np.rint(power)
    part = power - whole
    series = np.float32(1.3333558e-3) * part + np.float32(9.6181291e-3)
    series = series * part + np.float32(5.5504109e-2)
    series = series * part + np.float32(2.4022651e-1)
    series = series * part + np.float32(6.9314718e-1)
    return (series * part + np.float32(1)) * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
