"""One batch of the focal loss, step by step, as the `onehot` implementation computes it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from harness.cases import Case
from harness.report.tables import Table
from implementations import arguments, onehot, torch_composed

MOST_ROWS, MOST_CLASSES = 8, 8
_GAMMAS = (0.0, 0.5, 1.0, 2.0, 5.0)


def steps_of(case: Case) -> dict[str, np.ndarray]:
    """Each named step, with one row for each position."""
    seen: dict[str, torch.Tensor] = {}

    def note(name: str, step: torch.Tensor) -> torch.Tensor:
        return seen.setdefault(name, step)

    settings = case.settings
    rows = np.moveaxis(case.logits, 1, -1).reshape(-1, case.logits.shape[1])
    logits = note("logits", torch.tensor(rows, dtype=torch.float64, requires_grad=True))
    target = note("target", torch.tensor(case.target.astype(np.int64)).flatten())
    checked = arguments.checked_settings(
        settings["gamma"], settings["reduction"], settings["ignore_index"]
    )
    loss = torch_composed.softmax_loss(
        logits, target, settings["alpha"], checked, onehot.pick, note
    )
    note("gradient", torch.autograd.grad(note("loss", loss).sum(), logits)[0])
    return {name: step.detach().numpy() for name, step in seen.items()}


def tables(steps: Mapping[str, np.ndarray], settings: Mapping[str, Any]) -> list[Table]:
    target = steps["target"][:MOST_ROWS]
    is_kept = target != settings["ignore_index"]
    total = steps["logits"].shape[1]
    classes = list(dict.fromkeys([*target[is_kept].tolist(), *range(min(total, MOST_CLASSES))]))
    classes = sorted(classes[:MOST_CLASSES])

    def by_class(title: str, values: np.ndarray, form: str, for_ignored_too: bool = False) -> Table:
        rows = [
            [
                str(row),
                *(
                    format(value, form) if kept or for_ignored_too else ""
                    for value in values[row, classes]
                ),
            ]
            for row, kept in enumerate(is_kept)
        ]
        return Table(title, ["row", *(f"class {index}" for index in classes)], rows)

    columns = {
        "p": steps["p"],
        "log p": steps["log p"],
        f"(1 - p)**{settings['gamma']:g}": steps["factor"],
        "alpha": steps.get("alpha", np.ones_like(steps["p"])),
        "loss": steps["losses"],
    }
    per_row = [
        [
            str(row),
            str(label),
            *(f"{values[row]:.6f}" if kept else "ignored" for values in columns.values()),
        ]
        for row, (label, kept) in enumerate(zip(target, is_kept, strict=True))
    ]
    return [
        by_class("1. Logits", steps["logits"], ".4f", for_ignored_too=True),
        by_class("2. Softmax", np.exp(steps["log-softmax"]), ".4f"),
        by_class("3. One-hot mask of the target", steps["mask"].astype(int), "d"),
        Table(
            "4. Target probability, its log, the focal factor, alpha, and the row's loss",
            ["row", "target", *columns],
            per_row,
        ),
        by_class("5. Gradient of the reduced loss", steps["gradient"], ".6f", for_ignored_too=True),
    ]


def conclusion(steps: Mapping[str, np.ndarray], settings: Mapping[str, Any]) -> str:
    kept = np.count_nonzero(steps["target"] != settings["ignore_index"])
    return f"Reduced loss, the {settings['reduction']} over {kept:,} rows: {steps['loss']:.6f}"


def curves(steps: Mapping[str, np.ndarray], settings: Mapping[str, Any]) -> Any:
    """The unweighted loss against p for several gammas, with the batch's rows marked."""
    import seaborn as sns
    from matplotlib.figure import Figure

    from harness.report import plots

    p = torch.linspace(0.005, 0.999, 300, dtype=torch.float64)
    logits, target = torch.stack([p, 1 - p], 1).log(), torch.zeros(len(p), dtype=torch.int64)
    shown = np.flatnonzero(steps["target"][:MOST_ROWS] != settings["ignore_index"])
    marks = steps["p"][shown], -steps["factor"][shown] * steps["log p"][shown]
    with plots.style():
        figure = Figure((8, 4), layout="constrained")
        axes = figure.subplots()
        for gamma in sorted({*_GAMMAS, settings["gamma"]}):
            losses = onehot.focal_loss(logits, target, gamma=gamma, reduction="none")
            width = 2.5 if gamma == settings["gamma"] else 1
            sns.lineplot(
                x=p.numpy(), y=losses.numpy(), label=f"gamma {gamma:g}", linewidth=width, ax=axes
            )
        sns.scatterplot(x=marks[0], y=marks[1], color="black", zorder=3, ax=axes)
        for row, *place in zip(shown, *marks, strict=True):
            axes.annotate(str(row), (place[0], place[1]), xytext=(4, 4), textcoords="offset points")
        axes.set(xlabel="target probability p", ylabel="loss before alpha")
        return plots.as_plot("The loss against p. The numbered dots are the batch's rows.", figure)
