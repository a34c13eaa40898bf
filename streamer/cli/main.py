"""The `streamer` program: picks the command, and turns what ends it into an exit status."""

import gc
import os
import signal
import sys

import streamer
from streamer.cli.commands import COMMANDS, load_command, suggestion
from streamer.cli.interrupts import interrupt_outside_compiled_calls
from streamer.errors import StreamerError
from streamer.text import printable


def program() -> int:
    """`main` in a process of its own."""
    # By default the collector would walk the libraries' objects again and again while loading and leaving.
    gc.set_threshold(100_000)
    interrupt_outside_compiled_calls()
    status = main()
    if "triton" not in sys.modules:  # training loads it, and it reports what is not collected as a leak
        gc.freeze()
    return status


def main(argv: list[str] | None = None) -> int:
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except StreamerError as mistake:
        return _refuse(str(mistake))
    except OSError as error:
        if error.filename is None:
            raise
        return _refuse(f"cannot use {error.filename}: {error.strerror}.")
    return status


def _refuse(message: str) -> int:
    print("streamer:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 2


def _dispatch(argv: list[str]) -> int:
    match argv:
        case [] | ["-h" | "--help", *_] | ["help"]:
            print(_overview())
        case ["--version", *_]:
            from importlib.metadata import version

            print("streamer", version("forecast-streamer"))
        case ["help", name]:
            return _run(name, ["--help"])
        case [name, *arguments]:
            return _run(name, arguments)
    return 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: streamer COMMAND [OPTIONS]\n\n{streamer.__doc__}\n\nCommands:\n{commands}\n\n"
        "`streamer COMMAND --help` lists a command's options; `streamer --version` prints the version."
    )


def _run(name: str, arguments: list[str]) -> int:
    if name not in COMMANDS:
        raise StreamerError(f"unknown command {name!r}{suggestion(name, COMMANDS)}. See `streamer --help`.")

    # Imported here, since pydantic alone would triple the time that the overview takes.
    from streamer.cli import flags, logs, options, sources, threads

    command = load_command(name)
    typed = flags.parse_flags(name, command.description, options.options_of(command.settings), arguments)
    settings = sources.gather(command.settings, typed)
    logs.configure(settings.log_level, settings.log_format)
    threads.limit(settings.threads, settings.share_of_cores)
    if models := getattr(settings, "model", None):
        from streamer.forecast.folder import stored_settings
        from streamer.settings.fitted import as_fitted

        settings = as_fitted(settings, stored_settings(models))
    return command.run(settings) or 0
