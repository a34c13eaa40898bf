"""Writing records and tables to a file that appears only when it is whole."""

from __future__ import annotations

import logging
import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from streamer.errors import StreamerError

log = logging.getLogger(__name__)

TABLES = ".csv", ".parquet"
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001
_ISO = "%Y-%m-%dT%H:%M:%S%.fZ"


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    """As CSV or Parquet by the name's ending, and otherwise as JSON Lines."""
    with opened(path) as file:
        write_frames([frame], file, path.suffix.lower())


def write_frames(frames: Iterable[pl.DataFrame], file: BinaryIO, suffix: str) -> None:
    if suffix == ".parquet":
        pl.concat(list(frames), rechunk=False).write_parquet(file)
        return
    for number, frame in enumerate(frames):
        if suffix == ".csv":
            _for_spreadsheets(frame).write_csv(file, include_header=number == 0, datetime_format=_ISO)
        else:
            frame.with_columns(pl.col(pl.Datetime("us", "UTC")).dt.to_string(_ISO)).write_ndjson(file)


@contextmanager
def opened(path: Path, stop: threading.Event | None = None) -> Iterator[BinaryIO]:
    """`-` is standard output. Pipes and devices are written as they are."""
    try:
        if str(path) in ("-", "/dev/stdout"):
            yield sys.stdout.buffer
        else:
            is_device = path.exists() and not path.is_file()
            with path.open("wb") if is_device else _whole_file(path.resolve(), stop) as file:
                yield file
    except OSError as error:
        about_another_file = error.filename and not str(error.filename).endswith(".partial")
        if about_another_file or isinstance(error, BrokenPipeError):
            raise
        raise StreamerError(f"cannot write {path}: {error.strerror or error}.") from None


def is_partial_file(file: BinaryIO) -> bool:
    """Whether `opened` made this file, so that another process can open it by its name."""
    return str(getattr(file, "name", "")).endswith(".partial")


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    names = pl.Series(frame.columns).str.replace(_FORMULA, "'$1")
    guarded = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    guarded.columns = names.to_list()
    return guarded


@contextmanager
def _whole_file(target: Path, stop: threading.Event | None) -> Iterator[BinaryIO]:
    partial = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode | stat.S_IWUSR)  # another process may append to it
            yield file
            if target.exists():
                partial.chmod(target.stat().st_mode)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if stop and stop.is_set():
        log.warning("Stopped early. The records so far are in %s.", partial)
    else:
        partial.replace(target)
