"""The forecasting loop on a real broker, when nothing breaks."""

import json
import random
from contextlib import closing

import polars as pl
import pytest

from benchmarks.agreement import differences
from benchmarks.cluster import frame_of, publish, save_model
from streamer.cli.main import main
from streamer.events.schemas import parse_output
from streamer.events.simulate import order_to_cash
from streamer.forecast import ngram as ngrams
from streamer.kafka.sends import partitions_of
from tests.support.service import event, events, metric, seqs, unbroken


@pytest.mark.parametrize("guarantee", ["exactly-once", "at-least-once"])
def test_frozen_forecasts_equal_replays_across_a_restart(either, guarantee, tmp_path):
    log = frame_of(order_to_cash(150, seed=1))
    save_model(tmp_path / "model", ngrams.fit(order_to_cash(100, seed=2)).folder)
    log.write_parquet(tmp_path / "log.parquet")
    engine = ["--model", str(tmp_path / "model"), "--frozen", "--no-alerts"]
    assert main(["replay", str(tmp_path / "log.parquet"), "--out", str(tmp_path / "out.jsonl"), *engine]) == 0
    expected = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    half = len(log) // 2
    for part, total in ((log[:half], half), (log[half:], len(log))):
        publish(either.brokers, either.outlet, part)
        served = either.serve_until(
            total, model=[tmp_path / "model"], frozen=True, no_alerts=True, guarantee=guarantee
        )

    unlike, chance, wait = differences(served, expected).values()
    assert (len(served), unlike) == (len(log), 0)
    assert max(chance, wait) < 1e-3
    messages = either.records(either.output)
    assert all(parse_output(message.value()).case_id == message.key().decode() for message in messages)
    assert [m.partition() for m in messages] == partitions_of([m.key() for m in messages], 2).tolist()


def test_bad_records_become_dead_letters_and_tombstones_are_skipped(either):
    future = {**event("case-0"), "timestamp": "2999-01-01T00:00:00Z"}
    huge = b'"' + b"x" * (3 << 20) + b'"'  # small on the wire, since it compresses
    records = [event("case-0"), b"\xff not json", None, future, huge, event("case-1"), event("case-0", 1)]
    either.send(records, keys=[b"case-0"] * 7, partition=1)
    before = metric("dead_letters_total", reason="wrong_key")
    forecasts = either.serve_until(2)
    assert [(f["seq"], f["origin"]) for f in forecasts] == [
        (n, {"partition": 1, "offset": o}) for n, o in ((1, 0), (2, 6))
    ]
    letters = either.dead_letters(4)
    headers = [dict(letter.headers()) for letter in letters]
    assert [(h["topic"].decode(), h["partition"], h["offset"]) for h in headers] == [
        (either.input, b"1", offset) for offset in (b"1", b"3", b"4", b"5")
    ]
    assert [h["reason"].split(b":")[0] for h in headers] == [
        b"malformed",
        b"future_time",
        b"too_large",
        b"wrong_key",
    ]
    assert b"--rekey" in headers[3]["reason"]
    assert [(letters[n].key(), letters[n].value()) for n in (0, 2)] == [
        (b"case-0", records[1]),
        (b"case-0", huge),
    ]
    assert metric("dead_letters_total", reason="wrong_key") == before + 1


def test_a_dead_letter_too_large_for_its_topic_is_cut_rather_than_retried_for_ever(service):
    service.admin.create_topic(f"{service.output}.dead-letter", 1, {"max.message.bytes": "600000"})
    noise = [random.Random(seed).randbytes(size) for seed, size in enumerate([700_000, *[200_000] * 5])]
    service.send([*noise, event("k")], keys=[b"k"] * 7)
    service.serve_until(1)
    first, *rest = service.dead_letters(6)
    assert dict(first.headers())["truncated"] == b"true"
    assert noise[0].startswith(first.value())
    assert [letter.value() for letter in rest] == noise[1:]


