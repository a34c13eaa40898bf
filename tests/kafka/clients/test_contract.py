"""One contract, held against both client libraries on a real broker."""

import logging
import time
from contextlib import closing, suppress
from dataclasses import replace
from random import Random
from threading import Event, Timer
from unittest.mock import Mock

import confluent_kafka
import pytest
from kafka import KafkaAdminClient

from streamer.errors import StreamerError
from streamer.kafka.clients import Connection, Interrupted, MissingTopic, Offset, OutOfRange, open_client
from streamer.kafka.topics import COMPACTED, ensure
from tests.support.broker import free_port
from tests.support.clients import QUICK_GROUP, Parts, PolledMember
from tests.support.web import eventually


@pytest.fixture
def parts(brokers, library, topic):
    with Parts(Connection(brokers, library, options=QUICK_GROUP), topic) as parts:
        yield parts


@pytest.fixture(params=["kafka-python", "kafka-python apart", "librdkafka"])
def transacting(brokers, request, topic):
    """The parts of each client, also with its transactions in another process."""
    library, *apart = request.param.split()
    with Parts(Connection(brokers, library, options=QUICK_GROUP), topic, writer_process=bool(apart)) as parts:
        yield parts


def commit_offsets(writer, topic, offsets, generation):
    writer.begin()
    writer.send_offsets(topic, offsets, generation)
    writer.commit()


def test_topics_are_created_described_and_deleted(parts, brokers, topic):
    name = f"{topic}.state"
    parts.admin.create_topic(name, 5, {}, validate_only=True)
    assert parts.admin.topic(name) is None
    assert ensure(parts.admin, name, 3, COMPACTED).partitions == 3
    parts.admin.create_topic(name, 5, {})
    assert COMPACTED.items() <= parts.admin.topic_config(name).items()
    assert parts.admin.topic_health(name) == (1, 1, True)
    with closing(open_client(Connection(brokers)).admin()) as other:
        assert parts.admin.topic(name) == other.topic(name)  # a group may change its client
    assert parts.admin.topic(name).id != parts.admin.topic(topic).id
    parts.admin.delete_topic(name)
    eventually(lambda: parts.admin.topic(name) is None)


def test_records_come_back_as_they_were_sent(parts):
    odd = [(None, b"", []), (b"", None, [("é", b"\xff"), ("empty", b"")]), (b"k" * 300, b"v" * 700_000, [])]
    records = odd + [(b"%d" % n, b"x" * n, [("type", b"forecast")]) for n in range(1500)]
    writer = parts.writer(transactional=False)
    writer.send(parts.topic, 0, *zip(*records, strict=True))
    writer.flush()
    rows = parts.read()
    assert [row[:3] for row in rows] == records
    assert [row[3] for row in rows] == list(range(len(records)))
    assert abs(rows[0][4] / 1000 - time.time()) < 600
    assert parts.read(1490) == rows[1490:]


def test_a_record_of_nothing_but_nulls_can_be_passed_on(parts):
    writer = parts.writer(transactional=False)
    writer.send(parts.topic, 0, [None], [None], [[("name", None)]])
    writer.flush()
    [(key, value, [(name, data)], *_)] = parts.read()
    assert (key, value or None, name, data or None) == (None, None, "name", None)


def test_every_compression_codec_is_read(parts, brokers):
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        producer = confluent_kafka.Producer({"bootstrap.servers": brokers, "compression.type": codec})
        producer.list_topics(parts.topic, 30)
        producer.produce(parts.topic, codec.encode() * 200, partition=0, timestamp=1234)
        assert producer.flush(30) == 0
    assert [(row[1], row[4]) for row in parts.read()] == [(codec.encode() * 200, 1234) for codec in codecs]


