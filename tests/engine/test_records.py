"""The JSON records, against the standard library's reader and the public schema."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamer
from streamer.engine.records import StepOutput, encode_forecasts, encode_records
from streamer.events.batch import Events
from streamer.events.schemas import parse_output
from streamer.heads import pipeline
from streamer.heads.protocol import Field, Head
from tests.support.engine import Echo, Replica, random_events

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@given(
    st.lists(st.tuples(st.text(), st.text(), st.datetimes(timezones=st.just(UTC))), min_size=1, max_size=8)
)
def test_any_text_and_any_date_come_back_unchanged(rows):
    cases, activities, moments = zip(
        *((f"{n}{case}", *rest) for n, (case, *rest) in enumerate(rows)), strict=True
    )
    times = [(moment - EPOCH) // timedelta(microseconds=1) for moment in moments]
    records = Replica().process(Events.of(cases, activities, times, offset=2**62))
    assert [record["case_id"] for record in records] == list(cases)
    assert [record["activity"] for record in records] == list(activities)
    assert [datetime.fromisoformat(record["timestamp"]) for record in records] == list(moments)
    assert records[0]["origin"] == {"partition": 0, "offset": 2**62}


@given(st.floats())
def test_any_number_is_finite_and_close(value):
    replica = Replica()
    replica.send(("A", "a", 0))
    forecasts = replica.step.forecasts
    columns = forecasts.columns | {"wait": np.full((1, 4), value)}
    wait = json.loads(encode_forecasts(replace(forecasts, columns=columns)))["wait"]
    if np.isnan(value):
        assert wait is None
    else:
        assert wait["p50"] == pytest.approx(np.clip(value, 0, 1e12), rel=1e-3, abs=1e-6)


def test_lines_and_records_agree_and_fit_the_schema():
    replica = Replica(horizon=3, remaining=True, deadline=50, top_k=2)
    events = random_events(0, 400, 30, partitions=3)
    parsed = replica.process(events, int(events.time.max()))
    records = encode_records(replica.step)
    step = replica.step
    assert records.values == StepOutput(step.forecasts, step.alerts, step.alert_places).lines().splitlines()
    assert records.types == [parse_output(value).type for value in records.values]
    assert records.keys == [record["case_id"] for record in parsed]
    assert records.partitions == [int(key.split()[1]) % 3 for key in records.keys]
    assert {record.get("kind") for record in parsed} == {
        None,
        "overdue",
        "unexpected_event",
        "deadline_missed",
    }
    assert parsed[0]["next"] == [{"activity": "a", "p": 0.5}, {"activity": "b", "p": 0.3}]
    waits = replica.step.forecasts.columns["path"][0]
    assert parsed[0]["path"] == [{"activity": "a", "wait": pytest.approx(wait, abs=1e-3)} for wait in waits]
    assert len(waits) == 3


def test_a_new_field_needs_only_a_head(monkeypatch):
    class Length(Head):
        fields, kept = (Field("length"),), {}

        def predict(self, batch):
            batch.columns["length"] = batch.sequences.position[batch.sequences.rows] + 1.0

    monkeypatch.setattr(pipeline, "PathHead", lambda *arguments: Length())
    events = [{"case_id": "A", "activity": "a", "timestamp": f"2024-03-0{day}"} for day in (1, 2)]
    assert streamer.Engine(Echo(), horizon=1).process(events)[-1]["length"] == 2
    assert streamer.Engine(Echo(), horizon=1).forecast(events)["length"].to_list() == [1, 2]
