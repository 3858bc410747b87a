"""Large matrix products through BLAS, with its worst error in the radius."""

from __future__ import annotations

import math

import numpy as np

from conformance.references.ball import Sum
from conformance.references.formats import FLOAT32, FORMATS, Array
from conformance.references.tiers import TINY

Factor = dict[str, Array]  # its planes; those left out are zero

_CHUNK = 2**21  # elements of a factor that are widened at a time
# A float32 sum of this many sizes errs by 2**-12 at most, which the margin on every bound covers.
_FLOAT32_TERMS = range(128, 2**12 + 1)
_FLOAT32_MASS = 2.0**-90  # from here up, what underflow takes does not count


def _is_narrow(factor: Factor) -> bool:
    """So that every product is exact in float64."""
    own = FORMATS.get(factor["head"].dtype)
    return own is not None and own.precision <= FLOAT32.precision


class Product:
    """`run` fills `totals` from the factors as they then stand. `Kernels.close_products` finishes them."""

    def __init__(self, node: Sum, a: Factor, b: Factor) -> None:
        kept, along = [axis for axis in range(node.ndim) if axis not in node.along], list(node.along)
        rows = [axis for axis in kept if b["head"].shape[axis] == 1]
        columns = [axis for axis in kept if a["head"].shape[axis] == 1 and axis not in rows]
        batch = [axis for axis in kept if axis not in rows + columns]
        self.a = {plane: x.transpose(*batch, *rows, *along, *columns) for plane, x in a.items()}
        self.b = {plane: x.transpose(*batch, *along, *columns, *rows) for plane, x in b.items()}
        shape = node.operands[0].shape
        many, m, count, n = (
            math.prod(shape[axis] for axis in axes) for axes in (batch, rows, along, columns)
        )
        self.shapes = (many, m, count), (many, count, n)
        self.step = min(max(_CHUNK // (many * max(m, n)), _FLOAT32_TERMS.start), count)
        self.is_narrow = _is_narrow(a) and _is_narrow(b)

        self.planes = ("head", "mass", *(plane for plane in ("radius", "error") if plane in a | b))
        self.stack = np.empty((len(self.planes), many, m, n))
        order = [*batch, *rows, *columns, *along]
        totals = self.stack.reshape(len(self.planes), *(node.shape[axis] for axis in order))
        self.totals = totals.transpose(0, *(1 + order.index(axis) for axis in range(node.ndim)))
        # The number of terms, and what underflow may take from them.
        terms = np.array([count, 0.0 if self.is_narrow else count * TINY]).reshape(2, *[1] * node.ndim)
        self.terms = np.broadcast_to(terms, (2, *node.shape))

    @np.errstate(all="ignore")  # whatever is not finite makes the radius unknown, and goes to the next tier
    def run(self) -> None:
        a = {plane: x.reshape(self.shapes[0]) for plane, x in self.a.items()}
        b = {plane: x.reshape(self.shapes[1]) for plane, x in self.b.items()}
        for start in range(0, self.shapes[0][2], self.step):
            chunk = slice(start, start + self.step)
            part = np.empty_like(self.stack) if start else self.stack
            self._multiply(
                {p: x[:, :, chunk] for p, x in a.items()}, {p: x[:, chunk] for p, x in b.items()}, part
            )
            if start:
                self.stack += part

    def _multiply(self, a: Factor, b: Factor, out: Array) -> None:
        np.matmul(a["head"].astype(np.float64, copy=False), b["head"].astype(np.float64, copy=False), out[0])
        if self.is_narrow and self.step in _FLOAT32_TERMS:
            mass = np.abs(a["head"], dtype=np.float32) @ np.abs(b["head"], dtype=np.float32)
            if mass.min() > _FLOAT32_MASS and mass.max() < np.inf:
                out[1] = mass
                return
        x, y = np.abs(a["head"], dtype=np.float64), np.abs(b["head"], dtype=np.float64)
        np.matmul(x, y, out[1])
        totals = dict(zip(self.planes, out, strict=True))
        if "radius" in totals:  # so far below any budget that a rough bound serves
            totals["radius"][...] = 0.0
            if "radius" in a:
                sums = (y + b["radius"] if "radius" in b else y).sum(1, keepdims=True)
                totals["radius"] += a["radius"].max(2, keepdims=True) * sums
            if "radius" in b:
                totals["radius"] += x.sum(2, keepdims=True) * b["radius"].max(1, keepdims=True)
        if "error" in totals:  # the difference loses 2**-53 of the mass, and a step is charged 2**-24 of it
            x += a.get("error", 0.0)
            y += b.get("error", 0.0)
            np.maximum(x @ y - totals["mass"], 0.0, out=totals["error"])
