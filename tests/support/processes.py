"""Servers that live as long as a test."""

import subprocess
from contextlib import contextmanager

from tests.support.web import eventually


@contextmanager
def running(command, log, *, ready, **options):
    """Start a program and wait until `ready()` is true. Fails with its output if it ends before that."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        eventually(lambda: process.poll() is not None or ready())
        assert process.poll() is None, log.read_text()[-3000:]
        yield process
    finally:
        process.kill()
        process.wait()
