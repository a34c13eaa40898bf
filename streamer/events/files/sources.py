"""Opens a file by what it holds, whatever its name."""

from __future__ import annotations

import gzip
import io
import logging
import re
import zlib
from pathlib import Path
from typing import IO, Any

import polars as pl

from streamer.errors import StreamerError
from streamer.events.files.delimited import read_delimited
from streamer.events.files.frames import pandas_table, polars_table
from streamer.events.files.json_lines import read_json_lines
from streamer.events.files.table import Table
from streamer.events.files.xes import read_xes
from streamer.events.options import InputOptions

logger = logging.getLogger(__name__)

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_XML = re.compile(rb"[\xef\xbb\xbf\xfe\xff\0\s]*<\0*[?!l\w]")
_JSON = re.compile(r"\s*(?:\{|\[\s*[{\]])")
_FORMATS = "CSV, TSV, JSON Lines, Parquet, xlsx or XES"


def frame_table(frame: Any) -> Table:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return polars_table(frame)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return pandas_table(frame)
    raise StreamerError(f"a log is a path, or a polars or pandas frame, not a {type(frame).__name__}")


def file_table(path: Path, options: InputOptions) -> Table:
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(_GZIP):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    return _read(io.BufferedReader(unpacked), path, options)
            if file.peek(4).startswith(_PARQUET) and path.is_file():
                return polars_table(pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False))
            return _read(file, path, options)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StreamerError(f"the gzip file is damaged or cut short ({error}); copy it again") from None
    except OSError as error:
        raise StreamerError(f"{error.strerror or error}; give the path of a {_FORMATS} file") from None


def _read(stream: io.BufferedReader[Any], path: Path, options: InputOptions) -> Table:
    if _XML.match(stream.peek(64)):
        return read_xes(stream, options)
    data = _contents(stream, options)
    if data.startswith(_PARQUET):
        return polars_table(pl.scan_parquet(data))
    if data.startswith(_ZIP):
        from streamer.events.files.workbook import read_workbook

        return read_workbook(data, options)
    if data.startswith(_OLD_EXCEL):
        raise StreamerError("it is an old or encrypted workbook; save it as .xlsx, without a password")
    if not data or data.isspace():
        raise StreamerError("the file is empty")
    text = _text(data, path, options)
    if "\0" in text[:256].partition("\n")[0]:
        raise StreamerError(f"it is not {_FORMATS}; if it is text, name its encoding with --encoding")
    is_json = _JSON.match(text) or {".jsonl", ".ndjson", ".json"} & {
        suffix.lower() for suffix in path.suffixes
    }
    return (read_json_lines if is_json else read_delimited)(text, options)


def _contents(stream: IO[bytes], options: InputOptions) -> bytes:
    data = io.BytesIO()
    while chunk := stream.read(1 << 24):
        data.write(chunk)
        options.check_file_size(data.tell())
    return data.getvalue()


def _text(data: bytes, path: Path, options: InputOptions) -> str:
    from bs4.dammit import UnicodeDammit

    asked = [options.encoding] if options.encoding else []
    decoded = UnicodeDammit(data, known_definite_encodings=asked, user_encodings=["utf-8", "cp1252"])
    encoding = decoded.original_encoding or "utf-8"
    if encoding != (options.encoding or "").lower() and not encoding.startswith("utf"):
        logger.warning("%s was read as %s; if its names look wrong, pass --encoding", path, encoding)
    text = decoded.unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
