"""A file's column of times. Unlike a stream, a file shows all its values at once, so more can be told."""

from __future__ import annotations

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.errors import StreamerError
from streamer.events.batch import NO_TIME
from streamer.events.files.spellings import respell
from streamer.events.reasons import shown
from streamer.events.times import NUMBER, TimeParser, from_epoch

_YEAR_FIRST = re.compile(r"\d{4}([-/])\d\d\1\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-][\d:]+)?)?", re.ASCII)
_RUN_TOGETHER = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SERIAL_DAYS = (32_874, 51_136)  # 1990 to 2040, as a spreadsheet counts
_SMALLEST_EPOCH = 1e8  # beside real dates, a smaller number is a slip, not a time in 1970


def read_times(column: pl.Series, parser: TimeParser) -> NDArray[np.int64]:
    """The time of each value, and `NO_TIME` where it holds none."""
    if column.dtype in (pl.Datetime, pl.Date):
        return parser.from_moments(column)
    if column.dtype.is_numeric() and not column.dtype.is_decimal() and not parser.format:
        return _from_numbers(column)
    if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null)):
        raise StreamerError(f"holds values of type {column.dtype}, not dates and times")
    text = column.cast(pl.String).str.strip_chars()
    if parser.format:
        times = parser.from_text(text, parser.pattern) if parser.pattern else np.full(len(text), NO_TIME)
        return _completed(times, text, parser)
    times = _from_year_first(text, parser)
    rest = np.flatnonzero((times == NO_TIME) & text.is_not_null().to_numpy())
    if len(rest):
        times[rest] = _from_other_text(text.gather(rest), parser, has_dates=bool((times != NO_TIME).any()))
    return times


def _from_year_first(text: pl.Series, parser: TimeParser) -> NDArray[np.int64]:
    """In bulk, the values that are written like the first, if that starts with its year."""
    first = _YEAR_FIRST.fullmatch(str(text.drop_nulls().first()))
    if not first:
        return np.full(len(text), NO_TIME)
    dash, before_clock, zone = first.groups()
    clock = f"{before_clock}%H:%M:%S%.f{'%#z' if zone else ''}" if before_clock else ""
    return parser.from_text(text, f"%Y{dash}%m{dash}%d{clock}")


def _from_other_text(text: pl.Series, parser: TimeParser, has_dates: bool) -> NDArray[np.int64]:
    is_number = text.str.contains(f"^{NUMBER}$")
    times = np.full(len(text), NO_TIME)
    words = text.filter(~is_number)
    if len(words):
        iso = respell(words)
        spelt = _completed(_from_year_first(iso, parser), iso.fill_null(words), parser)
        times[~is_number.to_numpy()] = spelt
        has_dates = has_dates or bool((spelt != NO_TIME).any())
    digits = text.filter(is_number)
    whole = digits.cast(pl.Int64, strict=False)
    numbers = digits.cast(pl.Float64) if whole.has_nulls() else whole
    if has_dates:
        numbers = numbers.set(numbers < _SMALLEST_EPOCH, None)
    times[is_number.to_numpy()] = _from_numbers(numbers)
    return times


def _completed(times: NDArray[np.int64], text: pl.Series, parser: TimeParser) -> NDArray[np.int64]:
    rest = np.flatnonzero((times == NO_TIME) & text.is_not_null().to_numpy())
    times[rest] = parser.parse(text.gather(rest).to_list())
    return times


def _from_numbers(column: pl.Series) -> NDArray[np.int64]:
    numbers = (
        column.cast(pl.Float64).fill_nan(None)
        if column.dtype.is_float()
        else column.cast(pl.Int64, strict=False)
    )
    _refuse_disguised_dates(numbers.drop_nulls())
    times = from_epoch(numbers.fill_null(0).to_numpy())
    times[numbers.is_null().to_numpy()] = NO_TIME
    return times


def _refuse_disguised_dates(numbers: pl.Series) -> None:
    """Numbers that are dates in another notation would otherwise pass for moments in the 1970s."""
    if numbers.is_empty():
        return
    pattern = _RUN_TOGETHER.get(len(str(numbers[0]))) if numbers.dtype.is_integer() else None
    if numbers.is_between(*_SERIAL_DAYS).all():
        look, fix = "spreadsheet dates", "excel"
    elif pattern and numbers.cast(pl.String).str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d").all():
        look, fix = "dates without separators", pattern
    else:
        return
    raise StreamerError(
        f"has numbers such as {shown(numbers[0])} that look like {look}; "
        f"pass --time-format {fix!r} if they are, or else their unit, such as 'seconds'"
    )
