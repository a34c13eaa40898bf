"""HTML from the templates beside this file. Every value is escaped, and a page loads nothing."""

from typing import Any

import jinja2

from streamer.text import format_duration

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("streamer.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "duration": lambda seconds: "n/a" if seconds is None else format_duration(seconds),
    "percent": lambda share, digits=1: "n/a" if share is None else f"{share:.{digits}%}",
    "number": lambda number, digits=0: "n/a" if number is None else f"{number:,.{digits}f}",
}


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
