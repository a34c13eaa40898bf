"""What the probes report."""

import time
from collections.abc import Callable

from streamer import metrics


class Health:
    """Loops write, the web server's threads read. Each loop (`part`) is judged on its own.

    A loop that waits for a broker or restores state keeps beating: it is healthy but not ready.
    """

    def __init__(self, patience: float = 120.0, clock: Callable[[], float] = time.monotonic) -> None:
        self._patience = patience
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._waits: dict[str, str | None] = {}

    def beat(self, part: str) -> None:
        """The loop has come round again, with or without records."""
        self._beats[part] = self._clock()

    def ready(self, part: str) -> None:
        self._set(part, None)

    def not_ready(self, part: str, reason: str) -> None:
        """The reason is shown on a port without authentication."""
        self._set(part, reason)

    def stalls(self) -> list[str]:
        """Why the process should be restarted; empty when it is healthy."""
        ages = {part: self._clock() - beat for part, beat in self._beats.copy().items()}
        return [f"{part}: no progress for {age:.0f} s" for part, age in ages.items() if age > self._patience]

    def waits(self) -> list[str]:
        """Why the process is not at work; empty when it is ready."""
        if not self._waits:
            return ["starting"]
        return self.stalls() + [f"{part}: {reason}" for part, reason in self._waits.copy().items() if reason]

    def _set(self, part: str, reason: str | None) -> None:
        self.beat(part)
        self._waits[part] = reason
        metrics.READY.set(not self.waits())
