"""Reductions and scans along the last axis."""

import numba
import numpy as np

from .device import (
    BF16,
    BLOCK,
    Array,
    as_rows,
    assume_dense_rows,
    assume_unit_stride,
    blocks,
    empty,
    load,
    padded,
    row_mean,
    row_sum,
    running_sum,
    spans,
    store,
    through,
    whole,
)
from .entries import BFLOAT16, FLOAT32, Switched, switches_of
from .moments import moments


@numba.guvectorize("void(f4[:], f4[:])", "(n)->()")
def _kahan(x: Array, total: Array) -> None:
    total[0] = lost = np.float32(0)
    for value in x:
        term = value - lost
        after = total[0] + term
        lost = (after - total[0]) - term
        total[0] = after


def _tree(x: Array, keep_odd: bool) -> Array:
    while x.shape[-1] > 1:
        x = padded(x, 2) if keep_odd else whole(x, 2)
        x = x[..., ::2] + x[..., 1::2]
    return x


class Sum(Switched):
    def forward(self, x: Array) -> Array:
        v = load(assume_unit_stride(x) if self.on("unit-stride") else x)
        total = self.total(v)
        if self.on("accumulator-not-cleared"):
            total += empty(total.shape)
        if self.on("last-rows-unwritten"):  # a grid of `rows // 4` programs
            done = total.size // 4 * 4
            as_rows(total)[done:] = empty((total.size - done, 1))
        if self.on("input-as-scratch"):
            x[..., :1] = total
        return store(total[..., 0], x, self.on("truncating-store"))

    def total(self, v: Array) -> Array:
        match self.switch:
            case "sequential":
                return running_sum(v, np.float32)
            case "pairwise" | "tree-drops-odd-element":
                return _tree(v, keep_odd=self.on("pairwise"))
            case "kahan":
                return np.asarray(_kahan(v))[..., None]
            case "float64":
                return v.sum(-1, np.float64, keepdims=True)
            case "vector-loads-drop-tail":
                return row_sum(whole(v, 4))
            case "one-block-of-1024":
                return row_sum(v[..., :1024])
            case "bfloat16-accumulator":
                return running_sum(v, BF16)
            case "bfloat16-atomic-adds":
                return running_sum(blocks(v).sum(-1), BF16)
        return row_sum(v)

    def backward(self, dy: Array, x: Array) -> Array:
        return store(np.broadcast_to(load(dy)[..., None], x.shape), x)


class Mean(Switched):
    def __init__(self, switch: str) -> None:
        super().__init__(switch)
        self.first_length = 0

    def forward(self, x: Array) -> Array:
        v, n = load(assume_dense_rows(x) if self.on("dense-rows") else x), x.shape[-1]
        self.first_length = self.first_length or n
        match self.switch:
            case "times-reciprocal":
                mean = row_sum(v) * np.float32(1 / n)
            case "padding-in-divisor":
                mean = row_mean(padded(v))
            case "mean-of-block-means":
                sizes = blocks(np.ones(n, np.float32)).sum(-1)
                mean = row_mean(blocks(v).sum(-1) / sizes)
            case "length-cached-from-first-call":
                mean = row_sum(v) / self.first_length
            case "count-in-bfloat16":
                mean = row_sum(v) / through(np.float32(n), BF16)
            case _:
                mean = row_mean(v)
        return store(mean[..., 0], x)

    def backward(self, dy: Array, x: Array) -> Array:
        n = x.size if self.on("backward-divides-by-all-elements") else x.shape[-1]
        return store(np.broadcast_to(load(dy)[..., None] / n, x.shape), x)


class Var(Switched):
    def spread(self, x: Array, ddof: float) -> tuple[Array, Array, np.float32]:
        v = load(x, np.float64 if self.on("float64") else np.float32)
        mean, squares = moments(v, self.switch)
        freedom = np.float32(max(x.shape[-1] - (0 if self.on("ddof-ignored") else ddof), 0))
        return v - mean, squares / freedom, freedom

    def forward(self, x: Array, ddof: float) -> Array:
        return store(self.spread(x, ddof)[1][..., 0], x)

    def backward(self, dy: Array, x: Array, ddof: float) -> Array:
        centred, _, freedom = self.spread(x, 0 if self.on("backward-ignores-ddof") else ddof)
        return store(2 * load(dy)[..., None] * centred / freedom, x)


class Std(Var):
    """A port of `numpy.std`, whose ddof is 0."""

    def deviation(self, x: Array) -> tuple[Array, Array, np.float32]:
        centred, variance, freedom = self.spread(x, 1 if self.on("unbiased") else 0)
        return centred, np.sqrt(variance + (1e-8 if self.on("stray-epsilon") else 0)), freedom

    def forward(self, x: Array) -> Array:
        return store(self.deviation(x)[1][..., 0], x)

    def backward(self, dy: Array, x: Array) -> Array:
        centred, deviation, freedom = self.deviation(x)
        factor = 2 if self.on("backward-lacks-half") else 1
        return store(factor * load(dy)[..., None] / freedom * (centred / deviation), x)


