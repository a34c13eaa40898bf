"""Events grouped by ever more of their history. A small group leans on the larger one that holds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import compiled, inlined

_MIX = np.uint64(0xD6E8FEB86659FD93)


@dataclass(frozen=True)
class ContextTree:
    """Group 0 holds every event. Each further level splits a group by one more column of categories."""

    columns: NDArray[np.int64]
    keys: NDArray[np.uint64]  # an open-addressed table of (group, category), at most half full
    groups: NDArray[np.int32]

    def find(self, categories: NDArray[np.uint64]) -> NDArray[np.int32]:
        """The smallest known group of each row."""
        return _descend(categories, self.columns, self.keys, self.groups)


@dataclass(frozen=True)
class Grouping:
    """A tree beside the rows that it was grown from."""

    tree: ContextTree
    parent: NDArray[np.int32]  # per group; a parent comes before its children
    leaf: NDArray[np.int32]  # per row
    levels: list[int]  # where each level's groups begin, and the last end

    @classmethod
    def grow(cls, categories: NDArray[np.uint64], columns: list[int], smallest: int) -> Grouping:
        """Below the first level, groups of fewer than `smallest` rows are not made."""
        most = len(categories) * len(columns) + 1
        parent, key_of = np.empty(most, np.int32), np.empty(most, np.uint64)  # only their start is used
        leaf, levels, parent[0] = np.zeros(len(categories), np.int32), [0, 1], 0
        for column in columns:
            rows, least = np.flatnonzero(leaf >= levels[-2]), smallest if levels[-2] else 1
            table = _empty_table(len(rows))
            levels.append(
                _split(categories[:, column], rows, leaf, least, *table, parent, key_of, levels[-1])
            )
        table = _empty_table(levels[-1])
        _file(key_of[: levels[-1]], *table)
        return cls(ContextTree(np.array(columns), *table), parent[: levels[-1]], leaf, levels)

    def __len__(self) -> int:
        return len(self.parent)

    def rates(
        self, hits: NDArray[Any], trials: NDArray[Any], prior: float, prior_weight: float
    ) -> NDArray[Any]:
        """Hits per trial, from [groups, k] counts of rows by their leaf.

        A group starts from `prior_weight` trials at its parent's rate. The top two levels start from one.
        """
        counts = np.concatenate([hits, trials], axis=1, dtype=float)
        _add_up(self.parent, counts)
        hits, trials = np.hsplit(counts, 2)
        rates = np.full(hits.shape, prior, float)
        for level, groups in enumerate(map(slice, self.levels, self.levels[1:])):
            weight = prior_weight if level > 1 else 1.0
            rates[groups] = (hits[groups] + weight * rates[self.parent[groups]]) / (trials[groups] + weight)
        return rates


@compiled
def _add_up(parent: Any, counts: Any) -> None:
    for group in range(len(parent) - 1, 0, -1):
        for k in range(counts.shape[1]):
            counts[parent[group], k] += counts[group, k]


@inlined
def _probe(keys: Any, key: Any) -> int:
    """The slot that holds `key`, or the free one that it would take."""
    slot = np.int64(key >> np.uint64(32)) & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return int(slot)


@inlined
def _key(group: Any, category: Any) -> Any:
    key = (category ^ (np.uint64(group + 1) << np.uint64(20))) * _MIX
    return ((key ^ (key >> np.uint64(31))) * _MIX) | np.uint64(1)


@compiled
def _descend(categories: Any, columns: Any, keys: Any, groups: Any) -> NDArray[np.int32]:
    found = np.zeros(len(categories), np.int32)
    for row in range(len(categories)):
        for column in columns:
            slot = _probe(keys, _key(found[row], categories[row, column]))
            if keys[slot] == 0:
                break
            found[row] = groups[slot]
    return found


@compiled
def _split(
    category: Any,
    rows: Any,
    leaf: Any,
    smallest: int,
    keys: Any,
    members: Any,
    parent: Any,
    key_of: Any,
    count: int,
) -> int:
    """Move `rows` into new groups, numbered from `count`. A made group's `members` is minus its number."""
    for row in rows:
        key = _key(leaf[row], category[row])
        slot = _probe(keys, key)
        keys[slot] = key
        members[slot] += 1
    for row in rows:
        slot = _probe(keys, _key(leaf[row], category[row]))
        if members[slot] >= smallest:
            members[slot], parent[count], key_of[count] = -count, leaf[row], keys[slot]
            count += 1
        if members[slot] < 0:
            leaf[row] = -members[slot]
    return count


@compiled
def _file(key_of: Any, keys: Any, groups: Any) -> None:
    for group in range(1, len(key_of)):
        slot = _probe(keys, key_of[group])
        keys[slot], groups[slot] = key_of[group], group


def _empty_table(entries: int) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    size = 2 << entries.bit_length()
    return np.zeros(size, np.uint64), np.zeros(size, np.int32)
