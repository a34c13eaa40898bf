"""Vectors of 16 floats for compiled loops. LLVM maps them to whatever registers the processor has.

Left to itself it keeps sums in memory, and calls the C library's `exp` lane by lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from streamer.compiled import compiled, inlined

intrinsic: Any = extending.intrinsic  # its own annotation takes the typing context for an argument

LANES = 16
_LINE = 64  # bytes in a cache line, and in a vector
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_FAST = ("fast",)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Beginning at a cache line. A vector that straddles two lines costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size].view(dtype).reshape(shape)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[:] = array
    return copy


@compiled
def empty_rows(count: int, width: int) -> Any:
    """Floats that begin at a cache line, for compiled loops."""
    memory = np.empty(count * width + LANES, np.float32)
    start = -np.int64(memory.ctypes.data) % _LINE // 4
    return memory[start : start + count * width].reshape(count, width)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if signature.args[0].layout != "C":
        raise TypeError("lanes need a contiguous array")
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(
        builder.gep(array.data, [arguments[1]]), ir.VectorType(element, LANES).as_pointer()
    )


def _spread(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _INTEGERS(None))


@intrinsic
def load(_typing: Any, array: Any, _at: Any) -> Any:
    """The floats from flat index `at` of a contiguous array. Nothing checks that all 16 exist."""
    return _lanes(array, types.int64), lambda *site: site[1].load(_address(*site), align=4)


@intrinsic
def store(_typing: Any, array: Any, _at: Any, _value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.int64, _lanes), generate


@intrinsic
def prefetch(_typing: Any, array: Any, _at: Any) -> Any:
    """Begin to fetch the item at flat index `at`, so that scattered reads overlap. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        item = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        size = context.get_abi_sizeof(data.type.pointee)
        for_reading, keep_close, as_data = map(ir.IntType(32), (0, 3, 1))
        for offset in (*range(0, size, _LINE), size - 1) if size > 8 else (0,):
            address = builder.gep(item, [ir.IntType(64)(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, keep_close, as_data)

    return types.void(array, types.int64), generate


@intrinsic
def spread(_typing: Any, _number: Any) -> Any:
    return _lanes(types.float32), lambda _context, builder, _signature, number: _spread(builder, number[0])


@intrinsic
def spread_item(_typing: Any, array: Any, _at: Any) -> Any:
    """Spread the float at flat index `at` of a contiguous array. Nothing checks that it exists."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return _spread(builder, builder.load(builder.gep(data, [arguments[1]])))

    return _lanes(array, types.int64), generate


@intrinsic
def differing_bits(_typing: Any, array: Any, _at: Any, _bits: Any) -> Any:
    """How many bits of each of 16 int64 values differ from `bits`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.load(_address(context, builder, signature, arguments), align=8)
        differing = builder.xor(words, _spread(builder, arguments[2]))
        counts = _call(builder, f"llvm.ctpop.v{LANES}i64", words.type, differing)
        return builder.sitofp(builder.trunc(counts, _INTEGERS), _FLOATS)

    return _lanes(array, types.int64, types.int64), generate


def _unary(build: Callable[[Any, Any], Any], returns: Any = _lanes) -> Any:
    return intrinsic(lambda _typing, a: (returns(a), lambda _c, builder, _s, pair: build(builder, *pair)))


def _binary(build: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(
        lambda _typing, a, b: (_lanes(a, b), lambda _c, builder, _s, pair: build(builder, *pair))
    )


def _operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FAST))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


def _choose(comparison: str) -> Any:
    return _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for half in (8, 4, 2, 1):
        partner = builder.shuffle_vector(vector, vector, _INTEGERS([lane ^ half for lane in range(LANES)]))
        vector = combine(vector, partner)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS(127))
    return builder.bitcast(builder.shl(biased, _INTEGERS(23)), _FLOATS)


def _nearest_exponent(builder: Any, number: Any) -> Any:
    above_root_half = builder.sub(builder.bitcast(number, _INTEGERS), _INTEGERS(0x3F3504F3))
    return builder.sitofp(builder.ashr(above_root_half, _INTEGERS(23)), _FLOATS)


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")
larger, smaller = _choose(">"), _choose("<")
magnitude = _unary(lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, a))
total = _unary(lambda builder, a: _fold(builder, a, builder.fadd), types.float32)
largest = _unary(
    lambda builder, a: _fold(builder, a, lambda x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)),
    types.float32,
)
_nearest_whole = _unary(lambda builder, a: _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, a))
_two_to_the = _unary(_power_of_two)
_exponent_of = _unary(_nearest_exponent)


@inlined
def _exp(x: Any) -> Any:
    """For x up to 80, good to 4 parts in a million. It stops at 2**-60, so that even squares stay normal."""
    power = larger(x * spread(np.log2(np.e)), spread(-60))
    whole = _nearest_whole(power)
    part = power - whole
    series = (spread(1.3333558e-3) * part + spread(9.6181291e-3)) * part + spread(5.5504109e-2)
    series = (series * part + spread(2.4022651e-1)) * part + spread(6.9314718e-1)
    return (series * part + spread(1)) * _two_to_the(whole)


@inlined
def log(x: Any) -> Any:
    """For normal numbers above 0, good to float32's own rounding."""
    exponent = _exponent_of(x)
    near_one = x * _two_to_the(spread(0) - exponent)
    ratio = (near_one - spread(1)) / (near_one + spread(1))
    square = ratio * ratio
    series = ((spread(2 / 7) * square + spread(2 / 5)) * square + spread(2 / 3)) * square + spread(2)
    return series * ratio + exponent * spread(np.log(2))


@inlined
def sine(turns: Any) -> Any:
    """Of an angle in whole turns, good to float32's own rounding."""
    part = turns - _nearest_whole(turns)
    part = larger(smaller(part, spread(0.5) - part), spread(-0.5) - part)
    angle = part * spread(2 * np.pi)
    square = angle * angle
    series = (spread(-1 / 39_916_800) * square + spread(1 / 362_880)) * square + spread(-1 / 5040)
    return ((((series * square + spread(1 / 120)) * square) + spread(-1 / 6)) * square + spread(1)) * angle


@inlined
def sigmoid(x: Any) -> Any:
    return spread(1) / (spread(1) + _exp(smaller(spread(0) - x, spread(40))))


@inlined
def exponentiate(scores: Any, at: int, count: int, floor: float) -> tuple[float, float, float]:
    """Turn `count` scores into exp(score - top), where top is their largest or `floor`.

    Gives top, the sum and the sum of squares. The 16 floats after the scores are overwritten.
    """
    store(scores, at + count, spread(-1e30))
    tops, sums, squares = spread(floor), spread(0), spread(0)
    for place in range(at, at + count, LANES):
        tops = larger(tops, load(scores, place))
    top = largest(tops)
    for place in range(at, at + count, LANES):
        weights = _exp(load(scores, place) - spread(top))
        store(scores, place, weights)
        sums, squares = sums + weights, squares + weights * weights
    return top, total(sums), total(squares)
