"""Layer, RMS, group and L2 normalisation."""

import numpy as np

from .device import (
    BF16,
    Array,
    as_rows,
    assume_dense_rows,
    assume_unit_stride,
    blocks,
    empty,
    keep_bits,
    load,
    padded,
    row_mean,
    row_sum,
    running_sum,
    store,
    through,
    whole,
)
from .entries import BFLOAT16, FLOAT32, Switched, switches_of
from .moments import moments


class Norm(Switched):
    def inverse_root(self, variance: Array, eps: float) -> Array:
        eps = variance.dtype.type(eps)
        match self.switch:
            case "eps-outside-root":
                return 1 / (np.sqrt(variance) + eps)
            case "eps-as-floor":
                return 1 / np.sqrt(np.maximum(variance, eps))
            case "eps-missing":
                return 1 / np.sqrt(variance)
            case "eps-hard-coded":
                return 1 / np.sqrt(variance + 1e-6)
        a = variance + eps
        root = 1 / np.sqrt(a)
        match self.switch:
            case "rsqrt-estimate":
                return keep_bits(root, 12)
            case "newton-rsqrt":
                estimate = keep_bits(root, 14)
                return estimate * (1.5 - 0.5 * (a * estimate) * estimate)
            case "rstd-in-bfloat16":
                return through(root, BF16)
        return root

    def standardise(self, x: Array, eps: float) -> tuple[Array, Array]:
        v = load(x, np.float64 if self.on("float64") else np.float32)
        mean, squares = moments(v, self.switch)
        rstd = self.inverse_root(squares / (v.shape[-1] - self.on("unbiased")), eps)
        return (v - mean) * rstd, rstd

    def input_gradient(self, scaled: Array, unit: Array, rstd: Array) -> Array:
        shift = 0 if self.on("backward-lacks-mean-term") else row_mean(scaled)
        stretch = 0 if self.on("backward-lacks-variance-term") else row_mean(scaled * unit)
        return (scaled - shift - unit * stretch) * rstd

    def over_rows(self, terms: Array) -> Array:
        """The gradient of a weight or a bias."""
        columns = as_rows(terms).T
        match self.switch:
            case "dweight-in-bfloat16":
                return running_sum(columns, BF16)[:, 0]
            case "dweight-of-last-program":  # a store where an atomic add belongs
                return blocks(columns, 4)[:, -1].sum(-1)
            case "dweight-not-cleared":
                return columns.sum(-1) + empty(columns.shape[:1])
        return columns.sum(-1)