def test_a_structured_key_counts_by_its_one_value(service):
    service.send([event("17")], keys=[b'{"order_id": 17}'])
    assert seqs(service.serve_until(1)) == {"17": [1]}


def test_aborted_input_is_never_forecast(either):
    for step, commits in enumerate([True, False, True]):
        writer = either.enter_context(closing(either.client.writer(either.input)))
        writer.begin()
        writer.send(either.input, 0, [b"case-0"], [json.dumps(event("case-0", step)).encode()], [None])
        writer.commit() if commits else writer.flush()
    either.start()
    assert [forecast["activity"] for forecast in either.forecasts(2)] == ["a", "c"]
    end = either.admin.edges(either.input, [0], "end")[0]
    either.until(lambda: either.admin.committed(either.group, either.input, [0])[0].offset == end)


def test_rekey_joins_a_case_that_is_spread_over_partitions(either):
    either.start(rekey=True, max_activities=3)
    for step in range(4):
        either.send(events(5, [step]), keys=[None] * 5, partition=step % 2)
        forecasts = either.forecasts(5 * (step + 1))
    assert seqs(forecasts) == unbroken(5, 4)
    origins = {(f["origin"]["partition"], f["origin"]["offset"]) for f in forecasts}
    assert origins == {(partition, offset) for partition in (0, 1) for offset in range(10)}

    refused = [b"{", json.dumps(event("case-0", 5, "one too many")).encode()]
    either.send(refused, keys=[b"theirs"] * 2, partition=1)
    letters = {(m.key(), m.value(), dict(m.headers())["offset"]) for m in either.dead_letters(2)}
    assert letters == {(b"theirs", refused[0], b"10"), (b"theirs", refused[1], b"11")}


def test_history_is_loaded_once_and_events_also_on_the_topic_count_once(service, tmp_path):
    closed = [event("done", 0), event("done", 1, end=True)]
    pl.DataFrame(closed + events(20, range(3)), infer_schema_length=None).write_ndjson(
        tmp_path / "past.jsonl"
    )
    service.send(events(20, [2, 3]))
    service.serve_until(40, history=tmp_path / "past.jsonl")
    service.send(events(20, [4]))
    forecasts = service.serve_until(60, history=tmp_path / "past.jsonl")
    assert seqs(forecasts) == {f"case-{case}": [3, 4, 5] for case in range(20)}
    assert {f["origin"]["offset"] for f in forecasts if f["seq"] == 3} == set(range(42, 62))


def test_a_new_group_can_start_from_the_latest_offset_and_then_misses_nothing(service):
    service.send(events(4, [0]))
    replica = service.start(start="latest")
    service.until(lambda: len(service.admin.committed(service.group, service.input, [0, 1])) == 2)
    replica.stop()
    service.send(events(4, [1]))
    assert [(f["seq"], f["activity"]) for f in service.serve_until(4, start="latest")] == [(1, "b")] * 4


def test_a_new_replica_starts_with_what_the_last_one_learned(service):
    service.send(events(30, range(3)))
    service.serve_until(90)
    service.send([event("new")])
    [forecast] = [f for f in service.serve_until(91) if f["case_id"] == "new"]
    assert (forecast["support"], forecast["next"][0]["activity"]) == (60, "b")


def test_a_quiet_stream_raises_overdue_on_the_alert_topic_but_a_backlog_does_not(service):
    def at(case, step, seconds):
        return {**event(case, step, end=step == 2), "timestamp": 1.7e9 + seconds}

    # Steps take a tenth of a second, and the two partitions hold the same hour.
    jitter = random.Random(0).random
    past = [at(f"case-{n}", step, n + (step + jitter() / 2) / 10) for n in range(1200) for step in range(3)]
    service.send([*past, at("stuck", 0, 1200)])
    service.start(alert_topic=f"{service.output}-alerts", min_silence=1, unexpected_rate=0)
    [alert] = service.read("alert", 1, f"{service.output}-alerts")
    assert (alert["kind"], alert["case_id"]) == ("overdue", "stuck")
    service.forecasts(3601)
    assert len(service.records(service.output)) == 3601
