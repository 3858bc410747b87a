"""Large matrix products through BLAS, with its worst error in the radius."""

from __future__ import annotations

import math

import numpy as np

from conformance.references.blas import Products
from conformance.references.cpu.threads import BORROWED, on_all_cores, thread_count
from conformance.references.formats import Array

Factor = dict[str, Array]  # its planes; those left out are zero

_CHUNK = 2**21  # elements of a factor that are widened at a time
_TILE = 2**18  # elements of the larger factor that stay in the cache while they are used
_LEAST_STEP = 128
_WORTH_NARROWING, _LEAST_NARROWED = 2**19, 32  # terms in all, and in each sum
# A float32 sum of this many sizes errs by 2**-12 at most, which the margin on every bound covers.
_MOST_STEP = 2**12
_FLOAT32_SIZE = 2.0**50  # up to here nothing overflows
_FLOAT32_MASS = 2.0**-70  # of the largest size: from here up, what underflow takes does not count


def _sizes(factor: Factor, dtype: type) -> Factor:
    sizes = {"head": np.abs(factor["head"], dtype=dtype)}
    return sizes | ({"error": factor["error"].astype(dtype, copy=False)} if "error" in factor else {})


def _transposed(factor: Factor) -> Factor:
    return {plane: x.mT for plane, x in factor.items()}


def _mirror_each_other(a: Factor, b: Factor) -> bool:
    def places(factor: Factor) -> dict[str, object]:
        return {plane: (x.ctypes.data, x.dtype, x.shape, x.squeeze().strides) for plane, x in factor.items()}

    return places(a) == places(_transposed(b))


class Product:
    """`run` fills `totals` from the factors as they then stand. CLOSE_PRODUCTS finishes them."""

    def __init__(self, node: Products, a: Factor, b: Factor) -> None:
        kept, along = [axis for axis in range(node.ndim) if axis not in node.along], list(node.along)
        rows = [axis for axis in kept if b["head"].shape[axis] == 1]
        columns = [axis for axis in kept if a["head"].shape[axis] == 1 and axis not in rows]
        batch = [axis for axis in kept if axis not in rows + columns]
        self.a = {plane: x.transpose(*batch, *rows, *along, *columns) for plane, x in a.items()}
        self.b = {plane: x.transpose(*batch, *along, *columns, *rows) for plane, x in b.items()}
        shape = np.broadcast_shapes(*(each.shape for each in node.operands))
        many, m, count, n = (
            math.prod(shape[axis] for axis in axes) for axes in (batch, rows, along, columns)
        )
        self.shapes = (many, m, count), (many, count, n)
        # The smaller factor is widened again for each tile of the larger, so a tile is a few times its size.
        self.tile = min(max(_TILE // (many * min(count, _MOST_STEP)), 4 * min(m, n)), max(m, n))
        self.step = min(max(_CHUNK // (many * self.tile), _LEAST_STEP), _MOST_STEP, count)
        self.is_large = self.step * m * n * many >= _WORTH_NARROWING and self.step >= _LEAST_NARROWED
        # NumPy does half the work for a matrix times its own transpose.
        self.is_symmetric = m == n and _mirror_each_other(*self._matrices())

        self.planes = ("head", "mass", *(plane for plane in ("radius", "error") if plane in a | b))
        self.stack = np.empty((len(self.planes), many, m, n))
        order = [*batch, *rows, *columns, *along]
        totals = self.stack.reshape(len(self.planes), *(node.shape[axis] for axis in order))
        self.totals = totals.transpose(0, *(1 + order.index(axis) for axis in range(node.ndim)))

    def _matrices(self) -> tuple[Factor, Factor]:
        return (
            {plane: x.reshape(self.shapes[0]) for plane, x in self.a.items()},
            {plane: x.reshape(self.shapes[1]) for plane, x in self.b.items()},
        )

    def run(self) -> None:
        a, b = self._matrices()
        m, n = self.stack.shape[2:]
        is_shared = BORROWED.get() and self.is_large and not self.is_symmetric
        width = min(self.tile, -(-max(m, n) // thread_count())) if is_shared else self.tile
        if width == max(m, n):
            return self._add_up(a, b, self.stack)

        def fill(start: int) -> None:
            tile = slice(start, start + width)
            if m > n:
                self._add_up({p: x[:, tile] for p, x in a.items()}, b, self.stack[:, :, tile])
            else:
                self._add_up(a, {p: x[:, :, tile] for p, x in b.items()}, self.stack[..., tile])

        if is_shared:
            return on_all_cores(fill, range(0, max(m, n), width))
        for start in range(0, max(m, n), width):
            fill(start)

    @np.errstate(all="ignore")  # whatever is not finite makes the radius unknown, and goes to the next tier
    def _add_up(self, a: Factor, b: Factor, out: Array) -> None:
        if self.step == self.shapes[0][2]:
            return self._multiply(a, b, out)
        for start in range(0, self.shapes[0][2], self.step):
            chunk = slice(start, start + self.step)
            part = np.empty_like(out) if start else out
            self._multiply(
                {p: x[:, :, chunk] for p, x in a.items()}, {p: x[:, chunk] for p, x in b.items()}, part
            )
            if start:
                out += part

    def _multiply(self, a: Factor, b: Factor, out: Array) -> None:
        wide = a["head"].astype(np.float64, copy=False)
        np.matmul(wide, wide.mT if self.is_symmetric else b["head"].astype(np.float64, copy=False), out[0])
        if not (self.is_large and self._bound(a, b, out, np.float32)):
            self._bound(a, b, out, np.float64)

    def _bound(self, a: Factor, b: Factor, out: Array, dtype: type) -> bool:
        """Fill the planes after the head. False if the dtype has too little range for them."""
        x = _sizes(a, dtype)
        y = _transposed(x) if self.is_symmetric else _sizes(b, dtype)
        if dtype is np.float64:
            np.matmul(x["head"], y["head"], out[1])
        else:
            largest = np.max([1, *(each.max() for each in (*x.values(), *y.values()))])
            out[1] = mass = x["head"] @ y["head"]
            if not (largest < _FLOAT32_SIZE and mass.min() > _FLOAT32_MASS * largest):
                return False
        if "radius" in self.planes:  # so far below any budget that a rough bound serves
            lost = self.step * float(np.finfo(dtype).tiny) * (dtype is np.float32)
            out[2] = 0.0
            if "radius" in a:
                sums = y["head"].sum(1, np.float64, keepdims=True) + lost
                sums += b["radius"].sum(1, keepdims=True) if "radius" in b else 0.0
                out[2] += a["radius"].max(2, keepdims=True) * sums
            if "radius" in b:
                sums = x["head"].sum(2, np.float64, keepdims=True) + lost
                out[2] += sums * b["radius"].max(1, keepdims=True)
        if "error" in self.planes:
            out[-1] = self._inherited(x, y)
        return True

    def _inherited(self, x: Factor, y: Factor) -> Array:
        """(x + e)(y + f) - x y."""
        if "error" not in x or "error" not in y:
            return x.get("error", x["head"]) @ y.get("error", y["head"])
        if self.is_symmetric:
            half = x["error"] @ (y["head"] + y["error"] / 2)
            return half + half.mT
        return x["error"] @ (y["head"] + y["error"]) + x["head"] @ y["error"]
