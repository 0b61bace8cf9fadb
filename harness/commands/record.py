import re
import subprocess
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from harness.errors import UsageError


def command(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ASV OPTIONS]...", help="Passed to `asv run`.")
    ] = None,
    loss: Annotated[str | None, typer.Option(help="Only this loss.")] = None,
) -> None:
    """Adds to asv's history: `asv run`, on a machine that is named after its hardware.

    A clean checkout of HEAD is timed in this environment, and anything else in one that asv builds.
    """
    if find_spec("asv") is None:
        raise UsageError("recording needs asv: install lossbench[asv]")
    from asv.machine import Machine, MachineCollection

    from harness import git, losses, machine
    from harness.request import Request
    from harness.stage import staged

    arguments = arguments or []
    if loss:
        arguments.append(rf"--bench=\.({losses.named(loss).suite_name}|Environment)\.")
    with staged(Request()) as stage:
        hardware = machine.hardware(stage.gpu)
    name = re.sub(r"\W+", "-", machine.label(hardware)).strip("-").lower()
    MachineCollection.save(
        name,
        Machine.get_defaults()
        | {"machine": name, "cpu": hardware["cpu"]}
        | ({"gpu": hardware["gpu"]} if hardware["gpu"] else {}),
    )
    is_clean = not git.run("status", "--porcelain", "--untracked-files=no")
    if is_clean and _names_no_commits(arguments):
        arguments = ["--python=same", f"--set-commit-hash={git.commit('HEAD')}", *arguments]
    asv = [sys.executable, "-m", "asv", "run", "--show-stderr", f"--machine={name}", *arguments]
    raise typer.Exit(min(subprocess.run(asv).returncode, 1))


def _names_no_commits(arguments: list[str]) -> bool:
    from asv.commands import make_argparser

    given = make_argparser()[0].parse_args(["run", *arguments])
    return not (given.range or given.set_commit_hash or given.env_spec)