class LayerNorm(Norm):
    def forward(self, x: Array, weight: Array, bias: Array, eps: float) -> Array:
        unit, _ = self.standardise(assume_dense_rows(x) if self.on("dense-rows") else x, eps)
        y = unit * load(weight) + load(bias)
        if self.on("tail-unwritten"):
            tail = y[..., y.shape[-1] // 8 * 8 :]
            tail[...] = empty(tail.shape)
        return store(y, x, self.on("truncating-store"))

    def backward(self, dy: Array, x: Array, weight: Array, bias: Array, eps: float) -> tuple[Array, ...]:
        unit, rstd = self.standardise(x, 1e-12 if self.on("backward-has-other-eps") else eps)
        g = load(dy)
        if self.on("backward-applies-weight-last"):
            dx = self.input_gradient(g, unit, rstd) * load(weight)
        else:
            dx = self.input_gradient(g * load(weight), unit, rstd)
        return store(dx, x), store(self.over_rows(g * unit), weight), store(self.over_rows(g), bias)


class RmsNorm(Norm):
    def rstd(self, v: Array, eps: float) -> Array:
        squares, n = v * v, v.shape[-1]
        match self.switch:
            case "padding-in-divisor":
                mean = row_mean(padded(squares))
            case "vector-loads-drop-tail":
                mean = row_sum(whole(squares, 8)) / n
            case "lanes-in-bfloat16":
                mean = row_sum(running_sum(blocks(squares, 32).swapaxes(-1, -2), BF16)[..., 0]) / n
            case "squares-in-float16":
                mean = row_mean(through(squares, np.float16))
            case "eps-added-to-sum":
                mean, eps = row_mean(squares), eps / n
            case "sequential":
                mean = running_sum(squares, np.float32) / n
            case _:
                mean = row_mean(squares)
        return self.inverse_root(mean, eps)

    def forward(self, x: Array, weight: Array, eps: float) -> Array:
        rstd = self.rstd(load(x), eps)
        unit = load(assume_unit_stride(x) if self.on("second-pass-unit-stride") else x) * rstd
        if self.on("rounded-before-weight"):
            unit = through(unit, x.dtype)
        y = store(unit * (load(weight) + self.on("weight-plus-one")), x, self.on("truncating-store"))
        if self.on("normalised-in-place"):
            x[...] = unit
        return y

    def backward(self, dy: Array, x: Array, weight: Array, eps: float) -> tuple[Array, Array]:
        rstd = self.rstd(load(x), 0 if self.on("backward-lacks-eps") else eps)
        g = load(assume_dense_rows(dy) if self.on("backward-dense-dy") else dy)
        unit, scaled = load(x) * rstd, g * (load(weight) + self.on("weight-plus-one"))
        stretch = 0 if self.on("backward-lacks-variance-term") else row_mean(scaled * unit)
        dweight = self.over_rows(g * (load(x) if self.on("dweight-from-raw-input") else unit))
        return store((scaled - unit * stretch) * rstd, x), store(dweight, weight)


class GroupNorm(Norm):
    def grouped(self, x: Array, groups: int) -> Array:
        return x.reshape(len(x), groups, -1)

    def per_channel(self, values: Array, x: Array, groups: int) -> Array:
        if self.on("weight-lacks-group-offset"):
            values = np.tile(values[: len(values) // groups], groups)
        return load(values).reshape(-1, *[1] * (x.ndim - 2))

    def forward(self, x: Array, weight: Array, bias: Array, groups: int, eps: float) -> Array:
        source = assume_dense_rows(x) if self.on("channels-last-ignored") else x
        unit = self.standardise(self.grouped(source, groups), eps)[0].reshape(x.shape)
        return store(unit * self.per_channel(weight, x, groups) + self.per_channel(bias, x, groups), x)

    def backward(
        self, dy: Array, x: Array, weight: Array, bias: Array, groups: int, eps: float
    ) -> tuple[Array, ...]:
        unit, rstd = self.standardise(self.grouped(x, groups), eps)
        g = load(dy)
        dx = self.input_gradient(self.grouped(g * self.per_channel(weight, x, groups), groups), unit, rstd)
        others = (0, *range(2, x.ndim))
        dweight = (g * unit.reshape(x.shape)).sum(others)
        return store(dx.reshape(x.shape), x), store(dweight, weight), store(g.sum(others), bias)


class L2Normalize(Switched):
    def divisor(self, v: Array, eps: np.float32) -> Array:
        squares = row_sum(v * v)
        match self.switch:
            case "eps-added":
                return np.sqrt(squares) + eps
            case "eps-under-root":
                return np.sqrt(np.maximum(squares, eps))
        return np.maximum(np.sqrt(squares), eps)

    def forward(self, x: Array, eps: float) -> Array:
        return store(load(x) / self.divisor(load(x), np.float32(eps)), x)

    def backward(self, dy: Array, x: Array, eps: float) -> Array:
        g, divisor = load(dy), self.divisor(load(x), np.float32(eps))
        unit = load(x) / divisor
        along = np.where(divisor <= np.float32(eps), 0, unit * row_sum(g * unit))
        return store((g if self.on("backward-lacks-projection") else g - along) / divisor, x)


_layer = switches_of("layer_norm", LayerNorm)
_rms = switches_of("rms_norm", RmsNorm)
_group = switches_of("group_norm", GroupNorm)
_l2 = switches_of("l2_normalize", L2Normalize)

KERNELS = [
    *map(_layer, ["two-pass", "welford", "welford-in-lanes", "newton-rsqrt", "float64"]),
    _layer("padding-in-variance", "mask", hidden=True),
    _layer("padding-in-divisor", "tail", hidden=True),
    _layer("tail-unwritten", "unwritten", hidden=True),
    _layer("dense-rows", "stride"),
    _layer("one-pass", "one-pass"),
    _layer("unbiased", "ddof"),
    _layer("merge-without-cross-term", "rescale"),
    _layer("eps-outside-root", "epsilon"),
    _layer("eps-hard-coded", "epsilon"),
    _layer("eps-missing", "epsilon"),
    _layer("backward-has-other-eps", "epsilon"),
    _layer("mean-in-bfloat16", "precision", FLOAT32),
    _layer("rsqrt-estimate", "precision", FLOAT32),
    _layer("squares-summed-in-bfloat16", "accumulator", BFLOAT16),
    _layer("dweight-in-bfloat16", "accumulator", BFLOAT16),
    _layer("truncating-store", "truncation", BFLOAT16),
    _layer("backward-lacks-mean-term", "gradient-term"),
    _layer("backward-applies-weight-last", "gradient-term"),
    _layer("dweight-of-last-program", "gradient-term"),
    *map(_rms, ["lanes", "sequential", "newton-rsqrt", "rounded-before-weight"]),
    _rms("padding-in-divisor", "tail", hidden=True),
    _rms("vector-loads-drop-tail", "tail", hidden=True),
    _rms("second-pass-unit-stride", "stride"),
    _rms("backward-dense-dy", "stride"),
    _rms("eps-added-to-sum", "epsilon"),
    _rms("eps-as-floor", "epsilon"),
    _rms("backward-lacks-eps", "epsilon"),
    _rms("lanes-in-bfloat16", "accumulator", BFLOAT16),
    _rms("squares-in-float16", "overflow", BFLOAT16),
    _rms("rstd-in-bfloat16", "precision", FLOAT32),
    _rms("truncating-store", "truncation", BFLOAT16),
    _rms("weight-plus-one", "scale"),
    _rms("normalised-in-place", "changed-input"),
    _rms("backward-lacks-variance-term", "gradient-term"),
    _rms("dweight-from-raw-input", "gradient-term"),
    _rms("dweight-not-cleared", "state"),
    *map(_group, ["two-pass", "welford-in-lanes"]),
    _group("one-pass-clamped", "one-pass"),
    _group("unbiased", "ddof"),
    _group("weight-lacks-group-offset", "index"),
    _group("channels-last-ignored", "stride"),
    _group("backward-lacks-variance-term", "gradient-term"),
    _l2("lanes"),
    _l2("eps-added", "epsilon"),
    _l2("eps-under-root", "epsilon"),
    _l2("backward-lacks-projection", "gradient-term"),
]
