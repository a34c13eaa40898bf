"""`streamer` with its commit broken on purpose, to show that the chaos run's check can fail."""

import sys
import time
from dataclasses import replace

from streamer.cli.main import main
from streamer.kafka.commit import Committer

whole_commit = Committer._exactly_once


def commit_in_two(committer, writer, transaction, generation):
    writer.begin()
    for records in transaction.results:
        records.write(writer)
    writer.commit()
    time.sleep(0.5)  # a wide gap, so that a short run's faults fall into it
    whole_commit(committer, writer, replace(transaction, results=[]), generation)


if __name__ == "__main__":
    Committer._exactly_once, Committer.begin = commit_in_two, lambda *_, **__: None
    sys.exit(main())
