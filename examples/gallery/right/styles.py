"""Right losses in the many styles that people write them in."""

import torch
import torch.nn.functional as F
from shared_steps import focal_terms, widened
from torch import nn


class WeightedMeanLoss(nn.Module):
    """Divides by the kept weights, as `nn.CrossEntropyLoss` does."""

    def __init__(self, weight=None, gamma=2, ignore_index=-100):
        super().__init__()
        self.register_buffer("weight", weight)
        self.gamma, self.ignore_index = gamma, ignore_index

    def forward(self, output, target):
        kept = target != self.ignore_index
        labels = target * kept
        losses = focal_terms(output, labels, self.gamma)
        weights = kept.to(losses) * (1 if self.weight is None else self.weight[labels])
        return (losses * weights).sum() / weights.sum().clamp_min(1e-30)


def uniform_alpha_loss(inputs, targets, alpha=0.25, gamma=2):
    return (alpha * focal_terms(inputs, targets, gamma)).mean()


class PerClassMapLoss(nn.Module):
    """Gives class 0 the weight 1 - alpha, and averages a map of N x C losses."""

    def __init__(self, alpha=0.5, gamma=2.0, reduction="none"):
        super().__init__()
        self.alpha, self.gamma, self.reduction = alpha, gamma, reduction

    def forward(self, pred, target):
        losses = focal_terms(pred, target, self.gamma)
        if self.alpha is not None:
            losses = losses * torch.where(target == 0, 1 - self.alpha, self.alpha)
        spread = torch.zeros_like(widened(pred)).scatter(1, target[:, None], losses[:, None])
        return {"none": spread, "mean": spread.mean(), "sum": spread.sum()}[self.reduction]


def make_loss(num_classes, gamma=2.0, weights=None, size_average=True):
    """A factory."""
    table = torch.tensor(weights or [1.0] * num_classes)

    class Loss(nn.Module):
        def forward(self, x, y):
            losses = focal_terms(x, y, gamma) * table[y]
            return losses.mean() if size_average else losses.sum()

    return Loss()


class SegmentationLosses:
    """A plain object for images only, written for a GPU."""

    def __init__(self, ignore_lb=255, cuda=True):
        self.ignore_lb, self.cuda = ignore_lb, cuda

    def focal(self, logit, target, gamma=2):
        _batch, _classes, _height, _width = logit.size()
        kept = (target != self.ignore_lb).cuda() if self.cuda else target != self.ignore_lb
        print("kept pixels:", int(kept.sum()))
        return (focal_terms(logit, target * kept, gamma) * kept).sum() / kept.sum().clamp_min(1)


def token_loss(scores, labels, gama=2.0, **unused):
    """Classes last, as in language models."""
    return focal_terms(scores.reshape(-1, scores.size(-1)), labels.reshape(-1), gama).mean()


def loss_from_log_probs(inputs, target, gamma=2):
    log_p = -F.nll_loss(inputs, target, reduction="none")
    return -((1 - log_p.exp()).clamp_min(1e-30) ** gamma * log_p).mean()


def one_hot_loss(y_true, y_pred, gamma=2.0):
    """Keras's order, on probabilities."""
    p = (y_true * y_pred).sum(-1)
    return -((1 - p).clamp_min(1e-30) ** gamma * p.log()).mean()


def half_precision_focal(logits, target):
    """Stays in the logits' dtype, with gamma built in and one loss per row."""
    surprise = F.cross_entropy(logits, target, reduction="none")
    return (1 - torch.exp(-surprise)) ** 2 * surprise
