"""A small sample of a training log's hashed events, to tell when a model is scored on what it has seen."""

import numpy as np
from numpy.typing import NDArray

from streamer.events.batch import Events
from streamer.events.values import hash_ids
from streamer.forecast.vocabulary import Vocabulary

FINGERPRINT_FILE = "trained_on.u64"
_KEPT = 4096
_MIX = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(events: Events) -> bytes:
    """The smallest hashes: any other log's events below the largest of them can be looked up exactly."""
    return np.sort(_hashes(events))[:_KEPT].astype("<u8").tobytes()


def share_seen(content: bytes, events: Events) -> float:
    """About what share of `events` the fingerprinted log held."""
    kept, hashes = np.frombuffer(content, "<u8"), _hashes(events)
    comparable = hashes[hashes <= kept[-1]] if len(kept) == _KEPT else hashes
    return float(np.isin(comparable, kept).mean()) if len(comparable) else 0.0


def _hashes(events: Events) -> NDArray[np.uint64]:
    hashes = events.time.astype(np.uint64)
    for texts in (events.case_id, events.activity):
        distinct = Vocabulary()
        codes = distinct.encode(texts.tolist())
        hashes = (hashes ^ hash_ids(distinct.names)[codes]) * _MIX
        hashes ^= hashes >> np.uint64(29)
    return hashes
