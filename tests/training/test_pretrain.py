import os
import socket
import subprocess
import sys

import polars as pl
import pytest

from streamer.cli.main import main
from streamer.events.simulate import order_to_cash
from streamer.forecast.fep.model import pretrained
from streamer.forecast.fep.weights import WEIGHTS_FILE
from streamer.forecast.folder import load_model, read_folder
from streamer.training.evaluation.scoring import score
from streamer.training.pretraining import episodes, loop
from streamer.training.pretraining.designs import DESIGNS


@pytest.fixture
def logs(tmp_path, monkeypatch):
    for name, events in (("SHORT", 100), ("LONG", 200), ("LONGEST", 400)):
        monkeypatch.setattr(episodes, name, events)
    (folder := tmp_path / "logs").mkdir()
    for seed in range(2):
        events = order_to_cash(40, seed)
        columns = {"case_id": events.case_id.tolist(), "activity": events.activity.tolist()}
        pl.DataFrame(columns | {"timestamp": events.time, "shift": events.time // 10**10 % 3}).write_csv(
            folder / f"{seed}.csv"
        )
    return folder


def pretrain(logs, out, *flags):
    return main(
        [
            "pretrain",
            str(logs),
            "--out",
            str(out),
            "--steps",
            "3",
            "--checkpoint-steps",
            "1",
            "--encoder-steps",
            "1",
            *flags,
        ]
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_trains_into_a_model_that_learns_from_a_stream(logs, tmp_path, design):
    assert pretrain(logs, tmp_path / "model", "--design", design) == 0
    summary = score([load_model(tmp_path / "model")], order_to_cash(20), frozen=False).summary()
    assert summary["transitions"] > 100 and 0 < summary["nmae"] < 100


def test_an_interrupted_run_resumes_to_the_same_weights(logs, tmp_path, monkeypatch, capsys):
    losses = iter(range(99, 0, -1))  # so that the latest weights are always the best
    monkeypatch.setattr(loop, "_score", lambda *_: loop.HeldOutScore(next(losses), 0, 0))
    pretrain(logs, tmp_path / "whole")
    train = loop.Pretraining._train

    def interrupted(run, *place):
        if run.step == 2:
            raise KeyboardInterrupt
        train(run, *place)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Pretraining, "_train", interrupted)
        pretrain(logs, tmp_path / "resumed")
    assert read_folder(tmp_path / "resumed").config["pretraining"]["step"] == 2
    assert pretrain(logs, tmp_path / "resumed", "--seed", "1") == 2
    assert "other settings" in capsys.readouterr().err
    assert pretrain(logs, tmp_path / "resumed") == 0
    whole, resumed = (read_folder(tmp_path / name).files for name in ("whole", "resumed"))
    assert list(whole) == [WEIGHTS_FILE] and resumed == whole
    assert pretrain(logs, tmp_path / "resumed") == 2
    assert "finished model" in capsys.readouterr().err


def test_two_processes_under_torchrun_train_one_model(logs, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    flags = ["--out", tmp_path / "model", "--steps", "1", "--device", "cpu", "--threads", "1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # loopback
    subprocess.run([*torchrun, "-m", "streamer", "pretrain", logs, *flags], check=True, env=environment)
    assert load_model(tmp_path / "model").folder.config["pretraining"]["step"] == 1


def test_a_hold_out_that_matches_nothing_is_refused(logs, tmp_path, capsys):
    assert pretrain(logs, tmp_path / "model", "--hold-out", "nothing*") == 2
    assert "matches no file" in capsys.readouterr().err


def test_a_run_can_continue_from_earlier_weights(logs, tmp_path):
    pretrained().save(tmp_path / "earlier")
    assert pretrain(logs, tmp_path / "model", "--start-from", str(tmp_path / "earlier")) == 0
    earlier, later = (load_model(tmp_path / name).weights["intent.weight"] for name in ("earlier", "model"))
    assert 0 < abs(later - earlier).max() < 0.01
