"""`init`: the files that guard a loss in a user's own repository."""

import json
import os
import re
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from harness import git, losses
from harness.errors import UsageError
from harness.request import Request
from harness.results import Result
from harness.subjects.source import split_location
from harness.templates import render


def installed_source() -> str:
    """Where this lossbench came from, as pip takes it, without any password."""
    try:
        record = json.loads(metadata.distribution("lossbench").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        record = {}
    if "url" not in record:
        raise UsageError("cannot tell where lossbench was installed from: name it with --source")
    parts = urlsplit(record["url"])
    host = parts.netloc if parts.username == "git" else parts.netloc.rpartition("@")[2]
    url = urlunsplit(parts._replace(netloc=host))
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return url + (f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else "")


def generated_files(request: Request, checked: Result, source: str) -> dict[Path, str]:
    """By their paths from the repository's root."""
    root, document = git.root(), checked.document
    (entry,), loss = document["implementations"], document["checks"][0]["loss"]
    location = _from_root(entry["name"], root)
    options: dict[str, Any] = {
        "loss": None if request.reference else loss,
        "reference": request.reference and _from_root(request.reference, root),
        "convention": list(entry["convention"] or ["standard"]),
        "allow": list(request.allow),
        "arguments": dict(request.arguments),
        "input": request.input,
        "framework": request.framework,
    }
    options = {name: value for name, value in options.items() if value}
    flags = [
        flag
        for name, value in options.items()
        for flag in (
            [f"--arg={key}={literal!r}" for key, literal in value.items()]
            if name == "arguments"
            else [f"--{name}={','.join(value) if isinstance(value, list) else value}"]
        )
    ]
    if "${{" in "".join((location, source, *flags)):
        raise UsageError("a workflow would take '${{' for an expression: rename what holds it")

    extras = "asv,paddle" if entry.get("framework") == "paddle" else "asv"
    url = Path(source).resolve().as_uri() if Path(source).exists() else source
    url = url.replace("git+file:///", "git+file://localhost/")  # pip before 24 wants a host there
    requirements = [
        f"torch=={metadata.version('torch').partition('+')[0]}",
        f"lossbench[{extras}] @ {url}",
    ]
    stem = re.sub(r"\W+", "_", Path(split_location(location)[0]).name.removesuffix(".py"))
    values = {
        "location": location,
        "options": options,
        "flags": flags,
        "requirements": requirements,
        "project": root.name,
        "suite": "Loss" if request.reference else losses.named(loss).suite_name,
    }
    return {
        Path("tests", f"test_{stem}_agrees.py"): render("init/test.py.jinja", **values),
        Path("benchmarks", "__init__.py"): "",
        Path("benchmarks", f"{stem}_suite.py"): render("init/suite.py.jinja", **values),
        Path("asv.conf.json"): render("init/asv.conf.json.jinja", **values),
        Path(".asv", ".gitignore"): "*\n!.gitignore\n",
        Path(".github", "workflows", "lossbench.yml"): render("init/workflow.yml.jinja", **values),
    }


def _from_root(location: str, root: Path) -> str:
    where, name = split_location(location)
    if not where.endswith(".py"):
        return location
    if not Path(where).resolve().is_relative_to(root):
        raise UsageError(f"{where} is outside this repository")
    return ":".join(
        filter(None, (Path(os.path.relpath(Path(where).resolve(), root)).as_posix(), name))
    )
