"""Softmax, and what is built on its two statistics: log_softmax, logsumexp and cross entropy."""

import numpy as np

from .device import (
    BF16,
    LOG2_E,
    Array,
    assume_unit_stride,
    empty,
    keep_bits,
    load,
    padded,
    row_sum,
    running_sum,
    spans,
    store,
    through,
    whole,
)
from .entries import BFLOAT16, FLOAT32, Switched, switches_of

IGNORED = -100


def finite_shift(top: Array) -> Array:
    """While all is masked, subtracting the maximum would give NaN."""
    return np.where(top == -np.inf, 0, top)


class Exponentials(Switched):
    def exp(self, x: Array) -> Array:
        match self.switch:
            case "exp2":
                return np.exp2(x * LOG2_E)
            case "log2e-of-four-digits":
                return np.exp2(x * np.float32(1.443))
            case "exponentials-in-float16":
                return through(np.exp(x), np.float16)
        return np.exp(x)

    def statistics(self, v: Array) -> tuple[Array, Array]:
        """What is subtracted from each row, and the sum of the exponentials after that."""
        if self.switch.startswith("online"):
            return self.online(v)
        v = padded(v, other={"padded-with-zero": 0, "padded-with-minus-1e4": -1e4}.get(self.switch, -np.inf))
        match self.switch:
            case "no-max-subtracted":
                top = np.zeros_like(v[..., :1])
            case "max-of-first-block":
                top = v[..., :128].max(-1, keepdims=True)
            case _:
                top = v.max(-1, keepdims=True)
        shift = finite_shift(top)
        terms = self.exp(v - shift)
        total = running_sum(terms, BF16) if self.on("bfloat16-accumulator") else row_sum(terms)
        return shift, total + (1e-6 if self.on("epsilon-in-denominator") else 0)

    def online(self, v: Array) -> tuple[Array, Array]:
        if self.on("online-drops-tail") and v.shape[-1] > 128:
            v = whole(v, 128)
        top = np.full_like(v[..., :1], 0 if self.on("online-max-starts-at-zero") else -np.inf)
        total = np.zeros_like(top)
        for span in spans(v.shape[-1], 128):
            before, top = top, np.maximum(top, v[..., span].max(-1, keepdims=True))
            shift = top if self.on("online-masked-first-block") else finite_shift(top)
            if not self.on("online-sum-not-rescaled"):
                total *= np.exp(before - shift)
            total += np.exp(v[..., span] - shift).sum(-1, keepdims=True)
            if self.on("online-sum-in-bfloat16"):
                total = through(total, BF16)
        return finite_shift(top), total

    def probabilities(self, x: Array) -> Array:
        v = load(x, np.float64 if self.on("float64") else np.float32)
        shift, total = self.statistics(v)
        terms = self.exp(v - shift)
        if self.on("reciprocal-estimate"):
            return terms * keep_bits(1 / total, 12)
        return terms * (1 / total) if self.on("exp2") else terms / total

    def logarithms(self, x: Array) -> Array:
        if self.on("log-of-softmax"):
            return np.log(self.probabilities(x))
        shift, total = self.statistics(load(x))
        return (load(x) - shift) - np.log(total)


class Softmax(Exponentials):
    def forward(self, x: Array) -> Array:
        y = self.probabilities(assume_unit_stride(x) if self.on("unit-stride") else x)
        if self.on("block-capped-at-2048"):
            y[..., 2048:] = empty(y[..., 2048:].shape)
        if self.on("shifted-in-place"):
            x -= x.max(-1, keepdims=True)
        return store(y, x, self.on("truncating-store"))

    def backward(self, dy: Array, x: Array) -> Array:
        g, y = load(dy), self.probabilities(x)
        match self.switch:
            case "backward-from-saved-output":
                y = through(y, x.dtype)
            case "backward-diagonal-only":
                return store(g * y * (1 - y), x)
            case "backward-dot-of-first-block":
                return store(y * (g - row_sum((g * y)[..., :256])), x)
        return store(y * (g - row_sum(g * y)), x)


class LogSoftmax(Exponentials):
    def forward(self, x: Array) -> Array:
        return store(self.logarithms(x), x)

    def backward(self, dy: Array, x: Array) -> Array:
        g, y = load(dy), self.probabilities(x)
        return store(g - y * row_sum(g * y if self.on("backward-weighs-the-sum") else g), x)


