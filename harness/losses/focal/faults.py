"""The known ways to get the focal loss wrong. `imitation` computes each of them."""

from harness.losses.base import Fault

_EPSILONS = (1e-44, 0.2)
_CAPS = (2.0, 2500.0)
_USE_LOG_SOFTMAX = "take log(p) from log_softmax, which needs no guard, and p as its exp"


def _guard(cause: str, size_range: tuple[float, float], cure: str = _USE_LOG_SOFTMAX) -> Fault:
    return Fault("epsilon", cause, cure, is_extreme=True, size_range=size_range)


def _ignored(cause: str, **details: object) -> Fault:
    fault = Fault("ignored-setting", cause, "use the setting, or remove it from the signature")
    return fault._replace(**details)  # type: ignore[arg-type]


FAULTS = {
    "by-position": Fault(
        "alpha-by-position",
        "alpha is applied by batch position, not by class, so it also crashes unless N equals C",
        "weigh each row with alpha[target]",
        choices=("always", "if given"),
    ),
    "by-position-cycled": Fault(
        "alpha-by-position",
        "alpha is applied by batch position, not by class",
        "weigh each row with alpha[target]",
    ),
    "broadcast": Fault(
        "alpha-broadcast",
        "alpha[target] and the losses broadcast to N x N, so every weight meets every row",
        "give both the shape (N,) before multiplying them",
        choices=("always", "if given"),
    ),
    "overwritten": Fault(
        "alpha-overwritten",
        "alpha is overwritten with alpha[target], so each call depends on the earlier one",
        "keep alpha[target] in a local variable",
    ),
    "weighted-p": Fault(
        "weighted-p",
        "p is recovered from a weighted cross-entropy, which gives p**alpha",
        "take p from the unweighted cross-entropy, and apply alpha afterwards",
    ),
    "mean-first": Fault(
        "mean-first",
        "the cross-entropy is averaged before it is modulated, so no row gets its own focal factor",
        "compute it with reduction='none', and reduce last",
        choices=("reduction", "mean"),
    ),
    "detached": Fault(
        "detached-factor",
        "the focal factor is detached, so the gradient lacks its term",
        "remove the .detach(), .data or no_grad from (1 - p)**gamma",
        gradient_only=True,
    ),
    "softmax-twice": Fault(
        "softmax-twice",
        "softmax is applied twice",
        "give cross_entropy or log_softmax the raw logits",
        choices=("both", "log"),
    ),
    "wrong-axis": Fault(
        "wrong-axis", "softmax runs over the batch, not the classes", "take it over the class axis"
    ),
    "last-axis": Fault(
        "wrong-axis",
        "softmax runs over the last axis, but the target is picked from axis 1",
        "use one class axis for both, or refuse input with more than two axes",
    ),
    "sigmoid": Fault(
        "sigmoid",
        "a sigmoid is used where softmax was meant",
        "use log_softmax over the classes, or check it with --loss sigmoid-focal",
        choices=("target", "sum", "mean"),
    ),
    "counts-ignored": Fault(
        "ignored-in-denominator",
        "ignored rows are counted in the mean's denominator",
        "divide the sum by the number of kept rows",
    ),
    "no-alpha": _ignored("alpha is accepted and ignored"),
    "no-gamma": _ignored(
        "gamma is accepted and ignored: it acts as {size:g}", choices=(2.0, 0.0, 1.0)
    ),
    "no-reduction": _ignored(
        "reduction is accepted and ignored: it acts as {size!r}", choices=("mean", "sum", "none")
    ),
    "no-ignore-index": _ignored(
        "ignore_index is accepted and ignored", choices=("default", "none", "clamped")
    ),
    "naive-power": Fault(
        "nan-gradient",
        "the gradient is NaN for gamma below 1 once p rounds to 1, where the slope of "
        "(1 - p)**gamma is infinite",
        "clamp 1 - p to at least finfo(dtype).tiny before the power",
        is_extreme=True,
        gradient_only=True,
    ),
    "log-of-softmax": Fault(
        "log-softmax-underflow",
        "log(softmax(x)) underflows to log(0) on a confidently wrong row",
        _USE_LOG_SOFTMAX,
        is_extreme=True,
        choices=("target", "all"),
    ),
    "mask-product": Fault(
        "nan-on-inf",
        "a -inf logit gives NaN, because the one-hot mask multiplies it by 0",
        "pick the target with gather or where, not with a product",
        is_extreme=True,
    ),
    "late-pick": Fault(
        "nan-on-inf",
        "a -inf logit gives a NaN gradient, because every class is modulated before one is picked",
        "pick the target's log-probability first",
        is_extreme=True,
        gradient_only=True,
    ),
    "unshifted-exp": Fault(
        "exp-overflow",
        "exp(x) overflows or underflows, because the row's maximum is not subtracted first",
        _USE_LOG_SOFTMAX,
        is_extreme=True,
    ),
    "unshifted-logsumexp": Fault(
        "large-offset",
        "x - logsumexp(x) loses its digits when the logits share a large offset",
        "use log_softmax, or subtract the row's maximum first",
        is_extreme=True,
    ),
    "empty-mean": Fault(
        "nan-when-nothing-kept",
        "the mean is 0 / 0 when every label is ignored",
        "divide by the number of kept rows, clamped to at least 1",
        is_extreme=True,
    ),
    "half-sum": Fault(
        "half-overflow",
        "the losses are summed in half precision, which overflows past 65,504",
        "compute the loss from logits.float()",
        is_extreme=True,
    ),
    "epsilon-in-log": _guard("an epsilon of {size:g} is added to p inside the log", _EPSILONS),
    "epsilon-in-p": _guard("an epsilon of {size:g} is added to p", _EPSILONS),
    "clip-in-log": _guard("p is clipped at an epsilon of {size:g} inside the log", _EPSILONS),
    "clip-below": _guard("p is clipped at an epsilon of {size:g}", _EPSILONS),
    "clip-both": _guard("p is clipped to within an epsilon of {size:g} of 0 and 1", _EPSILONS),
    "cap-log": _guard("-log(p) is capped at {size:g}", _CAPS),
    "cap-shifted": _guard(
        "logits are capped at {size:g} below the row's maximum, as by Paddle's log_softmax",
        _CAPS,
        "compute log(p) as x - max - log(sum(exp(x - max)))",
    ),
    "cap-logits": _guard("logits are clipped to +-{size:g}", _CAPS, "remove the clip"),
    "epsilon-in-mask": _guard(
        "an epsilon of {size:g} is added to the one-hot mask", _EPSILONS, "use an exact mask"
    ),
    "epsilon-in-factor": _guard(
        "an epsilon of {size:g} is added to 1 - p",
        _EPSILONS,
        "clamp 1 - p to at least finfo(dtype).tiny instead",
    ),
}
