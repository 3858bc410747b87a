"""Normalisation, distances, products and losses."""

import numpy as np

from oracle import rows
from oracle.formulas import each_of, formula, inexact, objects, of, promoted
from oracle.functions import exp, log, log1p, logaddexp, sqrt
from oracle.real import INF, above, real, total
from oracle.rows import along, largest, reduced, weighted

AFFINE = ("x", "weight", "bias")


def pair(value):
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def over_axes(values, x, axis):
    """Lays values with the extents of some axes of x along those axes."""
    axes = rows.axes_of(x, axis)
    return values.reshape([n if a in axes else 1 for a, n in enumerate(x.shape)])


def affine(x, axis, weight, bias):
    x = x if weight is None else objects(x * over_axes(weight, x, axis))
    return x if bias is None else x + over_axes(bias, x, axis)


def standardized(x, axis, eps):
    def of_row(row):
        centre, spread = rows.mean(row), sqrt(rows.variance(row) + eps)
        return [(value - centre) / spread for value in row]

    return along(of_row, x, axis)


@formula()
def l2_normalize(x, axis=-1, eps=1e-12):
    def of_row(row):
        size = rows.norm(row, 2)
        divisor = size if size.is_nan or above(size, eps) else real(eps)
        return [value / divisor for value in row]

    return along(of_row, x, axis)


@formula()
def softmax(x, axis=-1):
    return along(rows.softmax, x, axis)


@formula()
def log_softmax(x, axis=-1):
    return along(rows.log_softmax, x, axis)


@formula(gradients=AFFINE, dtype=of(inexact, "x"))
def layer_norm(x, weight=None, bias=None, axis=-1, eps=1e-5):
    return affine(standardized(x, axis, eps), axis, weight, bias)


@formula(gradients=AFFINE, dtype=of(inexact, "x"))
def rms_norm(x, weight=None, axis=-1, eps=1e-6):
    sizes = reduced(lambda row: sqrt(rows.mean([v * v for v in row]) + eps), x, axis, keepdims=True)
    return affine(objects(x / sizes), axis, weight, None)


@formula(gradients=AFFINE, dtype=of(inexact, "x"))
def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not make {groups} groups.")
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    return affine(standardized(grouped, range(2, grouped.ndim), eps).reshape(x.shape), 1, weight, bias)


@formula(gradients=AFFINE, dtype=of(inexact, "x"))
def instance_norm(x, weight=None, bias=None, eps=1e-5):
    if np.prod(x.shape[2:]) == 1:
        raise ValueError("One spatial element has no spread.")
    return group_norm(x, x.shape[1], weight, bias, eps)


def batch_norm_dtypes(arguments):
    running = [arguments[name].dtype for name in ("running_mean", "running_var") if name in arguments]
    return inexact(arguments["x"]), *running


@formula(gradients=AFFINE, dtype=batch_norm_dtypes)
def batch_norm(x, weight=None, bias=None, running_mean=None, running_var=None, training=True, **options):
    momentum, eps = real(options.get("momentum", 0.1)), options.get("eps", 1e-5)
    others = (0, *range(2, x.ndim))
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("The running statistics are missing.")
    if not training:
        spread = each_of(sqrt, running_var + eps)
        return affine((x - over_axes(running_mean, x, 1)) / over_axes(spread, x, 1), 1, weight, bias)
    if x.size == x.shape[1]:
        raise ValueError("One value per channel has no spread.")
    y = affine(standardized(x, others, eps), 1, weight, bias)
    if running_mean is None:
        return y
    if not x.size:
        return y, running_mean, running_var
    mean, variance = reduced(rows.mean, x, others), reduced(lambda row: rows.variance(row, 1), x, others)
    return (
        y,
        (1 - momentum) * running_mean + momentum * mean,
        (1 - momentum) * running_var + momentum * variance,
    )


@formula(gradients=("x", "y"))
def cdist(x, y, p=2):
    if x.shape[-1] != y.shape[-1] or p < 0:
        raise ValueError(f"Shapes {x.shape} and {y.shape} have no distances of order {p}.")
    return reduced(lambda row: rows.norm(row, p), x[..., :, None, :] - y[..., None, :, :], -1)


@formula(gradients=("x", "y"))
def pairwise_distance(x, y, p=2, eps=1e-6, keepdims=False):
    return reduced(lambda row: rows.norm(row, p), x - y + eps, -1, keepdims)


@formula(gradients=("x", "y"), dtype=of(promoted, "x", "y"))
def dot(x, y):
    return np.dot(x, y)