class Max(Switched):
    def forward(self, x: Array) -> Array:
        larger = np.fmax if self.on("fmax-drops-nan") else np.maximum
        lanes = larger.reduce(blocks(load(x), other=0 if self.on("padded-with-zero") else -np.inf), -2)
        starts = {"starts-at-flt-min": np.finfo(np.float32).tiny, "starts-at-lowest-half": -65504}
        return store(larger.reduce(lanes, -1, initial=starts.get(self.switch, -np.inf)), x)


class VectorNorm(Switched):
    def norm(self, v: Array) -> Array:
        if self.on("block-norms-added"):
            return row_sum(np.sqrt(np.square(blocks(v, 256)).sum(-1)))
        if self.on("squares-in-float16"):
            return np.sqrt(row_sum(through(v * v, np.float16)))
        return np.sqrt(row_sum(v * v))

    def forward(self, x: Array) -> Array:
        return store(self.norm(load(x))[..., 0], x)

    def backward(self, dy: Array, x: Array) -> Array:
        return store(load(dy)[..., None] * (load(x) / self.norm(load(x))), x)


class Cumsum(Switched):
    def scan(self, v: Array) -> Array:
        carry = np.zeros_like(v[..., :1])
        for span in spans(v.shape[-1], 2 * BLOCK):
            local = v[..., span].cumsum(-1)
            v[..., span] = local + carry
            carry = local[..., -1:] + (0 if self.on("carry-of-one-block") else carry)
            if self.on("carry-read-from-output"):
                carry = through(carry, BF16)
        return v

    def forward(self, x: Array) -> Array:
        return store(self.scan(load(x)), x)

    def backward(self, dy: Array, x: Array) -> Array:
        step = 1 if self.on("backward-not-reversed") else -1
        return store(self.scan(load(dy[..., ::step]))[..., ::step], x)


_LAST = {"axis": -1}
_sum = switches_of("sum", Sum, params=_LAST)
_mean = switches_of("mean", Mean, params=_LAST)
_var = switches_of("var", Var, params=_LAST)
_std = switches_of("std", Std, params=_LAST)
_max = switches_of("max", Max, params=_LAST)
_norm = switches_of("vector_norm", VectorNorm, params=_LAST)
_cumsum = switches_of("cumsum", Cumsum, params=_LAST)

KERNELS = [
    *map(_sum, ["lanes", "sequential", "pairwise", "kahan", "float64"]),
    _sum("vector-loads-drop-tail", "tail"),
    _sum("tree-drops-odd-element", "tail"),
    _sum("one-block-of-1024", "tail"),
    _sum("last-rows-unwritten", "unwritten"),
    _sum("unit-stride", "stride"),
    _sum("bfloat16-accumulator", "accumulator", BFLOAT16),
    _sum("bfloat16-atomic-adds", "accumulator", BFLOAT16),
    _sum("truncating-store", "truncation", BFLOAT16),
    _sum("accumulator-not-cleared", "state"),
    _sum("input-as-scratch", "changed-input"),
    *map(_mean, ["lanes", "times-reciprocal"]),
    _mean("padding-in-divisor", "tail"),
    _mean("mean-of-block-means", "tail"),
    _mean("dense-rows", "stride"),
    _mean("length-cached-from-first-call", "state"),
    _mean("count-in-bfloat16", "precision", FLOAT32),
    _mean("backward-divides-by-all-elements", "scale"),
    *map(_var, ["two-pass", "welford", "welford-in-lanes", "float64"]),
    _var("one-pass", "one-pass"),
    _var("ddof-ignored", "ddof"),
    _var("backward-ignores-ddof", "ddof"),
    _var("padding-in-variance", "mask"),
    _var("merge-without-cross-term", "rescale"),
    _std("two-pass"),
    _std("unbiased", "ddof"),
    _std("one-pass-clamped", "one-pass"),
    _std("stray-epsilon", "epsilon"),
    _std("backward-lacks-half", "scale"),
    _max("lanes"),
    _max("padded-with-zero", "mask"),
    _max("starts-at-flt-min", "mask"),
    _max("starts-at-lowest-half", "mask"),
    _max("fmax-drops-nan", "nan"),
    _norm("lanes"),
    _norm("block-norms-added", "rescale"),
    _norm("squares-in-float16", "overflow", BFLOAT16),
    _cumsum("blocks-with-carry"),
    _cumsum("carry-of-one-block", "rescale"),
    _cumsum("carry-read-from-output", "accumulator", BFLOAT16),
    _cumsum("backward-not-reversed", "gradient-term"),
]
