"""Right steps that the faulty losses share, so that each shows its own fault alone."""

import torch
import torch.nn.functional as F


def widened(logits):
    return logits.float() if logits.element_size() == 2 else logits


def surprise_of(logits, target):
    return F.cross_entropy(widened(logits), target, reduction="none")


def modulate(surprise, gamma):
    return (1 - torch.exp(-surprise)).clamp_min(
        torch.finfo(surprise.dtype).tiny
    ) ** gamma * surprise
