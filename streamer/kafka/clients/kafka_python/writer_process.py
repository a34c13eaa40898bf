"""A kafka-python writer in a process of its own.

The library runs some 25 µs of Python for each record that it sends, about as long as the engine takes for
an event. In one process the two would take turns at the GIL. Apart, they take a core each.
"""

from __future__ import annotations

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any

from streamer.kafka.clients.connection import Connection
from streamer.kafka.clients.errors import Interrupted
from streamer.kafka.clients.kafka_python.config import log
from streamer.kafka.clients.kafka_python.writer import KafkaPythonWriter
from streamer.kafka.clients.protocol import GroupGeneration, Offset

if TYPE_CHECKING:
    from streamer.events.raw import Headers

_ANSWERED = {"open", "flush", "commit"}  # a failure of any other call is the answer to the next of these


class WriterProcess:
    def __init__(self, connection: Connection, transactional_id: str | None, topics: set[str]) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        self._topics = topics
        try:
            self._call("open", log.getEffectiveLevel(), connection, transactional_id, topics)
        except Exception:
            self.close()
            raise

    def begin(self) -> None:
        self._call("begin")

    def send_offsets(self, topic: str, offsets: Mapping[int, Offset], generation: GroupGeneration) -> None:
        self._call("send_offsets", topic, offsets, generation)

    def send(
        self,
        topic: str,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers],
    ) -> None:
        self._topics.add(topic)
        self._call("send", topic, partition, keys, values, headers)

    def flush(self) -> None:
        self._call("flush")

    def commit(self) -> None:
        self._call("commit")

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _call(self, method: str, *arguments: object) -> None:
        try:
            pickle.dump((method, arguments), self._process.stdin)
            if method != "begin":  # so that the other process works while this one does
                self._process.stdin.flush()
            if method not in _ANSWERED:
                return
            failure, lines = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise Interrupted(f"the writer's process ended with status {self._process.wait()}") from None
        for line in lines:
            log.handle(line)
        if failure:
            raise failure


def _serve(calls: IO[bytes], answers: IO[bytes]) -> None:
    """Until the other process closes its end, which it also does by dying."""
    writer, failure, lines = None, None, SimpleQueue[logging.LogRecord]()
    log.addHandler(QueueHandler(lines))
    while True:
        method, arguments = pickle.load(calls)
        try:
            if method == "open":
                log.setLevel(arguments[0])
                writer = KafkaPythonWriter(*arguments[1:])
            elif not failure:
                getattr(writer, method)(*arguments)
        except Exception as error:
            failure = error
        if method in _ANSWERED:
            pickle.dump((failure, [lines.get() for _ in range(lines.qsize())]), answers)
            answers.flush()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # the service has a last batch to commit after either
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()
    gc.set_threshold(100_000)  # a record's future is several objects, and lives until its answer
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        _serve(sys.stdin.buffer, sys.stdout.buffer)
    os._exit(0)  # nothing is worth waiting for
