"""Any peer under `torch.compile`, specialised to each shape.

The attribute `MODULE__FUNCTION` is that function of a sibling module, and
`MODULE__FUNCTION__autotuned` the same with max-autotune.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

import torch
import torch._dynamo

# Past its default of eight shapes, torch.compile would stop compiling.
torch._dynamo.config.recompile_limit = 10_000
torch._dynamo.config.accumulated_recompile_limit = 10_000
# CUDA graphs would add a copy of the logits to every call.
_AUTOTUNE = "max-autotune-no-cudagraphs"


@cache
def __getattr__(name: str) -> Callable[..., torch.Tensor]:
    if name.startswith("_") or "__" not in name:
        raise AttributeError(name)
    module, function, *tuned = name.split("__")
    eager = getattr(import_module(f"implementations.peers.{module}"), function)
    return torch.compile(eager, dynamic=False, mode=_AUTOTUNE if tuned else "default")
