"""The Jinja templates. Those for HTML escape every value."""

import json
import shlex
from functools import cache
from typing import Any

import jinja2


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness"),
        autoescape=jinja2.select_autoescape(["html.jinja"], default_for_string=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"python": repr, "json": json.dumps, "shell": shlex.join}
    return environment


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)
