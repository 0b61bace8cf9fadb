"""A sibling that `styles.py` imports."""

import torch


def widened(logits):
    return logits.float() if logits.element_size() == 2 else logits


def focal_terms(logits, labels, gamma):
    log_p = widened(logits).log_softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1)
    return -((1 - log_p.exp()).clamp_min(torch.finfo(log_p.dtype).tiny) ** gamma) * log_p
