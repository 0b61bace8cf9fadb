"""Small cases whose values and gradients were worked out from the definitions at 120 digits."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import Case
from harness.precision import rounded

_EXTREME = (
    *("fractional-gamma", "confidently-wrong", "masked-class", "large-offset", "all-ignored"),
    *("one-class", "saturated"),
)


@cache
def records(loss: str) -> list[dict[str, Any]]:
    everything = json.loads(Path(__file__).with_suffix(".json").read_text())
    return [record for record in everything if record["loss"] == loss]


def cases(loss: str, dtype: str) -> Iterator[Case]:
    for record in records(loss):
        exact = np.array(record["logits"], dtype=np.float64)
        logits = rounded(exact, dtype)
        if np.any(np.isinf(logits) & np.isfinite(exact)):
            continue  # the dtype cannot hold this case
        target, settings = np.array(record["target"]), dict(record["options"])
        if target.shape == logits.shape:
            target = rounded(target, dtype)
        elif np.any(target == -100):
            settings["ignore_index"] = -100
        upstream = record["upstream"]
        yield Case(
            record["name"],
            logits,
            target,
            dtype,
            settings,
            np.array(upstream, dtype=np.float64) if isinstance(upstream, list) else upstream,
            severity="extreme" if record["name"] in _EXTREME else "ordinary",
            is_unusual=record["name"] == "one-class",
        )
