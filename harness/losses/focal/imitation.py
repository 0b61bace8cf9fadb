"""The focal loss with known faults switched on, to match against what some code computes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.cases import Case
from harness.losses.base import Convention, Faults
from harness.losses.focal.reference import class_weights

_MOST_BROADCAST_ROWS = 512


@torch.enable_grad()
def imitate(
    case: Case, settings: Mapping[str, Any], dtype: str, convention: Convention, faults: Faults
) -> tuple[np.ndarray, np.ndarray]:
    leaf = torch.tensor(case.logits, dtype=getattr(torch, dtype), requires_grad=True)
    classes = leaf.shape[1]
    labels, kept = _labels(case.target, classes, settings["ignore_index"], faults)
    gamma = faults.get("no-gamma", settings["gamma"])
    reduction = faults.get("no-reduction", settings["reduction"])
    alpha = None if "no-alpha" in faults else settings["alpha"]
    weights = torch.tensor(class_weights(alpha, classes, convention), dtype=leaf.dtype)
    if "overwritten" in faults and case.earlier is not None:
        weights = weights[_labels(case.earlier.target, classes, settings["ignore_index"], {})[0]]
    weight = weights[labels]

    def reduce(losses: Tensor, how: str) -> Tensor:
        losses = torch.where(kept, losses, 0)
        if how == "none":
            return losses
        total = losses.sum() if "half-sum" in faults else losses.double().sum()
        if how == "sum":
            return total
        divisor = float((weight if "mean-by-weight" in convention else kept)[kept].double().sum())
        divisor = kept.numel() if "counts-ignored" in faults else divisor
        divisor *= classes if "mean-over-classes" in convention else 1
        return total / (divisor if divisor or "empty-mean" in faults else 1)

    def modulated(p: Tensor, log_p: Tensor) -> Tensor:
        miss = (1 - p + faults.get("epsilon-in-factor", 0)).abs()
        miss = 1 - p if "naive-power" in faults else miss.clamp_min(torch.finfo(miss.dtype).tiny)
        factor = miss**gamma
        return (factor.detach() if "detached" in faults else factor) * -log_p

    scores = leaf.log_softmax(-1) if "last-axis" in faults else leaf
    rows = scores.movedim(1, -1).reshape(-1, classes)
    p, log_p, mask = _probabilities(rows, labels, faults)
    if "mean-first" in faults:
        surprise = -(log_p * mask).sum(1)
        inner = reduction if faults["mean-first"] == "reduction" else "mean"
        if "weighted-p" in faults or ("mean-by-weight" in convention and inner != "none"):
            surprise, weight_after = surprise * weight, torch.ones_like(weight)
        else:
            weight_after = weight
        surprise = reduce(surprise, inner)
        loss = modulated(torch.exp(-surprise), -surprise)
        if inner == "none":
            loss = loss * weight_after
        elif weight_after.unique().numel() > 1:
            loss = reduce(loss * weight_after, reduction)
        else:
            loss = loss * weight_after[0]
    else:
        if "weighted-p" in faults:
            p = torch.exp(log_p * weight[:, None])
        terms = modulated(p, log_p)
        losses = (torch.where(mask > 0, terms, 0) if "late-pick" in faults else terms * mask).sum(1)
        if smoothing := settings.get("label_smoothing"):
            uniform = -(_log_probabilities(rows, faults) * weights).mean(1)
            losses = (1 - smoothing) * losses * weight + smoothing * uniform
        elif _acts(faults.get("by-position"), alpha):
            losses = losses * weights
        elif "by-position-cycled" in faults:
            losses = losses * weights[torch.arange(len(losses)) % classes]
        elif _acts(faults.get("broadcast"), alpha):
            if reduction == "none":
                losses = losses[:_MOST_BROADCAST_ROWS, None] * weight
            else:  # the same sum, without the N x N matrix
                losses = losses.sum() * weight / (len(losses) if reduction == "mean" else 1)
        else:
            losses = losses * weight
        loss = reduce(losses, reduction)

    upstream = torch.tensor(case.upstream, dtype=loss.dtype)
    loss.backward(upstream.flatten().expand_as(loss) if loss.ndim else upstream.mean())
    gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
    return loss.detach().double().numpy(), gradient.double().numpy()


def _acts(when: str | None, alpha: Any) -> bool:
    """Some code weighs with ones when it has no alpha, and some skips the step."""
    return when == "always" or (when == "if given" and alpha is not None)


def _labels(
    target: np.ndarray, classes: int, ignore_index: int, faults: Faults
) -> tuple[Tensor, Tensor]:
    labels = torch.tensor(target.astype(np.int64)).flatten()
    instead = faults.get("no-ignore-index")
    if instead == "clamped":
        labels = labels.clamp(0, classes - 1)
    kept = labels != {None: ignore_index, "default": -100}.get(instead, 2**62)
    return labels * kept, kept


def _probabilities(rows: Tensor, labels: Tensor, faults: Faults) -> tuple[Tensor, Tensor, Tensor]:
    """p, log(p) and a mask to sum them with: one column each, or all if the code is dense."""
    if "cap-logits" in faults:
        rows = rows.clamp(-faults["cap-logits"], faults["cap-logits"])
    if "cap-shifted" in faults:
        shifted = rows - rows.detach().amax(1, keepdim=True)
        # Paddle's backward pass takes no notice of its cap.
        rows = shifted + (shifted.clamp_min(-faults["cap-shifted"]) - shifted).detach()
        rows = torch.where(shifted.isinf(), -faults["cap-shifted"], rows)
    mask = torch.zeros_like(rows).scatter(1, labels[:, None], 1)
    if faults.get("sigmoid") in ("sum", "mean"):
        log_p = -torch.nn.functional.binary_cross_entropy_with_logits(rows, mask, reduction="none")
        share = 1 / rows.shape[1] if faults["sigmoid"] == "mean" else 1
        return log_p.exp(), log_p, torch.full_like(mask, share)

    log_p = _log_probabilities(rows, faults)
    p = log_p.exp()
    if "log-of-softmax" in faults or faults.get("softmax-twice") == "log":
        p = rows.softmax(1)
    if "unshifted-exp" in faults:
        p = rows.exp() / rows.exp().sum(1, keepdim=True)
    if faults.get("log-of-softmax") == "all":
        log_p = p.log()
    if faults.keys() & {"mask-product", "late-pick", "epsilon-in-mask"}:
        mask = mask + faults.get("epsilon-in-mask", 0)
    else:
        p, log_p, mask = (values.gather(1, labels[:, None]) for values in (p, log_p, mask))
    if faults.get("log-of-softmax") == "target" or "unshifted-exp" in faults:
        log_p = p.log()
    return (*_guarded(p, log_p, faults), mask)


def _log_probabilities(rows: Tensor, faults: Faults) -> Tensor:
    if "last-axis" in faults:
        return rows
    if "sigmoid" in faults:
        return torch.nn.functional.logsigmoid(rows)
    if "softmax-twice" in faults:
        return rows.softmax(1).log_softmax(1)
    if "unshifted-logsumexp" in faults:
        return rows - rows.logsumexp(1, keepdim=True)
    return rows.log_softmax(0 if "wrong-axis" in faults else 1)


def _guarded(p: Tensor, log_p: Tensor, faults: Faults) -> tuple[Tensor, Tensor]:
    for fault, size in faults.items():
        match fault:
            case "epsilon-in-log":
                return p, (p + size).log()
            case "epsilon-in-p":
                return p + size, (p + size).log()
            case "clip-in-log":
                return p, p.clamp_min(size).log()
            case "clip-below" | "clip-both":
                p = p.clamp(size, 1 - size if fault == "clip-both" else None)
                return p, p.log()
            case "cap-log":
                log_p = log_p.clamp_min(-size)
                return log_p.exp(), log_p
    return p, log_p
