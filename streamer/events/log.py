"""Event logs from files and frames."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import polars as pl

from streamer.events.batch import Events
from streamer.events.options import InputOptions
from streamer.events.times import TimeParser


def read_events(source: Any, options: InputOptions | None = None) -> Events:
    if not isinstance(source, pl.DataFrame):
        is_parquet = Path(source).suffix == ".parquet"
        source = pl.read_parquet(source) if is_parquet else pl.read_csv(source, infer_schema=False)
    times = source["timestamp" if "timestamp" in source.columns else "time"]
    parser = TimeParser(options or InputOptions())
    time = parser.from_moments(times) if times.dtype.is_temporal() else parser.parse(times.to_list())
    kind = source["end"].cast(pl.String).eq_missing("true").to_numpy() if "end" in source.columns else 0
    names = (source[name].cast(pl.String).to_numpy() for name in ("case_id", "activity"))
    return Events.of(*names, time, kind=kind)[time.argsort(kind="stable")]


def read_log(source: Any, **options: Any) -> pl.DataFrame:
    events = read_events(source, InputOptions.of(**options))
    return pl.DataFrame(
        {
            "case_id": events.case_id.tolist(),
            "activity": events.activity.tolist(),
            "timestamp": pl.Series(events.time).cast(pl.Datetime("us", "UTC")),
        }
    )
