"""Turns the bytes of keys and values into Python objects, within the limits on size and nesting."""

from __future__ import annotations

import gc
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import msgspec

from streamer.events.envelopes import cloud_attributes, unwrapped
from streamer.events.options import InputOptions
from streamer.events.raw import RawRecords
from streamer.events.reasons import Reason, Unusable, Verdicts, shown

# Fractions stay text, so that an id such as 1.10 is kept as written and a time loses no digit.
_parse_json = msgspec.json.Decoder(float_hook=str).decode
_NOT_JSON = (msgspec.MsgspecError, ValueError, RecursionError)
_AVRO_MAGIC, _BOM = b"\0", b"\xef\xbb\xbf"
_ESCAPE = re.compile(rb"\\.")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_CONNECT_STRUCT = re.compile(r"Struct\{\w+=([^,]*)\}")
_CONNECT_START = b'{"schema":'


class _Connect(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: Any


_parse_connect = msgspec.json.Decoder(_Connect, float_hook=str).decode


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsed records hold no cycles and die with their batch, yet would set off full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class PayloadParser:
    def __init__(self, options: InputOptions) -> None:
        self._options = options
        self._avro = None
        if options.schema_registry:
            from streamer.events.avro import AvroReader

            self._avro = AvroReader(options.schema_registry.get_secret_value(), options.max_depth)

    def values(self, records: RawRecords, verdicts: Verdicts) -> list[Any]:
        """Each record's object. Tombstones are skipped, and what cannot be parsed is rejected."""
        values = self._within_size(records.value, verdicts)
        cloud = self._cloud_attributes(records)
        objects: list[Any] = []
        joined = b"".join(values)
        has_schemas = self._options.envelope == "auto" and _CONNECT_START in joined
        parsed = map(_parse_without_schema if has_schemas else _parse_json, values)
        while len(objects) < len(values):
            try:
                objects.extend(parsed)  # keeps what came before a failure, and resumes after it
            except _NOT_JSON:
                row = len(objects)
                objects.append(self._second_try(row, records.value[row], row in cloud, verdicts))
        self._check_depth(values, joined, objects, verdicts)
        for row, attributes in cloud.items():
            objects[row] = {**attributes, "data": objects[row]}
        return objects

    def key(self, key: bytes | None) -> Any:
        """What a key stands for: its text, or the value of its only field, or all of its fields."""
        if key is None or len(key) > self._options.max_record_bytes:
            return None
        try:
            if key.startswith(_AVRO_MAGIC):
                is_integer = len(key) in (4, 8) and not self._avro  # from Java's integer serializers
                return int.from_bytes(key) if is_integer else _only_field(self._parse(key))
            if key.startswith((b"{", b'"')):
                return _only_field(unwrapped(self._parse(key)))
        except Unusable:
            pass
        try:
            text = key.decode()
        except UnicodeError:
            return None
        struct = _CONNECT_STRUCT.fullmatch(text)
        return struct[1] if struct else text

    def _within_size(self, values: Sequence[bytes | None], verdicts: Verdicts) -> list[bytes]:
        """The values, with those that are absent or too large emptied."""
        limit = self._options.max_record_bytes
        kept = [value or b"" for value in values]
        if max(map(len, kept), default=0) > limit:
            for row, value in enumerate(kept):
                if len(value) > limit:
                    message = f"the record has {len(value)} bytes; --max-record-bytes allows {limit}"
                    verdicts.reject(row, Reason.TOO_LARGE, message)
                    kept[row] = b""
        return kept

    def _cloud_attributes(self, records: RawRecords) -> dict[int, dict[str, Any]]:
        if self._options.envelope == "none" or not any(records.headers):
            return {}
        return {row: found for row, found in enumerate(map(cloud_attributes, records.headers)) if found}

    def _second_try(self, row: int, value: bytes | None, is_cloud_event: bool, verdicts: Verdicts) -> Any:
        if row in verdicts.by_row:
            return None
        if value is None:
            if not is_cloud_event:
                verdicts.skip(row)
            return None
        try:
            return self._parse(value)
        except Unusable as problem:
            # A CloudEvent's data may be of any type, and its headers can describe the event alone.
            if not is_cloud_event or value.lstrip().startswith(b"{"):
                verdicts.reject(row, problem.reason, str(problem))
            return None

    def _parse(self, value: bytes) -> Any:
        if value.startswith(_AVRO_MAGIC) and len(value) > 5:
            if self._avro is None:
                raise Unusable(Reason.UNKNOWN_SCHEMA, "the record looks like Avro; pass --schema-registry")
            return self._avro.read(value)
        try:
            if b"NaN" in value or b"Infinity" in value:  # not JSON, but Python writes them
                return json.loads(value.decode("utf-8-sig"), parse_float=str, parse_constant=lambda _: None)
            return _parse_json(value.removeprefix(_BOM))
        except RecursionError:
            raise Unusable(Reason.TOO_DEEP, self._too_deep()) from None
        except _NOT_JSON as error:
            cause = str(error).removeprefix("JSON is malformed: ")
            raise Unusable(Reason.MALFORMED, f"{shown(value[:200])} is not JSON: {cause}") from None

    def _check_depth(
        self, values: list[bytes], joined: bytes, objects: list[Any], verdicts: Verdicts
    ) -> None:
        limit = self._options.max_depth
        # Flat records have one bracket each, and no record is deeper than the brackets left over.
        if joined.count(b"{") + joined.count(b"[") - list(map(type, objects)).count(dict) < limit:
            return
        unescaped = [_ESCAPE.sub(b"", value) for value in values] if b"\\" in joined else values
        outlines = [value.translate(None, _NOT_STRUCTURE) for value in unescaped]
        if too_deep := {outline for outline in set(outlines) if _depth(outline) > limit}:
            for row, outline in enumerate(outlines):
                if (
                    outline in too_deep
                    and objects[row] is not None
                    and not values[row].startswith(_AVRO_MAGIC)
                ):
                    verdicts.reject(row, Reason.TOO_DEEP, self._too_deep())
                    objects[row] = None

    def _too_deep(self) -> str:
        return f"the record is nested deeper than the {self._options.max_depth} levels of --max-depth"


def _parse_without_schema(value: bytes) -> Any:
    """Kafka Connect's schema is most of each record, and is not worth building."""
    if not value.startswith(_CONNECT_START):
        return _parse_json(value)
    return {"schema": None, "payload": _parse_connect(value).payload}


def _only_field(key: Any) -> Any:
    return next(iter(key.values())) if isinstance(key, dict) and len(key) == 1 else key


def _depth(outline: bytes) -> int:
    """The nesting of a JSON text of which only the brackets and unescaped quotes are left."""
    outside_strings = b"".join(outline.split(b'"')[::2])
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in outside_strings), default=0)
