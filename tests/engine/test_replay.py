"""`streamer replay`, as a user runs it."""

import json
import os
import signal

import polars as pl
import pytest

import streamer
from streamer.cli.main import main
from streamer.engine import running
from streamer.events.schemas import parse_output
from streamer.events.simulate import Planted, order_to_cash
from streamer.forecast.folder import write_folder
from streamer.forecast.ngram import NGram


def write_log(events, path):
    """Newest first, so that replay has to sort it."""
    columns = {"case_id": events.case_id.tolist(), "activity": events.activity.tolist()}
    frame = pl.DataFrame(columns | {"timestamp": events.time})
    frame.sort("timestamp", descending=True, maintain_order=True).write_csv(path)
    return path


@pytest.fixture
def log(tmp_path):
    return write_log(order_to_cash(60), tmp_path / "log.csv")


@pytest.fixture
def replay(log, tmp_path):
    folder = NGram().folder
    write_folder(tmp_path / "model", folder.kind, folder.config, folder.files)
    return lambda out, *flags: main(
        ["replay", str(log), "--out", str(out), "--model", str(tmp_path / "model"), *flags]
    )


def test_the_default_model_gives_one_valid_forecast_per_row_and_the_same_file_twice(log, tmp_path):
    outputs = [tmp_path / "first.jsonl", tmp_path / "second.jsonl"]
    for out in outputs:
        assert main(["replay", str(log), "--out", str(out), "--horizon", "2", "--deadline", "9d"]) == 0
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    forecasts = [
        record
        for record in map(parse_output, outputs[0].read_bytes().splitlines())
        if record.type == "forecast"
    ]
    rows = pl.read_csv(log)
    assert sorted(forecast.origin.offset for forecast in forecasts) == list(range(len(rows)))
    assert all(forecast.case_id == rows["case_id"][forecast.origin.offset] for forecast in forecasts)
    assert [forecast.timestamp for forecast in forecasts] == sorted(
        forecast.timestamp for forecast in forecasts
    )
    assert forecasts[-1].model.startswith("fep@")
    assert (forecasts[0].support, forecasts[0].next, forecasts[0].wait) == (0, [], None)
    assert forecasts[-1].next and forecasts[-1].model_fields_set & {"path", "p_late", "remaining"} == {
        "path",
        "p_late",
    }


@pytest.mark.parametrize("alerts_apart", [False, True])
def test_a_large_log_is_written_by_another_process_to_the_same_bytes(
    replay, tmp_path, monkeypatch, alerts_apart
):
    flags = ["--deadline", "1d", *(["--alerts-out", str(tmp_path / "alerts.jsonl")] * alerts_apart)]
    assert replay(tmp_path / "here.jsonl", *flags) == 0
    monkeypatch.setattr("streamer.engine.replay.WORTH_A_PROCESS", 1)
    monkeypatch.setattr("streamer.engine.records.StepOutput.lines", None)  # in this process only
    assert replay(tmp_path / "apart.jsonl", *flags) == 0
    written = (tmp_path / "apart.jsonl").read_bytes()
    assert written == (tmp_path / "here.jsonl").read_bytes() and (b'"alert"' in written) != alerts_apart


def test_the_python_api_gives_what_replay_writes(replay, log, capfd):
    write_log(order_to_cash(2000, days=100, planted=Planted(day=50)), log)
    assert replay("-", "--remaining", "--top-k", "2") == 0
    written = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert written == streamer.Engine(NGram(), remaining=True, top_k=2).process(log)
    assert max(len(record.get("next", [])) for record in written) == 2
    assert "dependence_appeared" in {record.get("kind") for record in written}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-activities", "3"], "raise --max-activities"),
        (["--case-field", "missing"], "missing"),
        (["--deadline", "1d", "--deadline-field", "due"], "not both"),
    ],
)
def test_a_mistake_leaves_the_old_output_as_it_was(replay, tmp_path, capsys, flags, message):
    out = tmp_path / "out.jsonl"
    out.write_text("earlier")
    assert replay(out, *flags) == 2
    assert message in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.glob("out*")] == [("out.jsonl", "earlier")]


def test_an_output_that_cannot_be_written_is_refused(replay, log, tmp_path, capsys):
    before = log.read_bytes()
    for out in (log, tmp_path, tmp_path / "no" / "folder.jsonl", "/dev/full"):
        assert replay(out) == 2
        assert str(out) in capsys.readouterr().err
    assert log.read_bytes() == before


def test_sigterm_finishes_the_batch_and_passes_nothing_off_as_whole(replay, tmp_path, monkeypatch):
    run_through = running.run_through

    def terminated(*arguments):
        for turn in run_through(*arguments):
            os.kill(os.getpid(), signal.SIGTERM)
            yield turn

    monkeypatch.setattr(running, "run_through", terminated)
    assert replay(tmp_path / "out.jsonl") == 0
    [partial] = tmp_path.glob("out*")
    assert partial.suffix == ".partial"
    assert len([parse_output(line) for line in partial.read_bytes().splitlines()]) == 8


def test_tables_hold_the_forecasts_and_keep_text_from_running_in_a_spreadsheet(replay, log, tmp_path):
    pl.read_csv(log).with_columns(pl.col("case_id").str.replace("^", "=")).write_csv(log)
    alerts, flags = tmp_path / "alerts.jsonl", ("--deadline", "5d")
    assert replay(tmp_path / "out.parquet", *flags, "--alerts-out", str(alerts)) == 0
    assert replay(tmp_path / "out.csv", *flags) == 0
    engine = streamer.Engine(NGram(), deadline="5d")
    expected, csv = engine.forecast(log), pl.read_csv(tmp_path / "out.csv", try_parse_dates=True)
    assert pl.read_parquet(tmp_path / "out.parquet").equals(expected)
    assert list(map(json.loads, alerts.read_bytes().splitlines())) == engine.alerts != []
    assert csv["case_id"].equals("'" + expected["case_id"], check_names=False)
    assert csv["timestamp", "next", "wait_p50"].equals(expected["timestamp", "next", "wait_p50"])
