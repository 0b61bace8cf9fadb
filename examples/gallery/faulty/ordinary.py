"""Losses that are wrong on ordinary input."""

import torch
import torch.nn.functional as F
from torch import nn

from .steps import modulate, surprise_of, widened


class BroadcastLoss(nn.Module):
    def __init__(self, weight=None, gamma=2):
        super().__init__()
        self.weight, self.gamma = weight, gamma

    def forward(self, x, y):
        losses = modulate(surprise_of(x, y), self.gamma).view(-1, 1)
        return (losses if self.weight is None else losses * self.weight[y.view(-1)]).mean()


class OverwritingLoss(nn.Module):
    def __init__(self, num_class, alpha=None, gamma=2):
        super().__init__()
        self.alpha = torch.tensor(alpha or [1.0] * num_class)
        self.gamma = gamma

    def forward(self, x, y):
        self.alpha = self.alpha.gather(0, y.view(-1))
        return (self.alpha * modulate(surprise_of(x, y).view(-1), self.gamma)).mean()


def weighted_p_loss(input, target, weight=None, gamma=2.0):
    weight = None if weight is None else weight.to(widened(input))
    surprise = F.cross_entropy(widened(input), target, weight=weight, reduction="none")
    return modulate(surprise, gamma).mean()


class MeanFirstLoss(nn.Module):
    def __init__(self, gamma=2):
        super().__init__()
        self.gamma, self.cross_entropy = gamma, nn.CrossEntropyLoss()

    def forward(self, input, target):
        return modulate(self.cross_entropy(input.double(), target), self.gamma).to(widened(input))


def detached_loss(logits, target, gamma=2.0, size_average=True):
    surprise = surprise_of(logits, target)
    losses = (1 - torch.exp(-surprise.data)) ** gamma * surprise
    return losses.mean() if size_average else losses.sum()


def counts_ignored_loss(logits, labels, gamma=2.0, ignore_lb=255):
    surprise = F.cross_entropy(widened(logits), labels, reduction="none", ignore_index=ignore_lb)
    return modulate(surprise, gamma).mean()


def sigmoid_loss(outputs, labels, gamma=2.0):
    dense = F.one_hot(labels, outputs.size(1)).to(widened(outputs))
    surprise = F.binary_cross_entropy_with_logits(widened(outputs), dense, reduction="none")
    return modulate(surprise, gamma).sum(1).mean()


def softmax_twice_loss(outputs, labels, gamma=2.0):
    return modulate(surprise_of(widened(outputs).softmax(1), labels), gamma).mean()


def wrong_axis_loss(outputs, labels, gamma=2.0):
    log_p = widened(outputs).log_softmax(0)[torch.arange(len(labels)), labels]
    return modulate(-log_p, gamma).mean()


def last_axis_loss(outputs, labels, gamma=2.0):
    """Right on rows, and silently wrong on images."""
    surprise = F.nll_loss(widened(outputs).log_softmax(-1), labels, reduction="none")
    return modulate(surprise, gamma).mean()


def ignores_gamma_loss(logits, target, gamma=2.0):
    return modulate(surprise_of(logits, target), 2).mean()


def ignores_alpha_loss(logits, target, alpha=None, gamma=2.0):
    return modulate(surprise_of(logits, target), gamma).mean()


def ignores_reduction_loss(logits, target, gamma=2.0, reduction="mean"):
    return modulate(surprise_of(logits, target), gamma).mean()


def modifies_target_loss(logits, target, gamma=2.0, ignore_index=-100):
    kept = target != ignore_index
    target[~kept] = 0
    return (modulate(surprise_of(logits, target), gamma) * kept).sum() / kept.sum().clamp_min(1)


def modifies_logits_loss(logits, target, gamma=2.0):
    logits -= logits.detach().amax(1, keepdim=True)
    return modulate(surprise_of(logits, target), gamma).mean()


class _PrecomputedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, gamma):
        with torch.enable_grad():
            leaf = logits.detach().requires_grad_()
            loss = modulate(surprise_of(leaf, target), gamma).mean()
            (ctx.gradient,) = torch.autograd.grad(loss, leaf)
        return loss.detach()

    @staticmethod
    def backward(ctx, upstream):
        return ctx.gradient, None, None


def ignores_upstream_loss(logits, target, gamma=2.0):
    return _PrecomputedGradient.apply(logits, target, gamma)


class RunningMeanLoss(nn.Module):
    previous = None

    def forward(self, logits, target, gamma=2.0):
        loss = modulate(surprise_of(logits, target), gamma).mean()
        blended = loss if self.previous is None else (loss + self.previous) / 2
        self.previous = loss.detach()
        return blended


def zeros_loss(logits, target, gamma=2.0):
    return 0 * modulate(surprise_of(logits, target), gamma).mean()


def slightly_scaled_loss(logits, target, gamma=2.0):
    return 1.001 * modulate(surprise_of(logits, target), gamma).mean()


def drops_class_tail_loss(logits, target, gamma=2.0):
    """Like a kernel that forgets the last, partial block of a wide row."""
    rows, classes = widened(logits), logits.size(1)
    whole = classes if classes < 4096 else classes // 4096 * 4096
    shifted = rows - rows.detach().amax(1, keepdim=True)
    surprise = shifted[:, :whole].logsumexp(1) - shifted.gather(1, target.unsqueeze(1)).squeeze(1)
    return modulate(surprise, gamma).mean()


def drops_late_rows_loss(logits, target, gamma=2.0):
    """Like a kernel whose grid is too small for a large batch."""
    return modulate(surprise_of(logits, target), gamma)[:20000].sum() / target.numel()