class LogSumExp(Exponentials):
    def forward(self, x: Array) -> Array:
        shift, total = self.statistics(load(x))
        return store((shift + np.log(total))[..., 0], x)

    def backward(self, dy: Array, x: Array) -> Array:
        return store(load(dy)[..., None] * self.probabilities(x), x)


class CrossEntropy(Exponentials):
    def shares(self, x: Array, target: Array, smoothing: float) -> tuple[Array, Array]:
        """Each class's share of a row's loss, and the rows that count."""
        if target.ndim == 2:
            shares, kept = load(target), np.ones(len(x), bool)
        else:
            shares, kept = load(target[:, None] == np.arange(x.shape[1])), target != IGNORED
        return shares * np.float32(1 - smoothing) + np.float32(smoothing / x.shape[1]), kept

    def count(self, kept: Array) -> np.float32:
        return np.float32(kept.size if self.on("mean-counts-ignored-rows") else kept.sum())

    def forward(self, x: Array, target: Array, label_smoothing: float) -> Array:
        shares, kept = self.shares(x, target, label_smoothing)
        losses = -row_sum(np.where(shares == 0, 0, shares * self.logarithms(x)))
        if self.on("gradient-written-over-logits"):
            x[...] = self.probabilities(x) - shares
        return store(losses[kept].sum() / self.count(kept), x)

    def backward(self, dy: Array, x: Array, target: Array, label_smoothing: float) -> tuple[Array, None]:
        shares, kept = self.shares(x, target, 0 if self.on("backward-lacks-smoothing") else label_smoothing)
        g = 1 if self.on("backward-takes-dy-for-one") else load(dy)
        dx = (self.probabilities(x) * row_sum(shares) - shares) * (g / self.count(kept))
        return store(np.where(kept[:, None], dx, 0), x), None


_softmax = switches_of("softmax", Softmax)
_log = switches_of("log_softmax", LogSoftmax)
_lse = switches_of("logsumexp", LogSumExp, params={"axis": -1})
_loss = switches_of("cross_entropy", CrossEntropy)

KERNELS = [
    *map(_softmax, ["three-pass", "online", "exp2", "float64", "backward-from-saved-output"]),
    _softmax("padded-with-zero", "mask", hidden=True),
    _softmax("padded-with-minus-1e4", "mask", hidden=True),
    _softmax("online-drops-tail", "tail", hidden=True),
    _softmax("online-max-starts-at-zero", "mask"),
    _softmax("online-masked-first-block", "nan"),
    _softmax("online-sum-not-rescaled", "rescale"),
    _softmax("online-sum-in-bfloat16", "accumulator", BFLOAT16),
    _softmax("no-max-subtracted", "overflow"),
    _softmax("max-of-first-block", "overflow"),
    _softmax("epsilon-in-denominator", "epsilon", FLOAT32),
    _softmax("log2e-of-four-digits", "precision", FLOAT32),
    _softmax("exponentials-in-float16", "precision", FLOAT32),
    _softmax("reciprocal-estimate", "precision", FLOAT32),
    _softmax("truncating-store", "truncation", BFLOAT16),
    _softmax("unit-stride", "stride"),
    _softmax("block-capped-at-2048", "unwritten"),
    _softmax("shifted-in-place", "changed-input"),
    _softmax("backward-diagonal-only", "gradient-term"),
    _softmax("backward-dot-of-first-block", "gradient-term"),
    *map(_log, ["three-pass", "online"]),
    _log("log-of-softmax", "overflow"),
    _log("bfloat16-accumulator", "accumulator", BFLOAT16),
    _log("backward-weighs-the-sum", "gradient-term"),
    _lse("online"),
    _lse("no-max-subtracted", "overflow"),
    _lse("padded-with-zero", "mask"),
    _lse("online-sum-not-rescaled", "rescale"),
    _loss("online"),
    _loss("mean-counts-ignored-rows", "scale"),
    _loss("gradient-written-over-logits", "changed-input"),
    _loss("backward-lacks-smoothing", "gradient-term"),
    _loss("backward-takes-dy-for-one", "gradient-term"),
]
