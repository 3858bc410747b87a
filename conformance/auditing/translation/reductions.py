"""Statistics, softmax and losses."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from conformance.auditing.translation.steps import Rule, Step, refuse, step, unlisted
from conformance.catalogue import OPERATORS
from conformance.references.operators import kernel_steps

_REDUCTIONS = ("none", "mean", "sum")
_NLL_LOSS = replace(
    unlisted(kernel_steps.nll_loss), differentiable=("x",), choices={"reduction": _REDUCTIONS}
)


def _operand(a: Any) -> Any:
    """A `dtype` argument converts the input first."""
    dtype = getattr(a, "dtype", None)
    return a.self if dtype is None else a.self.to(dtype)


def _axis(a: Any) -> Any:
    """No axes mean all of them, and a scalar takes an axis of 0 or -1."""
    dim = getattr(a, "dim", None)
    return None if dim in (None, [], ()) or not a.self.ndim else dim


def _reduction(operator: str, a: Any, **params: Any) -> Step:
    return step(operator, _operand(a), axis=_axis(a), keepdims=getattr(a, "keepdim", False), **params)


def _plain(operator: str) -> Rule:
    return lambda a: _reduction(operator, a)


def _spread(operator: str) -> Rule:
    return lambda a: _reduction(operator, a, ddof=1 if a.correction is None else a.correction)


def _running(operator: str) -> Rule:
    return lambda a: step(operator, _operand(a).reshape(a.self.shape or 1), axis=a.dim).giving(
        a.result.reshape(a.self.shape or 1)
    )


def _along(operator: Any, *names: str) -> Rule:
    return lambda a: step(operator, *(getattr(a, name) for name in names), axis=a.dim)


def _safe_softmax(a: Any) -> Step:
    customary = (each for each in OPERATORS["softmax"].variants if _only_shifts(each.changes))
    return step(unlisted(kernel_steps.safe_softmax, *customary), _operand(a), axis=a.dim)


def _only_shifts(changes: Any) -> bool:
    return not callable(changes) and list(changes) == ["_shift"]


def _loss(operator: str, *names: str) -> Rule:
    def rule(a: Any) -> Step:
        params = {name: getattr(a, name) for name in names}
        return step(operator, a.self, a.target, reduction=_REDUCTIONS[a.reduction], **params)

    return rule


def _loss_backward(forward: Rule) -> Rule:
    def rule(a: Any) -> Step:
        if a.result.shape != a.self.shape:
            refuse("its input is broadcast")
        return forward(a).pulling(a.grad_output)

    return rule


def _nll_loss(a: Any) -> Step:
    """Rows of classes, whatever the rank."""
    x = torch.atleast_2d(a.self).movedim(1, -1).flatten(0, -2)
    operator = _NLL_LOSS
    reduction = _REDUCTIONS[a.reduction]
    found = step(
        operator, x, a.target.flatten(), weight=a.weight, ignore_index=a.ignore_index, reduction=reduction
    )
    is_backward = hasattr(a, "grad_output")
    loss = a.grad_output if is_backward else a.result
    loss = loss.flatten() if reduction == "none" else loss
    if is_backward:
        return found.pulling(loss, torch.atleast_2d(a.result).movedim(1, -1).flatten(0, -2))
    return found.giving(loss)


_LOSSES = {
    "binary_cross_entropy": _loss("binary_cross_entropy", "weight"),
    "huber_loss": _loss("huber_loss", "delta"),
    "mse_loss": _loss("mse_loss"),
}

RULES: dict[str, Rule] = {
    **{name: _plain(name) for name in ("logsumexp", "max", "mean", "min", "nansum", "prod", "sum")},
    "amax": _plain("max"),
    "amin": _plain("min"),
    **{name: _spread(name.removesuffix("_mean")) for name in ("std", "std_mean", "var", "var_mean")},
    "linalg_vector_norm": lambda a: _reduction("vector_norm", a, ord=a.ord),
    **{name: _running(name.lstrip("_")) for name in ("cumprod", "cumsum", "logcumsumexp")},
    "_softmax": _along("softmax", "self"),
    "_log_softmax": _along("log_softmax", "self"),
    "_safe_softmax": _safe_softmax,
    "_softmax_backward_data": _along(kernel_steps.softmax_backward, "grad_output", "output"),
    "_log_softmax_backward_data": _along(kernel_steps.log_softmax_backward, "grad_output", "output"),
    **_LOSSES,
    **{f"{name}_backward": _loss_backward(rule) for name, rule in _LOSSES.items()},
    "binary_cross_entropy_with_logits": _loss("binary_cross_entropy_with_logits", "weight", "pos_weight"),
    **{f"nll_loss{rank}_{way}": _nll_loss for rank in ("", "2d") for way in ("forward", "backward")},
}
