"""How soon the program answers: `--help`, and the demo's first forecast on a first and a later run.

python -m benchmarks.startup
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables import print_table

STREAMER = Path(sys.executable).with_name("streamer")


def seconds_until(text: str, *arguments: str, **variables: str) -> float:
    """From the start of the command to the first line of output that holds the text."""
    started = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([STREAMER, *arguments], env=os.environ | variables, text=True, **pipes) as process:
        next(line for line in process.stdout if text in line)
        seconds = time.perf_counter() - started
        process.terminate()
    return seconds


def rows() -> Iterator[dict[str, str]]:
    for command in ("--help", "serve --help"):
        median = statistics.median(seconds_until("usage", *command.split()) for _ in range(7))
        yield {
            "command": f"`streamer {command}`",
            "until": "the page (median of 7)",
            "seconds": f"{median:.2f}",
        }
    with tempfile.TemporaryDirectory() as cache:
        for run in ("nothing compiled yet", "a later run"):
            seconds = seconds_until("→", "demo", "--port=0", NUMBA_CACHE_DIR=cache)
            until = "the first forecast of a next activity"
            yield {"command": f"`streamer demo`, {run}", "until": until, "seconds": f"{seconds:.1f}"}


if __name__ == "__main__":
    print_table(rows())
