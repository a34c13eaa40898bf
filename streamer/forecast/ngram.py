"""The baseline: what followed the case's last few activities, backing off to fewer when those are rare."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.errors import StreamerError
from streamer.events.batch import Events
from streamer.forecast.folder import Folder
from streamer.forecast.protocol import LEVELS, CacheUse, Prediction, Runtime
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary

KIND = "ngram"
COUNTS = "counts.safetensors"
SNAPSHOT_FORMAT = 1

ORDERS = 5  # contexts of 0 to 4 activities
SLOTS, WAYS = 1 << 14, 8  # a new context replaces the stalest of WAYS neighbours
SUCCESSORS = 16  # kept per context
SAMPLE = 127  # waits kept per context, sorted
ENOUGH_WAITS = 24  # with fewer, a shorter context gives the wait
ACTIVITY_MEMORY, WAIT_MEMORY = 200.0, 4000.0  # observations of a context after which old ones have faded
BACK_OFF = 2.0  # observations that a context hands to the shorter one, per distinct successor
MIX = np.uint64(0x9E3779B97F4A7C15)

CONTEXT = np.dtype(
    [
        ("key", np.uint64),  # a hash of the activities' names; 0 for a free slot
        ("seen", np.int64),
        ("last_used", np.int64),
        ("mean_wait", np.float64),
        ("successor", np.int32, SUCCESSORS),
        ("weight", np.float32, SUCCESSORS),
        ("waits", np.float32, SAMPLE),
    ],
    align=True,
)


class NGram:
    """A back-off n-gram. Empty by default, it learns from the stream in constant memory."""

    kind = KIND

    def __init__(self, folder: Folder | None = None) -> None:
        self.folder = folder or Folder(KIND, {}, {COUNTS: b""})
        self.id = self.folder.id

    def start(self, runtime: Runtime) -> NGramForecaster:
        forecaster = NGramForecaster(runtime.vocabulary)
        forecaster.restore(self.folder.files[COUNTS])
        return forecaster


def load(folder: Folder) -> NGram:
    return NGram(folder)


def fit(events: Events) -> NGram:
    """Learn a log that is in time order, oldest case first."""
    forecaster = NGramForecaster(Vocabulary())
    cases = Sequences.of_log(events, forecaster.vocabulary)
    forecaster.count(cases, forecaster.keys(cases))
    return NGram(Folder(KIND, {}, {COUNTS: forecaster.snapshot()}))


class NGramForecaster:
    learns = True

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._name_hashes = np.zeros(0, np.uint64)
        self._table = np.zeros(SLOTS + WAYS, CONTEXT)
        self._support = 0

    def keys(self, sequences: Sequences) -> NDArray[np.uint64]:
        """Each event's activity as a hash of its name, so that counts outlive a change of codes."""
        if new := self.vocabulary.names[len(self._name_hashes) :]:
            digests = b"".join(hashlib.blake2b(ascii(name).encode(), digest_size=8).digest() for name in new)
            self._name_hashes = np.append(self._name_hashes, np.frombuffer(digests, "<u8"))
        return self._name_hashes[sequences.activity]

    def forecast(self, sequences: Sequences) -> Prediction:
        rows, keys = sequences.rows, self.keys(sequences)
        chances = np.zeros((len(rows), len(self.vocabulary)), np.float32)
        wait, mean = np.zeros((len(rows), len(LEVELS))), np.zeros(len(rows))
        if self._support:
            _predict(self._table, keys, sequences.position, rows, LEVELS, chances, wait, mean)
        return Prediction(chances, wait, mean, self._support, (sequences, keys))

    imagine = forecast

    def learn(self, prediction: Prediction) -> None:
        self.count(*prediction.lesson)

    def count(self, sequences: Sequences, keys: NDArray[np.uint64]) -> None:
        observed = sequences.observed
        outcomes = sequences.activity[observed], sequences.gap_before(observed)
        _count(self._table, keys, sequences.position, observed - 1, *outcomes, self._support)
        self._support += len(observed)

    def snapshot(self) -> bytes:
        if not self._support:
            return b""
        slots = np.flatnonzero(self._table["key"])
        header = {"format": SNAPSHOT_FORMAT, "support": self._support, "activities": self.vocabulary.names}
        columns = {name: self._table[name][slots] for name in CONTEXT.names or ()}
        columns |= {"slot": slots, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        return safetensors.numpy.save(columns)

    def restore(self, snapshot: bytes) -> None:
        table, support = np.zeros(SLOTS + WAYS, CONTEXT), 0
        if snapshot:
            columns = safetensors.numpy.load(snapshot)
            header = json.loads(columns.pop("header").tobytes())
            if header["format"] > SNAPSHOT_FORMAT:
                raise StreamerError("The n-gram's counts come from a newer streamer. Upgrade streamer.")
            columns["successor"] = self.vocabulary.encode(header["activities"])[columns["successor"]]
            slots, support = columns.pop("slot"), header["support"]
            for name, column in columns.items():
                table[name][slots] = column
        self._table, self._support = table, support

    def cache_use(self) -> CacheUse:
        return CacheUse()


@compiled
def _locate(table: Any, keys: Any, event: int, position: int, order: int) -> tuple[int, Any]:
    """The key of the `order` activities up to `event`, and its slot or else the one that it would take."""
    key = MIX
    for back in range(order):
        key = (key ^ (keys[event - back] if back <= position else np.uint64(1))) * MIX
        key ^= key >> np.uint64(29)
    key |= np.uint64(1)
    home: Any = np.int64((key >> np.uint64(32)) % np.uint64(SLOTS))
    stalest = home
    for slot in range(home, home + WAYS):
        if table[slot].key == key or table[slot].key == 0:
            return slot, key
        if table[slot].last_used < table[stalest].last_used:
            stalest = slot
    return stalest, key


@compiled
def _predict(
    table: Any, keys: Any, position: Any, rows: Any, levels: Any, chances: Any, wait: Any, mean: Any
) -> None:
    for row, event in enumerate(rows):
        left, timed = 1.0, False
        for order in range(min(ORDERS - 1, position[event] + 2), -1, -1):
            slot, key = _locate(table, keys, event, position[event], order)
            context = table[slot]
            if context.key != key:
                continue
            total, distinct = 0.0, 0
            while distinct < SUCCESSORS and context.weight[distinct] > 0:
                total += context.weight[distinct]
                distinct += 1
            share = left / (total + BACK_OFF * distinct)
            for i in range(distinct):
                chances[row, context.successor[i]] += share * context.weight[i]
            left -= share * total
            if not timed and (context.seen >= (ENOUGH_WAITS if order > 1 else 3) or order == 0):
                timed, size = True, min(context.seen, SAMPLE)
                mean[row] = context.mean_wait
                for i, level in enumerate(levels):
                    wait[row, i] = context.waits[int(level * size)]
        for activity in range(chances.shape[1]):
            chances[row, activity] += left / chances.shape[1]


@compiled
def _count(table: Any, keys: Any, position: Any, events: Any, successors: Any, gaps: Any, clock: int) -> None:
    for i, event in enumerate(events):
        for order in range(min(ORDERS - 1, position[event] + 2) + 1):
            slot, key = _locate(table, keys, event, position[event], order)
            context = table[slot]
            if context.key != key:
                context.key, context.seen = key, 0
                for k in range(SUCCESSORS):
                    context.weight[k] = 0
            context.seen += 1
            context.last_used = clock + i
            _count_successor(context.successor, context.weight, successors[i])
            context.mean_wait += (gaps[i] - context.mean_wait) / min(context.seen, WAIT_MEMORY)
            _sample_wait(context.waits, context.seen, gaps[i])


@compiled
def _count_successor(successors: Any, weights: Any, activity: int) -> None:
    """Fade the old weights and add 1. A full list gives up its lightest entry."""
    lightest = 0
    for k in range(SUCCESSORS):
        if weights[k] == 0 or successors[k] == activity:
            lightest = k
            break
        if weights[k] < weights[lightest]:
            lightest = k
    if successors[lightest] != activity:
        successors[lightest], weights[lightest] = activity, 0
    for k in range(SUCCESSORS):
        weights[k] *= np.float32(1 - 1 / ACTIVITY_MEMORY if weights[k] > 1e-6 else 1)
    weights[lightest] += 1


@compiled
def _sample_wait(waits: Any, seen: int, gap: float) -> None:
    """Reservoir sampling that favours the recent. Hashing `seen` stands in for a random draw."""
    hole = seen - 1
    if seen > SAMPLE:
        draw = np.uint64(seen) * MIX
        draw = ((draw ^ (draw >> np.uint64(29))) * MIX) >> np.uint64(32)
        hole = int(draw / 2.0**32 * min(seen, WAIT_MEMORY))
        if hole >= SAMPLE:
            return
    while hole > 0 and waits[hole - 1] > gap:
        waits[hole] = waits[hole - 1]
        hole -= 1
    while hole < min(seen, SAMPLE) - 1 and waits[hole + 1] < gap:
        waits[hole] = waits[hole + 1]
        hole += 1
    waits[hole] = gap
