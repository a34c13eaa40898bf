"""Notices producers that disagree on where a key belongs, which splits cases although every key is right."""

from __future__ import annotations

import logging
from collections import defaultdict
from zlib import crc32

from streamer.events.raw import RawRecords
from streamer.kafka.sends import partitions_of

log = logging.getLogger(__name__)
_SAMPLE, _ENOUGH = 4, 20  # keys from each fetch; distinct keys that only one of the two hashes explains


class PartitionerWatch:
    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._keys: dict[tuple[bool, bool], set[bytes]] = defaultdict(set)  # by which hashes fit
        self._settled = False

    def look(self, records: RawRecords) -> None:
        if self._settled:
            return
        keys, partition = list(filter(None, records.key[:_SAMPLE])), int(records.partition[0])
        for key, by_murmur in zip(keys, partitions_of(keys, self._partitions).tolist(), strict=True):
            seen = self._keys[by_murmur == partition, crc32(key) % self._partitions == partition]
            if len(seen) < _ENOUGH:
                seen.add(key)
        if self._keys[False, False]:
            self._settled = True  # some other scheme, of which nothing can be said
        elif len(self._keys[True, False]) == len(self._keys[False, True]) == _ENOUGH:
            self._settled = True
            log.warning(
                "Some producers partition the input by murmur2, as Java does, and others by CRC32, as "
                "librdkafka does. A case that both write is split: set partitioner=murmur2_random in the "
                "latter, or serve with --rekey."
            )