def test_a_header_whose_name_is_not_text_stops_no_reader(parts, brokers):
    class NotText(str):
        def encode(self, *_):
            return b"\xff\xfe"

    writer = parts.keep(open_client(Connection(brokers)).writer())
    headers = [[(name, b"data")] for name in ("fine", NotText(), "fine")]
    writer.send(parts.topic, 0, [None] * 3, [b"before", b"odd", b"after"], headers)
    writer.flush()
    rows = parts.read()
    assert [row[1] for row in rows] == [b"before", b"odd", b"after"]
    assert rows[2][2] == [("fine", b"data")]


def test_only_committed_records_are_read_and_the_position_passes_the_markers(transacting):
    parts = transacting
    for value, commits in ((b"first", True), (b"aborted", False), (b"second", True), (b"aborted", False)):
        writer = parts.writer()  # which aborts what the one before left open
        writer.begin()
        parts.send(writer, value)
        if commits:
            writer.commit()
    stable, end = (parts.admin.edges(parts.topic, [0], edge)[0] for edge in ("stable", "end"))
    assert stable < end == 7
    parts.writer()
    assert [row[1] for row in parts.read()] == [b"first", b"second"]
    with pytest.raises(Interrupted):
        writer.commit()


def test_a_partition_that_was_left_is_read_again_from_where_it_is_told(parts):
    parts.send(parts.writer(transactional=False), b"a", b"b", b"c")
    reader, place = parts.keep(parts.client.reader()), (parts.topic, 0)
    for offset, values in ((0, [b"a", b"b", b"c"]), (2, [b"c"]), (1, [b"b", b"c"])):
        reader.follow(*place, offset)
        assert list(eventually(lambda: reader.poll(0.5).get(place)).records.value) == values
        reader.leave(*place)
        assert reader.poll(0.01) == {}


def test_a_reader_that_was_away_gets_the_newest_records_too(brokers, topic, monkeypatch):
    monkeypatch.setattr("streamer.kafka.clients.kafka_python.client._ROUND_TRIP", 30)
    with Parts(Connection(brokers, options={"fetch.max.wait.ms": "9000"}), topic) as parts:
        writer, reader = parts.writer(transactional=False), parts.keep(parts.client.reader())
        reader.follow(topic, 0, 0)

        def gets_both():
            while reader.poll(0.2):  # which leaves a fetch in flight, for the first records to answer
                pass
            for _ in range(2):
                parts.send(writer, *[b"value"] * 10)
                time.sleep(0.1)
            return len(reader.poll(30)[topic, 0].records) == 20

        eventually(gets_both, 30)


def test_a_reader_follows_several_topics_and_says_where_records_were_deleted(parts):
    other, writer = ensure(parts.admin, f"{parts.topic}.other", 1).name, parts.writer(transactional=False)
    parts.send(writer, b"a", b"b", b"c")
    parts.send(writer, b"d", topic=other)
    parts.admin.delete_records(parts.topic, {0: 2})
    assert parts.admin.edges(parts.topic, [0, 1], "start") == {0: 2, 1: 0}
    reader, values, gaps = parts.keep(parts.client.reader()), [], []
    reader.follow(other, 0, 0)
    reader.follow(parts.topic, 0, 0)

    def read_both():
        try:
            for (topic, _), fetched in reader.poll(0.1).items():
                values.extend((topic, value) for value in fetched.records.value)
        except OutOfRange as error:
            gaps.append((error.topic, error.partition))
            reader.follow(parts.topic, 0, 2)
        return len(values) >= 2

    eventually(read_both)
    assert sorted(values) == [(parts.topic, b"c"), (other, b"d")]
    assert gaps == [(parts.topic, 0)]


def test_committed_offsets_wait_for_a_transaction_that_may_still_change_them(parts):
    generation, writer = parts.join().holding(2), parts.writer()
    commit_offsets(writer, parts.topic, {0: Offset(1, "earlier")}, generation)
    assert parts.committed() == {0: Offset(1, "earlier")}
    writer.begin()
    writer.send_offsets(parts.topic, {0: Offset(5, "pending")}, generation)
    parts.send(writer, b"after the offsets")
    assert parts.committed(stable=False) == {0: Offset(1, "earlier")}
    commit = Timer(0.7, writer.commit)
    commit.start()
    assert parts.committed() == {0: Offset(5, "pending")}
    commit.join()


