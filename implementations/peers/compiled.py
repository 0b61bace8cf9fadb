"""The stock forms under `torch.compile`, specialised to each shape."""

from collections.abc import Callable

import torch
import torch._dynamo

from implementations.peers import forms

# Past its default of eight shapes, torch.compile would stop compiling.
torch._dynamo.config.recompile_limit = 10_000
torch._dynamo.config.accumulated_recompile_limit = 10_000


def _compiled(form: Callable[..., torch.Tensor], mode: str) -> Callable[..., torch.Tensor]:
    return torch.compile(form, dynamic=False, fullgraph=True, mode=mode)


log_softmax = _compiled(forms.log_softmax, "default")
cross_entropy = _compiled(forms.cross_entropy, "default")
logsumexp = _compiled(forms.logsumexp, "default")

# CUDA graphs would add a copy of the logits to every call.
_AUTOTUNE = "max-autotune-no-cudagraphs"
log_softmax_autotuned = _compiled(forms.log_softmax, _AUTOTUNE)
cross_entropy_autotuned = _compiled(forms.cross_entropy, _AUTOTUNE)
logsumexp_autotuned = _compiled(forms.logsumexp, _AUTOTUNE)
