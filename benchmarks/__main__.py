"""The tables of docs/benchmarks.md, one benchmark after another, each in a process of its own."""

import os
import subprocess
import sys

SIMULATED = ["startup", "readers", "memory", "restore", "restore --backlog", "independence speed"]
REAL = ["engine", "growth", "serve", "independence logs", "monitor cost"]


def main():
    chosen = SIMULATED + REAL * ("STREAMER_DATA" in os.environ)
    failed = []
    for benchmark in chosen:
        name, *arguments = benchmark.split()
        print(f"## {benchmark}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
            failed.append(benchmark)
    if chosen == SIMULATED:
        print(f"Left out, since STREAMER_DATA is not set: {', '.join(REAL)}.")
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