def test_of_offsets_that_are_sent_twice_the_last_count(transacting):
    parts = transacting
    generation, writer = parts.join().holding(2), parts.writer()
    for number in range(1, 6):
        writer.begin()
        writer.send_offsets(parts.topic, {0: Offset(number, "early"), 1: Offset(number, "early")}, generation)
        writer.send_offsets(parts.topic, {1: Offset(number + 1, "late")}, generation)
        writer.commit()
        assert parts.committed() == {0: Offset(number, "early"), 1: Offset(number + 1, "late")}


def test_a_rebalance_moves_only_some_partitions_and_fences_the_old_generation(transacting):
    parts = transacting
    first = parts.join()
    old = first.holding(2)
    first.member.commit({0: Offset(1, "plain")}, old)
    theirs, ours = parts.join().holding(1), first.holding(1)
    assert ours.partitions | theirs.partitions == {0, 1}
    assert parts.admin.members(parts.topic) == 2

    writer = parts.writer()
    writer.begin()
    with pytest.raises(Interrupted):
        writer.send_offsets(parts.topic, {0: Offset(7, "zombie")}, old)
        parts.send(writer, b"zombie")
        writer.commit()
    with pytest.raises(Interrupted):
        first.member.commit({0: Offset(7, "zombie")}, old)

    # The refused offset must not ride along with the next transaction.
    commit_offsets(parts.writer(), parts.topic, {1: Offset(3, "owner")}, first.holding(1))
    assert parts.committed() == {0: Offset(1, "plain"), 1: Offset(3, "owner")}
    assert parts.read() == []


def test_a_member_that_has_lost_its_generation_says_so(local_broker, library, topic):
    """The broker would not fence a commit with generation -1."""
    brief = {"session.timeout.ms": "1000", "heartbeat.interval.ms": "200", "max.poll.interval.ms": "1000"}
    with Parts(Connection(local_broker.address, library, options=brief), topic) as parts:
        member = parts.keep(parts.client.member(topic, topic))
        while not ((old := member.poll(0.5)) and old.partitions):
            pass
        eventually(lambda: parts.admin.members(topic) == 0)
        with suppress(Interrupted):
            generation = member.poll(0)
            assert generation is None or not generation.partitions
        with pytest.raises(Interrupted):
            commit_offsets(parts.writer(), topic, {0: Offset(7, "zombie")}, old)


def test_a_member_that_was_thrown_out_claims_no_partition_when_it_is_back(local_broker, library, topic):
    """Or a partition that is meant for another member would go to neither."""
    brief = {"session.timeout.ms": "1000", "heartbeat.interval.ms": "200", "max.poll.interval.ms": "1000"}
    with Parts(Connection(local_broker.address, library, options=brief), topic) as parts:
        member = parts.keep(parts.client.member(topic, topic))
        old = eventually(lambda: (generation := member.poll(0.5)) and generation.partitions and generation)
        eventually(lambda: parts.admin.members(topic) == 0)

        def is_back():
            with suppress(Interrupted):
                return (generation := member.poll(0.5)) and generation.partitions and generation != old

        eventually(is_back)
        with closing(KafkaAdminClient(bootstrap_servers=local_broker.address)) as operator:
            [described] = operator.describe_groups([topic])[topic]["members"]
        assert not described["member_metadata"]["owned_partitions"]


def test_a_joiner_with_another_topic_does_not_stop_a_member(parts):
    """The joiner is slow to hear of a rebalance, so the member's polls end in the middle of its joins."""
    member = parts.join()
    generations = [member.holding(2)]
    slow = open_client(replace(parts.connection, options={"heartbeat.interval.ms": "1000"}))
    other = ensure(parts.admin, f"{parts.topic}.other", 1).name
    joiner = parts.keep(PolledMember(slow.member(parts.topic, other)))
    joiner.holding(1)
    for stage in ("with the joiner", "after it"):
        eventually(lambda: member.holding(2) != generations[-1])

        def can_commit(stage=stage):
            with suppress(Interrupted):
                generations.append(member.holding(2))
                member.member.commit({0: Offset(1, stage)}, generations[-1])
            return parts.committed().get(0) == Offset(1, stage)

        eventually(can_commit)
        joiner.close()


