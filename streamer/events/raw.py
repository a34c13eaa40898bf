"""A batch of records as Kafka holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

Headers = Sequence[tuple[str, bytes | None]] | None
Integers = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True, slots=True)
class RawRecords:
    """Parallel columns, one entry a record. `timestamp` is in milliseconds, and negative for none."""

    key: Sequence[bytes | None]
    value: Sequence[bytes | None]
    headers: Sequence[Headers]
    timestamp: Integers
    partition: Integers
    offset: Integers

    @classmethod
    def of(
        cls,
        value: Sequence[bytes | None],
        *,
        key: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers] | None = None,
        timestamp: Integers | None = None,
    ) -> RawRecords:
        """Records of partition 0, with offsets from 0."""
        size = len(value)
        return cls(
            key or [None] * size,
            value,
            headers or [None] * size,
            [-1] * size if timestamp is None else timestamp,
            np.zeros(size, np.int32),
            np.arange(size),
        )

    @classmethod
    def concat(cls, parts: Sequence[RawRecords]) -> RawRecords:
        if len(parts) == 1:
            return parts[0]
        lists = (
            list(chain(*(getattr(part, name) for part in parts))) for name in ("key", "value", "headers")
        )
        numbers = ([getattr(part, name) for part in parts] for name in ("timestamp", "partition", "offset"))
        return cls(*lists, *map(np.concatenate, numbers))

    def __len__(self) -> int:
        return len(self.value)
