"""The program as a whole: help, exit statuses, logs and threads."""

import json
import logging
import os
import subprocess
import sys

import pytest

from streamer.cli import logs, threads
from streamer.cli.commands import COMMANDS, load_command
from streamer.cli.main import main
from streamer.cli.options import options_of
from streamer.cli.reference import reference
from tests.support.tools import ROOT

LIST_IMPORTS = """
import contextlib, sys
from streamer.cli.main import main
for command in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
print(*sys.modules, file=sys.stderr)
"""


def help_pages(*commands):
    run = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS, *commands], capture_output=True, text=True, check=True
    )
    return run.stdout, set(run.stderr.split())


def test_the_overview_lists_every_command_without_loading_any():
    page, modules = help_pages("")
    assert all(f"\n  {name} " in page for name in COMMANDS)
    assert "pydantic" not in modules


def test_no_help_page_loads_a_heavy_library():
    pages, modules = help_pages(*COMMANDS)
    assert all(f"usage: streamer {name} " in pages for name in COMMANDS)
    assert not modules & {"torch", "numpy", "polars", "numba", "kafka"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_setting_is_explained(command):
    assert [option.key for option in options_of(load_command(command).settings) if not option.meaning] == []


def test_the_settings_reference_is_current():
    assert (ROOT / "docs/configuration.md").read_text() == reference(), "run `make generate`"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["repaly"], "unknown command 'repaly' (did you mean 'replay'?)"),
        (["serve", "--brokers=b:1"], "missing --input-topic, --output-topic"),
        (["schema", "--config=absent\x1b[2J.toml"], r"cannot use absent\x1b[2J.toml: No such file"),
    ],
)
def test_a_mistake_exits_2_with_one_line(argv, message, capsys):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.split()[1][0].isdigit()


def test_a_reader_that_leaves_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([sys.executable, "-m", "streamer", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")


def test_logs_are_json_off_a_terminal_and_libraries_stay_quiet(capsys):
    logs.configure("debug", "auto")
    logging.getLogger("kafka.conn").debug("password=hunter2")
    logging.getLogger("streamer.example").info("two\nlines", extra={"partition": 3})
    entry = json.loads(capsys.readouterr().err)
    assert (entry["level"], entry["message"], entry["partition"]) == ("info", "two\nlines", 3)


def test_text_logs_escape_control_characters(capsys):
    logs.configure("info", "text")
    logging.getLogger("streamer.example").warning("case %s", "\x1b[2J100%")
    assert capsys.readouterr().err.endswith(" warning: case \\x1b[2J100%\n")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ({}, None),
    ],
)
def test_the_cpu_limit_is_read_from_either_kind_of_cgroup(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert threads.cpu_limit(tmp_path) == cores


def test_the_thread_count_reaches_the_libraries():
    script = (
        "from streamer.cli.threads import limit; limit(3); import polars; print(polars.thread_pool_size())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"


def test_a_command_can_leave_cores_to_its_other_threads(monkeypatch):
    monkeypatch.setattr(threads.os, "environ", {})
    monkeypatch.setattr(threads, "cpu_limit", lambda: 6)
    threads.limit(None, share=0.5)
    assert threads.os.environ["OMP_NUM_THREADS"] == "3"