def test_a_deleted_topic_is_named_and_never_created_again(local_broker, library, topic):
    """The broker creates topics for any client that lets it."""
    with Parts(Connection(local_broker.address, library, options=QUICK_GROUP), topic) as parts:
        hasty = open_client(replace(parts.connection, timeout=2.0))
        writer, reader = parts.keep(hasty.writer()), parts.keep(parts.client.reader())
        parts.join().holding(2)
        reader.follow(topic, 0, 0)
        parts.send(writer, b"first")
        eventually(lambda: reader.poll(0.1))
        parts.admin.delete_topic(topic)
        eventually(lambda: parts.admin.topic(topic) is None)
        with suppress(Interrupted):
            reader.poll(0.3)
        for writing in (writer, parts.keep(hasty.writer())):
            with pytest.raises(MissingTopic, match=topic):
                parts.send(writing, b"second")
        with pytest.raises(MissingTopic, match=topic):
            parts.admin.edges(topic, [0], "end")
        assert parts.admin.topic(topic) is None


def test_a_record_too_large_for_its_topic_is_refused_with_the_remedy(parts):
    small = ensure(parts.admin, f"{parts.topic}.small", 1, {"max.message.bytes": "2000"}).name
    noise = [Random(size).randbytes(size) for size in (10, 20, 5000)]
    with pytest.raises(StreamerError, match=r"max\.message\.bytes"):
        parts.send(parts.writer(transactional=False), *noise, topic=small)


def test_a_broker_that_is_away_is_an_interruption_and_its_log_lines_are_ours(library, caplog, capfd):
    caplog.set_level(logging.DEBUG, "streamer")
    with pytest.raises(Interrupted, match="no broker answers"):
        open_client(Connection(f"127.0.0.1:{free_port()}", library, timeout=1.0)).admin()
    assert {record.name for record in caplog.records if record.name.startswith("streamer")} == {
        f"streamer.kafka.{library}"
    }
    assert capfd.readouterr().err == ""


def test_a_writers_process_outlives_sigterm_but_not_its_parent_and_its_death_is_an_interruption(
    brokers, topic
):
    with Parts(Connection(brokers), topic, writer_process=True) as parts:
        writer = parts.writer()
        writer._process.terminate()
        writer.begin()
        parts.send(writer, b"kept")
        writer.commit()
        writer._process.kill()
        with pytest.raises(Interrupted, match="status -9"):
            writer.begin()
            parts.send(writer, b"never")
        assert [row[1] for row in parts.read()] == [b"kept"]
        orphan = parts.writer()._process
        orphan.stdin.close()
        assert orphan.wait(60) == 0


@pytest.mark.parametrize("option", ["no.such.setting", "isolation.level", "enable_auto_commit"])
def test_an_unknown_or_unsafe_client_setting_is_refused(brokers, library, option):
    with pytest.raises(StreamerError, match="--kafka-option"):
        open_client(Connection(brokers, library, options={option: "1"})).admin()


@pytest.mark.parametrize("library", ["librdkafka"])
def test_a_call_that_librdkafka_never_ends_is_an_interruption(parts, monkeypatch):
    generation, writer, released = parts.join().holding(2), parts.writer(), Event()
    with monkeypatch.context() as stuck:
        stuck.setattr(writer, "_timeout", 0.1)
        stuck.setattr(writer, "_producer", Mock(send_offsets_to_transaction=lambda *_: released.wait(60)))
        with pytest.raises(Interrupted, match="coordinator"):
            writer.send_offsets(parts.topic, {0: Offset(1, "")}, generation)
    released.set()
