"""Loss functions, after PyTorch's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from conformance.references.ball import (
    Ball,
    Operand,
    along_axis,
    as_ball,
    constant,
    differentiated_as,
    is_nan,
    maximum,
    minimum,
    refuse_if,
    square,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.formats import FORMATS
from conformance.references.functions import exp, log, log1p, logaddexp
from conformance.references.operators.softmax import Shift, log_total, peak_of, subtracted
from conformance.references.operators.specials import unbounded, without_derivative
from conformance.references.operators.storage import Store, kept_wide, one_rounding_of
from conformance.references.regions import exact_dtype

Times = Callable[[Ball, Ball], Ball]

REDUCTIONS = ("mean", "sum", "none")


def _reduced(losses: Ball, reduction: str, count: Operand | None = None) -> Ball:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (losses.size if count is None else count)


def _weighted(weight: Ball, term: Ball) -> Ball:
    """A weight of zero drops its term, even an infinite one."""
    return weight * where(weight.equals(0), 0, term)


def _fitted(name: str, tensor: Ball | None, x: Ball) -> Operand:
    if tensor is not None and np.broadcast_shapes(tensor.shape, x.shape) != x.shape:
        raise ValueError(f"{name} has shape {tensor.shape}, which does not broadcast to x, {x.shape}.")
    return 1 if tensor is None else tensor


def _check_alike(x: Ball, target: Ball) -> None:
    if x.shape != target.shape:
        raise ValueError(f"target must have the shape of x, {x.shape}, but it has {target.shape}.")


def has_classes(target: Ball) -> bool:
    return exact_dtype(target) not in FORMATS


def cross_entropy(
    x: Ball,
    target: Ball,
    *,
    weight: Ball | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    reduction: str = "mean",
    _shift: Shift = subtracted,
    _store: Store = kept_wide,
    _times: Times = _weighted,
    _counts_every_row: bool = False,
) -> Ball:
    if x.ndim != 2 or not x.shape[1] or target.shape != (x.shape[:1] if has_classes(target) else x.shape):
        raise ValueError(
            f"x must have shape (N, C), and target hold N integers or (N, C) probabilities. "
            f"Their shapes are {x.shape} and {target.shape}."
        )
    rows, classes = x.shape
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"weight must have shape {(classes,)}, but it has {weight.shape}.")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie in [0, 1], but it is {label_smoothing}.")
    weights = along_axis(np.ones(1), 0, 2) if weight is None else weight.unsqueeze([0])
    own, spread = 1 - as_ball(label_smoothing), as_ball(label_smoothing) / classes

    def logits(x: Ball) -> tuple[Ball, Ball, Ball]:
        peak = peak_of(x, 1)
        gaps = _shift(x, peak)
        # With _times, a NaN in an ignored row reaches no gradient.
        return peak, gaps, log_total(gaps, peak, 1, _store, _times)

    if not has_classes(target):
        _, gaps, level = logits(x)
        shares = target * own + spread if label_smoothing else target
        return _reduced(_times(shares * weights, level - gaps).sum(1), reduction)

    is_ignored = target.equals(constant(float(ignore_index))).unsqueeze([1])
    index = where(is_ignored, 0, target.unsqueeze([1]))
    safe = minimum(maximum(index, 0), constant(classes - 1.0))
    chosen = weights if weight is None else weights.take({1: safe})
    count = rows if _counts_every_row else where(is_ignored, 0, chosen).sum()
    if weight is not None and reduction == "mean":  # a quotient by zero has no derivative
        x = without_derivative(x, where(is_ignored, 0, as_ball(count).equals(0)))
    peak, gaps, level = logits(x)
    losses = _times(chosen, level - _shift(x.take({1: safe}), peak))
    if label_smoothing:
        losses = _times(own, losses) + _times(weights, level - gaps).sum(1, keepdims=True) * spread
    result = _reduced(where(is_ignored, 0, losses).squeeze([1]), reduction, count)
    if label_smoothing and reduction == "mean":  # each part may be divided by a total weight of zero apart
        result = unbounded(result, as_ball(count).equals(0))
    return refuse_if(1 - index.equals(safe), "A target is neither a class nor ignore_index.", result)


def log_of_complement(x: Ball) -> Ball:
    return log1p(-x)


def log_of_difference(x: Ball) -> Ball:
    return log(1 - x)


def _is_no_probability(x: Ball) -> Ball:
    """NaN is in doubt, so an implementation may refuse it or pass it on."""
    return unbounded(where(x < 0, 1, x > 1), is_nan(x))


def binary_cross_entropy(
    x: Ball,
    target: Ball,
    *,
    weight: Ball | None = None,
    reduction: str = "mean",
    _log_complement: Callable[[Ball], Ball] = log_of_complement,
    _lowest_log: float = -100,
    _least_divisor: float = 0,
) -> Ball:
    _check_alike(x, target)
    floor = constant(float(_lowest_log))
    log_yes, log_no = log(x), _log_complement(x)
    losses = -(target * maximum(log_yes, floor) + (1 - target) * maximum(log_no, floor))

    def rule(g: Ball) -> list[Ball]:
        if _least_divisor:
            return [g * (x - target) / maximum(x * (1 - x), _least_divisor)]
        pull = target / where(target.equals(0), 1, x)
        return [g * (where(log_no < floor, 0, (1 - target) / (1 - x)) - where(log_yes < floor, 0, pull))]

    result = _reduced(with_gradient(losses, [x], rule) * _fitted("weight", weight, x), reduction)
    outside = _is_no_probability(x) + _is_no_probability(target)
    return refuse_if(outside, "x and target must lie in [0, 1].", result)


def term_by_term(x: Ball, yes: Ball, no: Ball) -> Ball:
    """-yes log σ(x) - no log σ(-x), with the logarithm that the two have in common taken once."""
    tail = log1p(exp(-abs(x)))
    value = _weighted(no, maximum(x, 0)) + _weighted(yes, maximum(-x, 0)) + (yes + no) * tail
    return differentiated_as(value, no * logaddexp(x, 0) + yes * logaddexp(-x, 0))


def with_cancellation(x: Ball, yes: Ball, no: Ball) -> Ball:
    """The usual no x + (yes + no) log(1 + exp(-x)), and its gradient (yes + no) σ(x) - yes.

    They round at the size of x and of 1, however small the loss is.
    """
    size = abs(yes) + abs(no)
    value = term_by_term(x, yes, no) + one_rounding_of(size * (abs(x) + 1)) * 2
    slope = (yes + no) * exp(-logaddexp(-x, 0)) - yes
    return with_slopes(value, (x, slope + one_rounding_of(size) * 4))


def binary_cross_entropy_with_logits(
    x: Ball,
    target: Ball,
    *,
    weight: Ball | None = None,
    pos_weight: Ball | None = None,
    reduction: str = "mean",
    _loss: Callable[[Ball, Ball, Ball], Ball] = term_by_term,
) -> Ball:
    _check_alike(x, target)
    losses = _loss(x, target * _fitted("pos_weight", pos_weight, x), 1 - target)
    return _reduced(losses * _fitted("weight", weight, x), reduction)


def kl_div(
    x: Ball, target: Ball, *, log_target: bool = False, reduction: str = "mean", _times: Times = _weighted
) -> Ball:
    if log_target:
        losses = _times(exp(target), target - x)
    else:
        losses = _times(target, log(where(target.equals(0), 1, target)) - x)
    return _reduced(losses, reduction, x.shape[0] if reduction == "batchmean" and x.ndim else None)


def mse_loss(x: Ball, target: Ball, *, reduction: str = "mean", _factor: float = 1) -> Ball:
    return _reduced(square(x - target) * _factor, reduction)


def huber_loss(
    x: Ball, target: Ball, *, delta: float = 1.0, reduction: str = "mean", _per_delta: bool = False
) -> Ball:
    if delta <= 0:
        raise ValueError(f"delta must be positive, but it is {delta}.")
    error = x - target
    slope = minimum(maximum(error, -delta), delta)
    pull = minimum(abs(error), delta)  # the size of the slope, in half the steps
    losses = with_slopes(pull * (abs(error) - pull / 2), (x, slope))
    return _reduced(losses / delta if _per_delta else losses, reduction)
