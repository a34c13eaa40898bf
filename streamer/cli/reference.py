"""The reference of all settings, as Markdown. `make generate` writes it to docs/configuration.md."""

from collections import defaultdict

from streamer.cli.commands import COMMANDS, load_command
from streamer.cli.options import Option, options_of

_INTRODUCTION = """\
<!-- Written by `make generate` from the settings classes. Change those, not this file. -->
# Configuration

Every setting can be given in three ways. A flag beats a variable, and a variable beats the file.

| kind of setting | flag | variable | key in the `--config` file |
|---|---|---|---|
| a value | `--input-topic orders` | `STREAMER_INPUT_TOPIC=orders` | `input_topic = "orders"` |
| a switch | `--frozen`, `--no-frozen` | `STREAMER_FROZEN=true` | `frozen = true` |
| a list (`...` below) | `--model a --model b` | `STREAMER_MODEL='["a", "b"]'` | `model = ["a", "b"]` |
| pairs | `--where region=EU` | `STREAMER_WHERE='{"region": "EU"}'` | `where = { region = "EU" }` |

- The file is TOML, and `STREAMER_CONFIG` can name it too. One file may serve several commands: each takes
  the keys that it knows. A key that no command knows is an error.
- A list from a stronger source replaces the weaker one's. Pairs are merged.
- A variable may also hold one bare value or pair instead of JSON. An empty variable counts as unset.
- A `DURATION` is seconds, or has units (`90s`, `15m`, `1h30m`, `30d`, `2w`), or is ISO 8601 (`PT5M`).
- A `SIZE` is bytes, or has a unit (`500MB`, `256MiB`, `256Mi`).
- Exit status: 0 for success and after `serve`'s SIGTERM, 2 for a mistake that the message explains.
"""


def reference() -> str:
    groups: dict[str, dict[str, Option]] = defaultdict(dict)
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for command in COMMANDS:
        for option in options_of(load_command(command).settings):
            groups[option.group].setdefault(option.key, option)
            users[option.group][command] = None
    sections = (
        _section(title, list(users[title]), list(groups[title].values()))
        for title in sorted(groups, key=lambda title: title == "General")
    )
    return "\n".join([_INTRODUCTION, *sections])


def _section(title: str, commands: list[str], options: list[Option]) -> str:
    scope = "every command" if len(commands) == len(COMMANDS) else ", ".join(f"`{name}`" for name in commands)
    rows = "".join(f"| {' | '.join(_cells(option))} |\n" for option in options)
    return f"## {title}\n\nFor {scope}.\n\n| setting | default | meaning |\n|---|---|---|\n{rows}"


def _cells(option: Option) -> list[str]:
    if option.is_table:
        name = f"`[[{option.key}]]` in the file"
    elif option.style.positional:
        name = f"`{option.metavar}` (key `{option.key}`)"
    else:
        value = "" if option.is_switch else f" {option.metavar}{'...' if option.is_list else ''}"
        name = f"`{option.flag}{value}`"
    default = "required" if option.field.is_required() else option.default and f"`{option.default}`"
    return [cell.replace("|", "\\|") for cell in (name, default, option.meaning)]


if __name__ == "__main__":
    print(reference(), end="")
