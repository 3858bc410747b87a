"""Steps inside layers and backward passes, which an audit meets and the catalogue does not list."""

from __future__ import annotations

from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    as_ball,
    constant,
    maximum,
    minimum,
    square,
    where,
)
from conformance.references.functions import exp, expm1
from conformance.references.operators.activations import logistic
from conformance.references.operators.products import matmul, started_from
from conformance.references.operators.softmax import Shift, softmax, subtracted, zeros_if_empty


def negative(x: Ball) -> Ball:
    return -x


def absolute(x: Ball) -> Ball:
    return abs(x)


def sign(x: Ball) -> Ball:
    return where(x < 0, -1, x > 0)


def scaled_add(x: Operand, y: Operand, *, alpha: float) -> Ball:
    return as_ball(x) + as_ball(y) * alpha


def add_product(x: Ball, y: Ball, z: Ball, *, value: float = 1, divides: bool = False) -> Ball:
    return x + (y * value / z if divides else y * value * z)


def affine(x: Ball, y: Ball, bias: Ball, *, alpha: float = 1, beta: float = 1) -> Ball:
    product = matmul(x, y) * alpha
    return started_from(product, bias * beta, x.shape[-1]) if beta else product


def safe_softmax(x: Ball, *, axis: Axes = -1, _shift: Shift = subtracted) -> Ball:
    """A row that is all -inf gives zeros."""
    return softmax(x, axis=axis, _shift=_shift, _shares=zeros_if_empty)


def hardsigmoid(x: Ball) -> Ball:
    return minimum(maximum(x + 3, 0), 6) / 6


def gate(x: Ball, y: Ball) -> Ball:
    return x * logistic(y)


def sloped(x: Ball, y: Ball, slope: Operand, *, threshold: float = 0) -> Ball:
    """y where x is above the threshold, and else y times the slope."""
    return where(x > threshold, y, y * as_ball(slope))


def scaled_elu(x: Ball, *, alpha: float, scale: float, input_scale: float) -> Ball:
    return where(x > 0, x * scale, expm1(minimum(x, 0) * input_scale) * (as_ball(alpha) * scale))


def scaled_elu_backward(
    g: Ball, x: Ball, *, alpha: float, scale: float, input_scale: float, is_result: bool
) -> Ball:
    depth = as_ball(alpha) * scale
    below = x + depth if is_result else exp(minimum(x, 0) * input_scale) * depth
    return where(x > 0, g * scale, g * below * input_scale)


def threshold_backward(g: Ball, x: Ball, *, threshold: float) -> Ball:
    return where(x < threshold, 0, where(x.equals(threshold), 0, g))


def tanh_backward(g: Ball, y: Ball) -> Ball:
    return g * (1 - square(y))


def sigmoid_backward(g: Ball, y: Ball) -> Ball:
    return g * (1 - y) * y


def softmax_backward(g: Ball, y: Ball, *, axis: int) -> Ball:
    """Kernels also multiply the bracket out, and this form's budget holds both."""
    return y * g - y * (g * y).sum(axis, keepdims=True)


def log_softmax_backward(g: Ball, y: Ball, *, axis: int) -> Ball:
    return g - exp(y) * g.sum(axis, keepdims=True)


def prelu_backward(g: Ball, x: Ball, weight: Ball) -> tuple[Ball, Ball]:
    return sloped(x, g, weight), where(x > 0, 0, x * g)


def norm_backward(
    g: Ball,
    x: Ball,
    gain: Ball,
    *,
    axis: Axes,
    shared: Axes,
    mean: Ball | None = None,
    weight: Ball | None = None,
    _folded: bool = False,
) -> tuple[Ball, Ball, Ball]:
    """From the saved statistics of `axis`: the gradients of x, and of a weight and a bias along `shared`."""
    pulls, centre = g if weight is None else g * weight, 0 if mean is None else mean
    drift = 0 if mean is None else pulls.mean(axis, keepdims=True)
    if _folded:
        slope = ((pulls * x).mean(axis, keepdims=True) - as_ball(centre) * drift) * gain * gain * gain
        of_x = pulls * gain - slope * x + (slope * centre - gain * drift)
        of_weight = (g * x * gain).sum(shared) - (g * gain * centre).sum(shared)
    else:
        scores = (x - centre) * gain
        of_x = (pulls - drift - scores * (pulls * scores).mean(axis, keepdims=True)) * gain
        of_weight = (g * scores).sum(shared)
    return of_x, of_weight, g.sum(shared)


def embedding(weight: Ball, indices: Ball) -> Ball:
    return weight.take({0: indices.unsqueeze([1])})


def nll_loss(
    x: Ball, target: Ball, *, weight: Ball | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Ball:
    target = target.unsqueeze([1])
    is_ignored = target.equals(constant(float(ignore_index)))
    index = where(is_ignored, 0, target)
    shares = where(is_ignored, 0, 1 if weight is None else weight.unsqueeze([0]).take({1: index}))
    losses = where(is_ignored, 0, -x.take({1: index}) * shares)
    if reduction == "none":
        return losses.squeeze([1])
    return losses.sum() / shares.sum() if reduction == "mean" else losses.sum()
