"""A function with every setting in the call."""

import torch
import torch.nn.functional as F


def focal_loss(logits, target, gamma=2.0, alpha=None, reduction="mean", ignore_index=-100):
    if logits.dtype in (torch.float16, torch.bfloat16):
        logits = logits.float()
    kept = target != ignore_index
    surprise = F.cross_entropy(logits, target, reduction="none", ignore_index=ignore_index)
    miss = (1 - torch.exp(-surprise)).clamp_min(torch.finfo(logits.dtype).tiny)
    losses = miss**gamma * surprise
    if alpha is not None:
        losses = losses * torch.as_tensor(alpha).to(losses)[target * kept]
    if reduction == "none":
        return losses
    return losses.sum() / (kept.sum().clamp_min(1) if reduction == "mean" else 1)
