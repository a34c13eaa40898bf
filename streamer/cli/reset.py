"""Clear a stopped group's offsets, case histories and all that it has learned.

The input, the forecasts and the dead letters stay, so serving the input again repeats its forecasts.
"""

import sys

from streamer.workflows.settings.kafka import ResetSettings


def run(settings: ResetSettings) -> None:
    from streamer.workflows.reset import reset

    def confirm(topics: list[str]) -> bool:
        if settings.yes or not topics or not sys.stdin.isatty():
            return True
        print(f"Delete {', '.join(topics)}? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    deleted = reset(settings, confirm)
    print(f"Deleted the group's offsets and {', '.join(deleted)}." if deleted else "The group has no state.")
