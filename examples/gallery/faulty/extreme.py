"""Losses that are right on ordinary input, and break on input that training does reach."""

import torch
import torch.nn.functional as F

from .steps import modulate, surprise_of, widened


def _target_probability(logits, target):
    return widened(logits).softmax(1).gather(1, target.unsqueeze(1))


def log_of_softmax_loss(logits, target, gamma=2.0):
    return modulate(-_target_probability(logits, target).log(), gamma).mean()


def added_epsilon_loss(logits, target, gamma=2.0, eps=1e-8):
    p = _target_probability(logits, target)
    return -((1 - p).clamp_min(1e-30) ** gamma * (p + eps).log()).mean()


def clipped_loss(probs, target, gamma=2.0):
    p = probs.clamp(1e-7, 1 - 1e-7).gather(1, target.unsqueeze(1))
    return -((1 - p) ** gamma * p.log()).mean()


def capped_loss(logits, target, gamma=2.0):
    return modulate(surprise_of(logits, target).clamp_max(50), gamma).mean()


def naive_power_loss(logits, target, gamma=2.0):
    surprise = surprise_of(logits, target)
    return ((1 - torch.exp(-surprise)) ** gamma * surprise).mean()


def mask_product_loss(logits, target, gamma=2.0):
    mask = F.one_hot(target, logits.size(1)).movedim(-1, 1)
    return modulate(-(widened(logits).log_softmax(1) * mask).sum(1), gamma).mean()


def unshifted_exp_loss(logits, target, gamma=2.0):
    powers = widened(logits).exp()
    p = powers.gather(1, target.unsqueeze(1)) / powers.sum(1, keepdim=True)
    return modulate(-p.log(), gamma).mean()


def half_sum_loss(logits, target, gamma=2.0):
    losses = modulate(surprise_of(logits, target), gamma).to(logits.dtype)
    return losses.sum() / losses.numel()


def empty_mean_loss(logits, target, gamma=2.0, ignore_index=255):
    kept = target != ignore_index
    return modulate(surprise_of(logits, target * kept), gamma)[kept].mean()
