from typing import Annotated

from typer import Option

_SHORT_DTYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "float64": "f64"}


def command(
    loss: Annotated[str | None, Option(help="Only this loss's.")] = None,
) -> None:
    """The implementations, what each supports, and why one cannot run here."""
    from harness import losses
    from harness.report import terminal
    from harness.report.tables import Table
    from harness.stage import device_obstacles
    from harness.subjects import resolving

    sources = {name: resolving.registered(losses.named(name).name) for name in [loss] if name}
    sources = sources or {name: resolving.registered(name) for name in losses.NAMES}
    obstacles = device_obstacles()
    for name, registered in sources.items():
        rows = []
        for source in registered:
            entry = source.registration
            reasons = {
                device: source.obstacle(device) or obstacles.get((entry["framework"], device))
                for device in entry["devices"]
            }
            states = [f"{device}: {reason or 'ready'}" for device, reason in reasons.items()]
            if len(set(reasons.values())) == 1:
                states = [f"{', '.join(reasons)}: {next(iter(reasons.values())) or 'ready'}"]
            kind = entry["framework"] + (" peer" if entry["peer"] else "")
            dtypes = " ".join(_SHORT_DTYPES[dtype] for dtype in entry["dtypes"])
            rows.append([source.name, kind, dtypes, "; ".join(states)])
        terminal.print_table(Table(name, ["implementation", "kind", "dtypes", "here"], rows, 4))
