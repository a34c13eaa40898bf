import json

import polars as pl
import pytest

from streamer.cli.main import main
from streamer.events.simulate import order_to_cash
from streamer.forecast.folder import read_folder


@pytest.fixture
def log(tmp_path):
    events = order_to_cash(40)
    columns = {"case_id": events.case_id.tolist(), "activity": events.activity.tolist()}
    pl.DataFrame(columns | {"timestamp": events.time}).write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def run(*arguments):
    return main([str(argument) for argument in arguments])


def test_one_command_gives_a_blend_that_replay_runs(log, tmp_path):
    model, out = tmp_path / "model", tmp_path / "out.jsonl"
    for _ in range(2):
        assert run("fit", log, "--out", model, "--max-steps", 5, "--validation", log) == 0
    assert run("replay", log, "--model", model, "--out", out, "--frozen", "--no-alerts") == 0
    first = json.loads(out.read_text().splitlines()[0])
    assert set(first["model"].split("+")) == {read_folder(model / kind).id for kind in ("fep", "dtpp")}
    assert first["next"] and first["p_end"] is not None


@pytest.mark.parametrize("kind", ["blend", "dtpp"])
def test_a_folder_of_other_files_is_refused_before_the_log_is_read(tmp_path, capsys, kind):
    (tmp_path / "notes.txt").write_text("mine")
    assert run("fit", tmp_path / "missing.csv", "--kind", kind, "--out", tmp_path) == 2
    assert "new or empty folder" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_resends_and_repeats_are_not_learned(tmp_path):
    log = tmp_path / "log.csv"
    rows = ["1,a,0,e1,false", "1,b,5,e2,false", "1,a,0,e1,false", "1,b,7,e3,false", "1,b,9,e4,true"]
    log.write_text("\n".join(["case_id,activity,timestamp,event_id,end", *rows]))
    for flags, transitions in (([], 3), (["--changes-only"], 1)):
        assert run("fit", log, "--kind", "dtpp", "--max-steps", 1, "--out", tmp_path / "model", *flags) == 0
        assert read_folder(tmp_path / "model").config["transitions"] == transitions
