"""A transaction that is begun before its batch has been processed."""

from contextlib import closing

import pytest

from streamer.kafka.clients import Connection, Offset, open_client
from streamer.kafka.commit import Committer, OutgoingRecords, Transaction
from streamer.kafka.polling import MembershipPoller


@pytest.fixture
def joined(either):
    client = open_client(Connection(either.brokers, either.library))
    with (
        closing(client.member(either.group, either.input)) as member,
        closing(MembershipPoller(member)) as group,
    ):
        either.until(lambda: (generation := group.generation()) and generation.partitions)
        with closing(Committer(client, member, either.group, either.input, transactional=True)) as committer:
            committer.open()
            yield committer, group.generation()


def commit(service, joined, offsets):
    committer, generation = joined
    records = OutgoingRecords.to(service.input, 0, [b"key"], [b"value"])
    by_partition = {number: {number: offset} for number, offset in offsets.items()}
    committer.start(Transaction([records], [], by_partition, lambda _: None), generation).result()
    # Always read with kafka-python, as a command or a replica with the other client would.
    return service.admin.committed(service.group, service.input, [0, 1])


def test_offsets_that_were_not_foreseen_are_committed_too(either, joined):
    committer, generation = joined
    for foreseen in ({0: Offset(1, "a")}, {0: Offset(1, "b"), 1: Offset(2, "stale")}):
        offsets = foreseen | {1: Offset(3, foreseen[0].stamp)}
        committer.begin(foreseen, generation)
        assert commit(either, joined, offsets) == offsets


def test_offsets_that_were_foreseen_before_a_rebalance_are_never_committed(either, joined):
    committer, generation = joined
    committer.begin({0: Offset(9, "lost"), 1: Offset(9, "lost")}, generation)
    committer.open()
    assert commit(either, joined, {1: Offset(1, "kept")}) == {1: Offset(1, "kept")}
