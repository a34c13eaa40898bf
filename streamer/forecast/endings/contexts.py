"""Events grouped by ever more of their history. A small group leans on the larger one that holds it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled
from streamer.forecast.sequences import Sequences
from streamer.forecast.vocabulary import Vocabulary

ACTIVITY, PREVIOUS, BEFORE_PREVIOUS, SEEN = range(4)  # the columns of `History.traits`
_MIX = np.uint64(0xD6E8FEB86659FD93)


class History:
    """Describes events by hashes of activity names, so that what is learned outlives a change of codes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._hashes = np.zeros(0, np.uint64)

    def traits(self, sequences: Sequences) -> NDArray[np.uint64]:
        """For each asked event: its activity, the two before, and the set of those in its run so far."""
        if new := self._vocabulary.names[len(self._hashes) :]:
            checksums = np.array([zlib.crc32(ascii(name).encode()) + 1 for name in new], np.uint64)
            self._hashes = np.append(self._hashes, checksums * checksums * _MIX)
        traits = np.zeros((len(sequences.rows), 4), np.uint64)
        _describe(sequences.offsets, sequences.asked, sequences.activity, self._hashes, traits)
        return traits


@dataclass(frozen=True)
class Tree:
    """Group 0 holds every event. Each further level splits a group by one more column of traits."""

    columns: NDArray[np.int64]
    keys: NDArray[np.uint64]  # an open-addressed table of (group, trait), at most half full
    groups: NDArray[np.int32]

    def find(self, traits: NDArray[np.uint64]) -> NDArray[np.int32]:
        """The smallest known group of each row."""
        return _descend(traits, self.columns, self.keys, self.groups)


@dataclass(frozen=True)
class Grouping:
    """A tree beside the rows that it was grown from."""

    tree: Tree
    parent: NDArray[np.int32]  # per group; a parent comes before its children
    leaf: NDArray[np.int32]  # per row

    @classmethod
    def grow(cls, traits: NDArray[np.uint64], columns: list[int], smallest: int) -> Grouping:
        """Below the first level, groups of fewer than `smallest` rows are not made."""
        order = np.array(columns)
        keys, groups, parent, leaf = _grow(traits, order, smallest)
        return cls(Tree(order, keys, groups), parent, leaf)

    def __len__(self) -> int:
        return len(self.parent)

    def rates(self, hits: NDArray[Any], trials: NDArray[Any], prior: Any, trust: float) -> NDArray[Any]:
        """Hits per trial, from [groups, k] counts of rows by their leaf.

        A group starts from `trust` trials at its parent's rate. The top two levels start from one.
        """
        start = np.full(hits.shape[1], prior, float)
        return _rates(self.parent, hits.astype(float), trials.astype(float), start, trust)


@compiled
def _describe(offsets: Any, asked: Any, activity: Any, hashes: Any, traits: Any) -> None:
    seen_in = np.full(len(hashes), -1)
    row = 0
    for run in range(len(asked)):
        seen = previous = before_previous = np.uint64(0)
        for event in range(offsets[run], offsets[run + 1]):
            name = hashes[activity[event]]
            if seen_in[activity[event]] != run:
                seen_in[activity[event]] = run
                seen += name
            if event >= offsets[run + 1] - asked[run]:
                traits[row, ACTIVITY], traits[row, PREVIOUS] = name, previous
                traits[row, BEFORE_PREVIOUS], traits[row, SEEN] = before_previous, seen
                row += 1
            previous, before_previous = name, previous


@compiled
def _probe(keys: Any, key: Any) -> int:
    """The slot that holds `key`, or the free one that it would take."""
    slot = np.int64(key >> np.uint64(32)) & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return int(slot)


@compiled
def _key(group: Any, trait: Any) -> Any:
    key = (trait ^ (np.uint64(group + 1) << np.uint64(20))) * _MIX
    return ((key ^ (key >> np.uint64(31))) * _MIX) | np.uint64(1)


@compiled
def _descend(traits: Any, columns: Any, keys: Any, groups: Any) -> Any:
    found = np.zeros(len(traits), np.int32)
    for row in range(len(traits)):
        for column in columns:
            slot = _probe(keys, _key(found[row], traits[row, column]))
            if keys[slot] == 0:
                break
            found[row] = groups[slot]
    return found


@compiled
def _table_size(entries: int) -> int:
    size = 2
    while size < 2 * entries:
        size *= 2
    return size


@compiled
def _grow(traits: Any, columns: Any, smallest: int) -> tuple[Any, Any, Any, Any]:
    rows, size = len(traits), _table_size(len(traits))
    leaf, slots = np.zeros(rows, np.int32), np.zeros(rows, np.int32)
    parent, key_of = np.zeros(rows * len(columns) + 1, np.int32), np.zeros(rows * len(columns) + 1, np.uint64)
    count, level_start = 1, 0
    for column in columns:
        keys, members, made = np.zeros(size, np.uint64), np.zeros(size, np.int32), np.zeros(size, np.int32)
        for row in range(rows):
            if leaf[row] >= level_start:
                key = _key(leaf[row], traits[row, column])
                slots[row] = _probe(keys, key)
                keys[slots[row]] = key
                members[slots[row]] += 1
        next_start = count
        for row in range(rows):
            slot = slots[row]
            if leaf[row] >= level_start and (members[slot] >= smallest or level_start == 0):
                if made[slot] == 0:
                    made[slot], parent[count], key_of[count] = count, leaf[row], keys[slot]
                    count += 1
                leaf[row] = made[slot]
        level_start = next_start
    keys, groups = np.zeros(_table_size(count), np.uint64), np.zeros(_table_size(count), np.int32)
    for group in range(1, count):
        slot = _probe(keys, key_of[group])
        keys[slot], groups[slot] = key_of[group], group
    return keys, groups, parent[:count], leaf


@compiled
def _rates(parent: Any, hits: Any, trials: Any, prior: Any, trust: float) -> Any:
    for group in range(len(parent) - 1, 0, -1):
        for k in range(len(prior)):
            hits[parent[group], k] += hits[group, k]
            trials[parent[group], k] += trials[group, k]
    for group in range(len(parent)):
        weight = trust if parent[group] > 0 else 1.0
        for k in range(len(prior)):
            start = hits[parent[group], k] if group > 0 else prior[k]
            hits[group, k] = (hits[group, k] + weight * start) / (trials[group, k] + weight)
    return hits
