"""Blockwise (flash) attention, forward and backward."""

import numpy as np

from .device import BF16, Array, assume_dense_rows, keep_bits, load, spans, store, through, unbroadcast
from .entries import BFLOAT16, FLOAT32, Switched, switches_of
from .softmax import finite_shift

KEYS = 32


class Flash(Switched):
    def forward(self, query: Array, key: Array, value: Array, causal: bool, scale: float | None) -> Array:
        output, _, _ = self.attend(query, key, value, None, causal, scale)
        if self.on("query-scaled-in-place"):
            query[...] = load(query) * self.factor(query, scale)
        return store(output, query, self.on("truncating-store"))

    def backward(
        self, dy: Array, query: Array, key: Array, value: Array, causal: bool, scale: float | None
    ) -> tuple[Array, ...]:
        return self.gradients(dy, query, key, value, None, causal, scale)

    def factor(self, query: Array, scale: float | None) -> np.float32:
        width = query.shape[-1]
        if self.on("scale-from-padded-width"):
            width = 1 << (width - 1).bit_length()
        return np.float32(width**-0.5 if scale is None or self.on("scale-ignored") else scale)

    def scores(self, query: Array, key: Array, mask: Array | None, causal: bool, factor: np.float32) -> Array:
        q, k = load(query), load(key)
        if self.on("tf32-scores"):
            q, k = keep_bits(q, 11), keep_bits(k, 11)
        s = q @ k.mT * factor
        constants = {"causal-fills-minus-1e4": -1e4, "mask-fills-minus-1e9": -1e9}
        hidden = constants.get(self.switch, -np.inf)
        if mask is not None:
            s = np.where(mask, s, hidden) if mask.dtype == bool else s + load(mask)
        if causal:
            rows, columns = np.indices(s.shape[-2:], sparse=True)
            match self.switch:
                case "causal-sees-next-key":
                    rows = rows + 1
                case "causal-hides-own-key":
                    rows = rows - 1
                case "causal-from-bottom-right":
                    rows = rows + s.shape[-1] - s.shape[-2]
                case "causal-lacks-block-offset":
                    columns = columns % KEYS
            s = np.where(columns <= rows, s, hidden)
        return s

    def for_tensor_cores(self, operand: Array, like: Array) -> Array:
        return operand if self.on("flash-in-float32", "one-block") else through(operand, like.dtype)

    def attend(
        self, query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float | None
    ) -> tuple[Array, Array, Array]:
        """The output, and each row's shift and sum of exponentials."""
        s = self.scores(query, key, mask, causal, self.factor(query, scale))
        v = load(assume_dense_rows(value) if self.on("value-assumed-dense") else value)
        keys = s.shape[-1]
        if self.on("last-key-block-dropped") and keys > KEYS:
            keys -= keys % KEYS
        top = np.full_like(s[..., :1], -np.inf)
        total, output = np.zeros_like(top), np.float32(0)
        for span in spans(keys, keys if self.on("one-block") else KEYS):
            before, top = top, np.maximum(top, s[..., span].max(-1, keepdims=True))
            shift = top if self.on("masked-first-block") else finite_shift(top)
            p, rescale = np.exp(s[..., span] - shift), np.exp(before - shift)
            total = total * rescale + p.sum(-1, keepdims=True)
            output = output * (1 if self.on("output-not-rescaled") else rescale)
            output = output + self.for_tensor_cores(p, value) @ v[..., span, :]
            if self.on("bfloat16-accumulator"):
                output = through(output, BF16)
        if self.on("padded-keys-unmasked") and not causal and keys % KEYS:  # they load as 0, and score 0
            total += (-keys % KEYS) * np.exp(-shift)
        if not self.on("masked-row-divides-by-zero"):
            total = np.where(total == 0, 1, total)
        return output / total, shift, total

    def gradients(
        self,
        dy: Array,
        query: Array,
        key: Array,
        value: Array,
        mask: Array | None,
        causal: bool,
        scale: float | None,
    ) -> tuple[Array, ...]:
        output, shift, total = self.attend(query, key, value, mask, causal, scale)
        factor = self.factor(query, scale)
        s = self.scores(query, key, mask, causal and not self.on("backward-not-causal"), factor)
        g, q, k, v = map(load, (dy, query, key, value))
        delta = (g * self.for_tensor_cores(output, query)).sum(-1, keepdims=True)
        dq, dk, dv = np.float32(0), [], []
        for span in spans(s.shape[-1], KEYS):
            p = np.exp(s[..., span] - shift) / total
            dp = g @ v[..., span, :].mT
            ds = self.for_tensor_cores(p * (dp if self.on("backward-lacks-delta") else dp - delta), query)
            dq = (0 if self.on("dq-of-last-block") else dq) + ds @ k[..., span, :]
            dk.append(ds.mT @ q * (1 if self.on("dk-lacks-scale") else factor))
            dv.append(self.for_tensor_cores(p, value).mT @ g)
        pairs = (dq * factor, query), (np.concatenate(dk, -2), key), (np.concatenate(dv, -2), value)
        return tuple(store(unbroadcast(gradient, like.shape), like) for gradient, like in pairs)


class MaskedFlash(Flash):
    def forward(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        return store(self.attend(query, key, value, mask, False, None)[0], query)

    def backward(
        self, dy: Array, query: Array, key: Array, value: Array, mask: Array | None = None
    ) -> tuple[Array, ...]:
        return self.gradients(dy, query, key, value, mask, False, None)


_flash = switches_of("attention", Flash)
_masked = switches_of("attention", MaskedFlash)

KERNELS = [
    *map(_flash, ["flash", "flash-in-float32", "one-block"]),
    _flash("causal-sees-next-key", "mask"),
    _flash("causal-hides-own-key", "mask"),
    _flash("causal-from-bottom-right", "mask"),
    _flash("causal-lacks-block-offset", "mask"),
    _flash("causal-fills-minus-1e4", "mask"),
    _flash("padded-keys-unmasked", "mask"),
    _flash("backward-not-causal", "mask"),
    _flash("last-key-block-dropped", "tail"),
    _flash("output-not-rescaled", "rescale"),
    _flash("scale-ignored", "scale"),
    _flash("scale-from-padded-width", "scale"),
    _flash("dk-lacks-scale", "scale"),
    _flash("value-assumed-dense", "stride"),
    _flash("tf32-scores", "precision", FLOAT32),
    _flash("bfloat16-accumulator", "accumulator", BFLOAT16),
    _flash("truncating-store", "truncation", BFLOAT16),
    _flash("query-scaled-in-place", "changed-input"),
    _flash("backward-lacks-delta", "gradient-term"),
    _flash("dq-of-last-block", "gradient-term"),
    _masked("flash-with-mask"),
    _masked("masked-first-block", "nan"),
    _masked("masked-row-divides-by-zero", "nan"),
    _masked("mask-fills-minus-1e9", "mask"),
]
