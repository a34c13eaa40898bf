"""JSON Lines, or one JSON array. Each record is opened exactly as it would be on a topic."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamer.errors import StreamerError
from streamer.events.extract import Extractor, is_record_field
from streamer.events.files.frames import text_column
from streamer.events.files.table import KIND, NUMBER, PROBLEM, SKIPPED, Table
from streamer.events.names import ROLES
from streamer.events.options import InputOptions
from streamer.events.payloads import PayloadParser, collector_paused
from streamer.events.raw import RawRecords
from streamer.events.reasons import Verdicts

_CHUNK = 4096  # records whose parsed objects are alive at once


def read_json_lines(text: str, options: InputOptions) -> Table:
    is_array = text[:4096].lstrip().startswith("[")
    lines = _items(text) if is_array else text.encode().split(b"\n")
    numbers = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, lines)), np.int64, len(lines))) + 1
    values = list(filter(bytes.strip, lines))
    if not values:
        raise StreamerError("it holds no events")
    # A file has no keys or headers, so fields that name them are looked for under their usual names.
    unnamed = {role.option: None for role in ROLES if is_record_field(getattr(options, role.option) or "")}
    options = options.model_copy(update=unnamed)
    payloads = PayloadParser(options)
    extractor = Extractor(options, payloads)
    chunks = (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
    with collector_paused():
        frame = pl.concat(_columns(chunk, payloads, extractor) for chunk in chunks)
    frame = frame.with_columns(pl.Series(NUMBER, numbers))
    applied: dict[str, object] = {role.option: role.own for role in ROLES}
    applied |= {
        "where": (),
        "event_id_field": "event_id",
        "deadline_field": options.deadline_field and "deadline",
    }
    names = [name for name in frame.columns if name.isprintable()]
    return Table(names, lambda _: frame, unit="record" if is_array else "line", applied=applied)


def _items(text: str) -> list[bytes]:
    try:
        return list(map(bytes, msgspec.json.decode(text, type=list[msgspec.Raw])))
    except (msgspec.MsgspecError, RecursionError) as error:
        raise StreamerError(f"it is not a JSON array ({error}); write one JSON object a line") from None


def _columns(values: list[bytes], payloads: PayloadParser, extractor: Extractor) -> pl.DataFrame:
    verdicts = Verdicts()
    found = extractor.extract(payloads.values(RawRecords.of(values), verdicts), None, verdicts)._asdict()
    kinds = pl.Series(KIND, found.pop("kind"), pl.UInt8)
    problems: list[Any] = [None] * len(values)
    skipped = np.zeros(len(values), bool)
    for row, verdict in verdicts.by_row.items():
        problems[row], skipped[row] = verdict and verdict[1], verdict is None
    columns = [text_column(name, column) for name, column in found.items()]
    return pl.DataFrame(
        [*columns, kinds, pl.Series(PROBLEM, problems, pl.String), pl.Series(SKIPPED, skipped)]
    )
