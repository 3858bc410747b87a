"""Matrix products, in blocks along the shared axis."""

import numpy as np

from .device import BF16, Array, assume_dense_rows, empty, keep_bits, load, spans, store, through
from .entries import BFLOAT16, FLOAT32, Switched, switches_of

DEPTH = 32
TILE = 16


class Matmul(Switched):
    def product(self, a: Array, b: Array) -> Array:
        depth, shape = len(b), (len(a), b.shape[1])
        match self.switch:
            case "float64":
                return load(a, np.float64) @ load(b, np.float64)
            case "split-k" | "split-k-in-bfloat16":
                parts = [a[:, split::4] @ b[split::4] for split in range(4)]
                return sum(parts if self.on("split-k") else [part.astype(BF16) for part in parts])
            case "split-k-drops-remainder":
                depth -= depth % 4 if depth > DEPTH else 0
            case "last-block-dropped":
                depth = max(depth // DEPTH, 1) * DEPTH
            case "tf32-inputs":
                a, b = keep_bits(a, 11), keep_bits(b, 11)
            case "inputs-in-float16":
                a, b = through(a, np.float16), through(b, np.float16)
            case "tail-clamped-not-masked":
                index = np.minimum(np.arange(depth + -depth % DEPTH), depth - 1)
                a, b, depth = a[:, index], b[index], len(index)
        total = empty(shape) if self.on("accumulator-not-cleared") else np.zeros(shape, np.float32)
        for span in spans(depth, DEPTH):
            total += a[:, span] @ b[span]
            if self.on("bfloat16-accumulator"):
                total = through(total, BF16)
        return total

    def forward(self, x: Array, y: Array) -> Array:
        z = self.product(load(x), load(assume_dense_rows(y) if self.on("transpose-ignored") else y))
        if self.on("edge-tiles-unwritten"):
            edge = z[:, max(z.shape[1] // TILE, 1) * TILE :]
            edge[...] = empty(edge.shape)
        return store(z, x, self.on("truncating-store"))

    def backward(self, dy: Array, x: Array, y: Array) -> tuple[Array, Array]:
        g, a, b = load(dy), load(x), load(y)
        if self.on("backward-in-tf32"):
            g, a, b = (keep_bits(operand, 11) for operand in (g, a, b))
        transposed = b.reshape(b.shape[::-1]) if self.on("backward-reshapes-for-transpose") else b.T
        return store(self.product(g, transposed), x), store(self.product(a.T, g), y)


_matmul = switches_of("matmul", Matmul, ndim=2)

KERNELS = [
    *map(_matmul, ["blocked", "split-k", "float64"]),
    _matmul("last-block-dropped", "tail"),
    _matmul("split-k-drops-remainder", "tail"),
    _matmul("tail-clamped-not-masked", "mask"),
    _matmul("edge-tiles-unwritten", "unwritten"),
    _matmul("transpose-ignored", "stride"),
    _matmul("bfloat16-accumulator", "accumulator", BFLOAT16),
    _matmul("split-k-in-bfloat16", "accumulator", BFLOAT16),
    _matmul("tf32-inputs", "precision", FLOAT32),
    _matmul("backward-in-tf32", "precision", FLOAT32),
    _matmul("inputs-in-float16", "overflow", BFLOAT16),
    _matmul("truncating-store", "truncation", BFLOAT16),
    _matmul("accumulator-not-cleared", "state"),
    _matmul("backward-reshapes-for-transpose", "index"),
]