@formula(gradients=AFFINE, dtype=of(promoted, *AFFINE))
def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    filters, depth, *kernel = weight.shape
    if x.shape[1] != depth * groups or filters % groups:
        raise ValueError(f"Shapes {x.shape} and {weight.shape} do not make {groups} groups.")
    padded = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in pair(padding))], constant_values=real(0))
    spans = [(n - 1) * gap + 1 for n, gap in zip(kernel, pair(dilation), strict=True)]
    steps = (slice(None, None, step) for step in (*pair(stride), *pair(dilation)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))[:, :, *steps]
    out = np.empty((len(x), filters, *windows.shape[2:4]), object)
    for sample, channel, i, j in np.ndindex(out.shape):
        start = channel // (filters // groups) * depth
        out[sample, channel, i, j] = total(
            (windows[sample, start : start + depth, i, j] * weight[channel]).flat
        )
    return affine(out, 1, None, bias)


def matrix_product(x, y):
    return reduced(total, x[..., :, :, None] * y[..., None, :, :], -2)


@formula(gradients=("query", "key", "value"), dtype=of(inexact, "query"))
def attention(query, key, value, mask=None, causal=False, scale=None):
    scores = matrix_product(query, key.mT) * (1 / sqrt(query.shape[-1]) if scale is None else scale)
    kept = np.tri(*scores.shape[-2:], dtype=bool) | (not causal)
    if mask is not None and mask.dtype == bool:
        kept = kept & mask
    elif mask is not None:
        scores, kept = scores + mask, kept & (mask != -INF)

    def shares(row):
        return [real(0)] * len(row) if all(score == -INF for score in row) else rows.softmax(row)

    return matrix_product(along(shares, np.where(kept, scores, real(-INF)), -1), value)


def summary(losses, reduction, count=None):
    if reduction == "none":
        return losses
    whole = total(losses.flat)
    return whole if reduction == "sum" else whole / (losses.size if count is None else count)


def or_ones(weight):
    return real(1) if weight is None else weight


@formula()
def cross_entropy(x, target, weight=None, ignore_index=-100, label_smoothing=0, reduction="mean"):
    classes, smoothing = x.shape[1], real(label_smoothing)
    weight, count = np.broadcast_to(objects(or_ones(weight)), classes), None
    counted = [True] * len(x)
    if target.ndim == 1:
        labels = [int(label.fraction) for label in target]
        counted = [label != ignore_index for label in labels]
        if any(not 0 <= label < classes for label in labels if label != ignore_index):
            raise ValueError(f"A target is not one of {classes} classes.")
        count = total(weight[label] for label in labels if label != ignore_index)
        target = objects([[real(int(label == c)) for c in range(classes)] for label in labels], x.shape)
    shares = (target * (1 - smoothing) + smoothing / classes) * weight
    losses = [
        -weighted(zip(own, rows.log_softmax(list(row)), strict=True)) if counts else real(0)
        for row, own, counts in zip(x, shares, counted, strict=True)
    ]
    return summary(objects(losses), reduction, count)


@formula()
def binary_cross_entropy(x, target, weight=None, reduction="mean"):
    def loss(p, t, w):
        if p < 0 or p > 1 or t < 0 or t > 1:
            raise ValueError("A probability is outside [0, 1].")
        return -w * (t * largest([log(p), real(-100)]) + (1 - t) * largest([log1p(-p), real(-100)]))

    return summary(each_of(loss, x, target, or_ones(weight)), reduction)


@formula()
def binary_cross_entropy_with_logits(x, target, weight=None, pos_weight=None, reduction="mean"):
    def loss(z, t, w, positive):
        if z.is_nan:
            return z * z
        return w * weighted([(positive * t, logaddexp(-z, 0)), (1 - t, logaddexp(z, 0))])

    return summary(each_of(loss, x, target, or_ones(weight), or_ones(pos_weight)), reduction)


@formula()
def kl_div(x, target, log_target=False, reduction="mean"):
    def loss(guess, t):
        return weighted([(exp(t), t - guess) if log_target else (t, log(t) - guess)])

    count = len(x) if reduction == "batchmean" and x.ndim else None
    return summary(each_of(loss, x, target), reduction, count)


@formula()
def mse_loss(x, target, reduction="mean"):
    return summary(each_of(lambda gap: gap * gap, x - target), reduction)


@formula()
def huber_loss(x, target, delta=1.0, reduction="mean"):
    if delta <= 0:
        raise ValueError("delta must be positive.")

    def loss(gap):
        return delta * (abs(gap) - real(delta) / 2) if abs(gap) > delta else gap * gap / 2

    return summary(each_of(loss, x - target), reduction)
