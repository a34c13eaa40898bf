"""What every benchmark shares: its parts on the command line, the real logs, a timer and Markdown tables."""

import argparse
import os
import sys
import time
from pathlib import Path


def print_table(rows):
    """Rows are dictionaries with the same keys. Each is printed as soon as it is ready."""
    for number, row in enumerate(rows):
        lines = [row.values()] if number else [row, ["---"] * len(row), row.values()]
        print(*(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
    print()


def timed(work):
    """The result, and the seconds of wall clock and of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def real_data():
    if "STREAMER_DATA" not in os.environ:
        sys.exit("Set STREAMER_DATA to the folder of real logs that docs/benchmarks.md describes.")
    return Path(os.environ["STREAMER_DATA"])


def evaluation_logs():
    return sorted((real_data() / "eval").glob("*.parquet"))


def parser_of(description, parts):
    """`parts` maps names to functions. All of them run unless some are named."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", metavar="|".join(parts), type=parts.__getitem__, default=[*parts.values()]
    )
    return parser
