"""One history a case, whatever the producers' keys and partitioners."""

import json
from itertools import count
from zlib import adler32, crc32

import polars as pl
import pytest

from streamer.events.simulate import order_to_cash
from streamer.forecast import ngram as ngrams
from streamer.kafka import erasing, input
from streamer.kafka.clients import Interrupted
from streamer.kafka.partitioning import partitions_of
from tests.support.cluster import frame_of, save_model
from tests.support.service import Service, event, events, histories, metric, seqs, tampering, unbroken


def murmur2(key):
    return int(partitions_of([key], 2)[0])


def send_by(service, records, hashes):
    """Keyed by case, from producers that take turns and hash as given."""
    keys = [record["case_id"].encode() for record in records]
    service.send(records, partition=[hashes[row % len(hashes)](key) % 2 for row, key in enumerate(keys)])


def test_a_backlog_from_producers_with_different_partitioners_gives_one_history_a_case(either):
    sent = events(31, range(6))
    send_by(either, sent, [murmur2, crc32])
    forecasts = either.serve_until(len(sent))
    assert seqs(forecasts) == unbroken(31, 6)
    assert histories(forecasts) == histories(sent)
    assert len({(f["origin"]["partition"], f["origin"]["offset"]) for f in forecasts}) == len(sent)


@pytest.mark.parametrize("hashing", [murmur2, crc32])
def test_nothing_is_forwarded_while_the_producers_agree(service, hashing):
    service.start_several(1)
    send_by(service, events(30, range(3)), [hashing])
    assert seqs(service.forecasts(90)) == unbroken(30, 3)
    assert service.admin.edges(f"{service.group}.rekeyed", [0, 1], "end") == {0: 0, 1: 0}


def test_only_what_arrives_elsewhere_is_forwarded_and_it_is_deleted_once_processed(service, monkeypatch):
    monkeypatch.setattr(erasing, "_PURGE_EVERY", 0.1)
    service.send(events(30, [0]))
    service.start(rekey=True)
    service.forecasts(30)
    before, later = metric("forwarded_total"), events(30, [1])
    send_by(service, later, [adler32])
    assert seqs(service.forecasts(60)) == unbroken(30, 2)
    keys = [record["case_id"].encode() for record in later]
    assert metric("forwarded_total") - before == sum(adler32(key) % 2 != murmur2(key) for key in keys) > 0
    edges = lambda edge: service.admin.edges(f"{service.group}.rekeyed", [0, 1], edge)  # noqa: E731
    service.until(lambda: edges("start") == edges("end"))


def test_the_input_may_gain_partitions_while_it_is_served_and_while_it_is_not(either):
    replicas = either.start_several(2)
    either.send(events(20, [0]))
    either.grow(3)
    either.send(events(20, [1]))
    either.forecasts(40)
    for replica in replicas:
        replica.stop()
    either.grow(5)
    either.send(events(20, [2]))
    forecasts = either.serve_until(60, start="latest")
    assert seqs(forecasts) == unbroken(20, 3)
    assert {forecast["origin"]["partition"] for forecast in forecasts} == set(range(5))


def test_an_unkeyed_backlog_gives_what_a_keyed_one_does(brokers, topic, tmp_path, monkeypatch):
    """Two replicas, and so little room to read ahead that they must wait for one another."""
    monkeypatch.setattr(input, "_READ_AHEAD", 300)
    # In this log no overdue silence ends while a jump in time awaits confirmation, however it is shared out.
    log = frame_of(order_to_cash(400, seed=7, days=700)).with_columns(pl.col("timestamp").dt.epoch("us"))
    records = log.unique(["case_id", "timestamp"], maintain_order=True).to_dicts()
    model, found = save_model(tmp_path / "model", ngrams.fit(order_to_cash(300, seed=4)).folder), []
    for name, send in (("keyed", Service.send), ("unkeyed", Service.send_unkeyed)):
        with Service(brokers, f"{topic}-{name}", model, "librdkafka", partitions=4) as service:
            for start in range(0, len(records), 500):
                send(service, records[start : start + 500])
            for _ in range(2):
                service.start(
                    frozen=True,
                    end_activity=["Close"],
                    overdue_rate=0.02,
                    reopen_window="1d",
                    time_format="microseconds",
                )
            forecasts = service.forecasts(len(records))
            overdue = {(a["case_id"], a["seq"]) for a in service.read("alert", 1) if a["kind"] == "overdue"}
            found.append((seqs(forecasts), histories(forecasts), overdue))
    assert found[0] == found[1]
    assert found[1][1] == histories(records)
    assert len(found[1][2]) > 10


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_forwarded_events_enter_a_history_once_through_failed_commits_and_restarts(
    service, guarantee, a_commit_a_batch
):
    calls = count(1)

    def fail_sometimes(call):
        call()
        if next(calls) in (3, 6, 11):
            raise Interrupted("planted")

    service.send_unkeyed(events(21, range(30)))
    flags = {"guarantee": guarantee, "max_batch": 50, "frozen": True}
    first = service.start(
        tampering("commit" if guarantee == "exactly-once" else "flush", fail_sometimes), **flags
    )
    service.forecasts(200)
    first.stop()
    service.start(**flags)
    service.until(lambda: len({f["case_id"] for f in service.forecasts(630) if f["seq"] == 30}) == 21)
    found = seqs(service.forecasts(630))
    assert next(calls) > 4
    assert (
        found if guarantee == "exactly-once" else {c: sorted(set(s)) for c, s in found.items()}
    ) == unbroken(21, 30)


def test_attributes_come_through_a_history_forwarding_and_a_restart(service, tmp_path):
    past = [event(f"case-{case}", team=f"old-{case}", amount=case) for case in range(10)]
    pl.DataFrame([*past, event("other", -1), event("other", 0)]).write_ndjson(tmp_path / "past.jsonl")
    flags = {"carry_field": ["team"], "label_field": ["team"], "number_field": ["amount"]}
    changed = [event(f"case-{case}", 2, team=f"new-{case}", secret="not named") for case in range(10)]
    service.send_unkeyed(events(10, [1]) + changed)
    service.serve_until(31, history=tmp_path / "past.jsonl", **flags)
    service.send_unkeyed(events(10, [3]))
    teams = [f["fields"]["team"] for f in service.serve_until(41, **flags) if f["case_id"] != "other"]
    assert sorted(teams) == sorted(f"{age}-{case}" for age in ("old", "new") * 2 for case in range(10))
    forwarded = service.until(
        lambda: b"".join(m.value() for m in service.records(f"{service.group}.rekeyed"))
    )
    assert b"new-" in forwarded
    assert b"not named" not in forwarded


def test_a_key_that_is_not_the_case_costs_no_event(service):
    sent = [event("17", step) for step in range(3)]
    service.send(
        [json.dumps(record).encode() for record in sent], keys=[b'{"order_id": 17}', b"customer-4", b"17"]
    )
    assert histories(service.serve_until(3)) == histories(sent)
