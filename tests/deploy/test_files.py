"""Deployment files that no server here can run are at least current and well formed."""

import json
import subprocess
from pathlib import Path

from deploy.dashboard import dashboard_json
from streamer.cli.commands import load_command
from streamer.cli.flags import parse_flags
from streamer.cli.options import options_of
from tests.support.chart import CHART
from tests.support.tools import ROOT, tool


def test_the_dashboard_is_current():
    assert (CHART / "files/dashboard.json").read_text() == dashboard_json() + "\n", "run `make generate`"


def test_compose_accepts_the_stack_and_what_it_names_exists():
    command = [tool("docker-compose"), f"--file={ROOT}/deploy/compose.yaml", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command))["services"]
    for service in services.values():
        assert all(Path(volume["source"]).is_file() for volume in service.get("volumes", []))
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
    name, *flags = services["streamer"]["command"]
    assert parse_flags(name, "", options_of(load_command(name).settings), flags)["input_topic"] == "orders"
