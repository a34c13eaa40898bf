"""A batch of observed transitions, ready to be shelved."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.attention.match import Points
from streamer.forecast.fep.traits import COORDINATES, SETS

KEY_WIDTH = 8  # the part of a key's vector that the encoder gives
TRANSITION = np.dtype(
    [
        ("time", "<f8"),  # of the event that it begins with, in seconds
        ("wait", "<f8"),
        ("next", "<i4"),
        ("serial", "<i8"),  # how many transitions the shelf had been offered before
    ]
)


@dataclass(frozen=True)
class Transitions:
    """Observed transitions, each with its key and with `source`, which says where the key came from."""

    facts: NDArray[np.void]
    points: Points
    vectors: NDArray[np.float32]
    source: NDArray[Any]

    def take(self, rows: NDArray[np.int64]) -> "Transitions":
        return Transitions(
            self.facts.take(rows), self.points.take(rows), self.vectors.take(rows, 0), self.source.take(rows)
        )

    @classmethod
    def concat(cls, parts: list["Transitions"]) -> "Transitions":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((p.facts, *p.points, p.vectors, p.source) for p in parts), strict=True)
        facts, coordinates, sets, vectors, source = map(np.concatenate, columns)
        return cls(facts, Points(coordinates, sets), vectors, source)


def no_keys(count: int) -> NDArray[np.float32]:
    """For transitions that are shelved without being encoded."""
    return np.zeros((count, KEY_WIDTH), np.float32)


_NO_POINTS = Points(np.empty((0, COORDINATES), np.float32), np.empty((0, SETS), np.int64))
NO_TRANSITIONS = Transitions(np.empty(0, TRANSITION), _NO_POINTS, no_keys(0), np.empty(0, object))
