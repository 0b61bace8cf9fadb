"""The report's plots, each an SVG image in a data URL, where no text can act as markup."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from harness.report import formatting
from harness.report.summary import Summary, logits_bytes
from harness.timing.timed_call import BOTH, FORWARD

MOST_PLOTTED_CELLS = 48
_MOST_PANELS, _MOST_NAME_CHARACTERS = 4, 28


class Plot(NamedTuple):
    caption: str
    url: str


@contextmanager
def style() -> Iterator[None]:
    settings: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9.5}
    with sns.axes_style("whitegrid"), mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the font
        yield


def as_plot(caption: str, figure: Figure) -> Plot:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return Plot(caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())


def timing_plots(summary: Summary) -> dict[str, list[Plot]]:
    """By section."""
    frame = pd.DataFrame(summary.document["timings"])
    if frame.empty:
        return {}
    names = list(dict.fromkeys(frame["implementation"]))
    frame["implementation"] = frame["implementation"].map(
        dict(zip(names, _short(names), strict=True))
    )
    rows = summary.document["timings"]
    frame["cell"] = [formatting.cell_label(row) for row in rows]
    frame["logits_bytes"] = list(map(logits_bytes, rows))
    frame["memory"] = frame["peak_bytes"] / frame["logits_bytes"]
    frame["batch size"], frame["classes"] = frame["shape"].str[0], frame["shape"].str[1]
    order = list(dict.fromkeys(frame["implementation"]))
    colours = sns.color_palette("colorblind" if len(order) <= 10 else "husl", len(order))
    palette = dict(zip(order, colours, strict=True))
    both = frame[frame["pass"] == BOTH]
    with style():
        return {
            "Speed-up": [_heat_map(frame, order)],
            "Scaling": [
                *_curves(both, "batch size", "classes", palette),
                *_curves(both, "classes", "batch size", palette),
            ],
            "Memory": [_memory(frame, order)],
        }


def _short(names: list[str]) -> list[str]:
    most = _MOST_NAME_CHARACTERS
    # A legend leaves out a label that starts with an underscore.
    short = [f"…{name[-most:]}" if len(name) > most else name.lstrip("_") for name in names]
    return [f"{name} ({i + 1})" if short.count(name) > 1 else name for i, name in enumerate(short)]


def _evenly(values: list[Any], most: int) -> list[Any]:
    picks = np.unique(np.linspace(0, len(values) - 1, most).round().astype(int))
    return [values[pick] for pick in picks]


def _heat_map(frame: pd.DataFrame, order: list[str]) -> Plot:
    all_cells = list(dict.fromkeys(frame["cell"]))
    cells = _evenly(all_cells, MOST_PLOTTED_CELLS)
    passes = [BOTH, FORWARD] if len(order) <= 7 else [BOTH]
    figure = Figure((10, 1.5 + 0.26 * len(cells) + 0.6 * (len(order) > 5)), layout="constrained")
    reach = max(np.abs(np.log2(frame["ratio"])).max(), 1)
    for axes, pass_ in zip(figure.subplots(1, len(passes), squeeze=False)[0], passes, strict=True):
        ratios = frame[frame["pass"] == pass_].pivot_table("ratio", "cell", "implementation")
        ratios = ratios.reindex(index=cells, columns=order)
        sns.heatmap(
            np.log2(ratios),
            annot=ratios.map(formatting.times).to_numpy(),
            fmt="",
            cmap="RdBu",
            vmin=-reach,
            vmax=reach,
            cbar=False,
            linewidths=0.5,
            xticklabels=True,
            yticklabels=pass_ == BOTH,
            ax=axes,
        )
        axes.set(title=pass_, xlabel="", ylabel="")
        axes.grid(False)
        axes.tick_params(axis="y", rotation=0)
        axes.set_xticklabels(axes.get_xticklabels(), rotation=25, ha="right")
    caption = (
        "The baseline's time over each implementation's. A blank is a cell that was not timed."
    )
    if len(cells) < len(all_cells):
        caption += f" {len(cells)} of {len(all_cells):,} cells are shown, evenly spaced."
    return as_plot(caption, figure)


def _curves(frame: pd.DataFrame, along: str, fixed: str, palette: dict[str, Any]) -> Iterator[Plot]:
    flat = frame[frame["shape"].str.len() == 2]
    for (device, dtype), rows in flat.groupby(["device", "dtype"], sort=False):
        lengths = rows.groupby(fixed)[along].nunique()
        if not (values := list(lengths[lengths > 1].index)):
            continue
        values = _evenly(values, _MOST_PANELS)
        figure = Figure((min(10, 3 + 3 * len(values)), 2.9), layout="constrained")
        panels = figure.subplots(1, len(values), sharey=True, squeeze=False)[0]
        for axes, value in zip(panels, values, strict=True):
            shown = rows[rows[fixed] == value]
            sns.lineplot(
                shown,
                x=along,
                y="median_s",
                hue="implementation",
                hue_order=list(palette),
                palette=palette,
                marker="o" if lengths[value] < 16 else None,
                errorbar=None,
                legend=axes is panels[-1],
                ax=axes,
            )
            axes.set(xscale="log", yscale="log", title=f"{fixed}: {value:,}", ylabel="")
            axes.set_xticks(_evenly(sorted(set(shown[along])), 4))
            # Room for a few labels, also where all times are nearly alike.
            axes.set_ylim(rows["median_s"].min() / 1.7, rows["median_s"].max() * 1.7)
            if rows["median_s"].max() < 30 * rows["median_s"].min():
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.yaxis.set_major_formatter(FuncFormatter(lambda time, _: formatting.seconds(time)))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_minor_formatter(NullFormatter())
        sns.move_legend(panels[-1], "upper left", bbox_to_anchor=(1, 1), title=None, frameon=False)
        yield as_plot(f"Forward+backward time over {along}: {dtype}, {device}.", figure)


def _memory(frame: pd.DataFrame, order: list[str]) -> Plot:
    largest = frame["cell"][frame["logits_bytes"].idxmax()]
    figure = Figure((8, 1.1 + 0.45 * len(order)), layout="constrained")
    axes = figure.subplots()
    sns.barplot(
        frame[frame["cell"] == largest],
        x="memory",
        y="implementation",
        hue="pass",
        hue_order=[BOTH, FORWARD],
        order=order,
        palette="colorblind",
        errorbar=None,
        ax=axes,
    )
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.2fx", padding=3)  # type: ignore[arg-type]
    axes.set(xlabel="extra memory over the logits' size", ylabel="")
    axes.margins(x=0.1)
    sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), title=None, frameon=False)
    return as_plot(f"Peak extra memory of one call, gradient included, at {largest}.", figure)
