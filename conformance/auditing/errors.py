"""A module's errors against its shadows, pooled over all that it hands on."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.auditing.aten import Tensor

MOST_ROUNDINGS = 2**8  # an own error of this many unit roundoffs has cost a third of float32's digits
# Between two float64 runs of one function, either of which may hold steps in float32.
MOST_DISTANCE = MOST_ROUNDINGS * 2.0**-24


def is_mask(values: Tensor, dtype: Any) -> Tensor:
    """Minus infinity, or the dtype's lowest number, which stands for it."""
    return values <= torch.finfo(dtype).min


def largest_size(tensor: Tensor) -> float:
    """Of the finite elements that are no masks."""
    if not tensor.numel() or tensor.itemsize == 1:
        return 0.0
    low, high = map(float, torch.aminmax(tensor))
    if not (low > torch.finfo(tensor.dtype).min and high < math.inf):
        return float(tensor.abs().where(tensor.isfinite() & ~is_mask(tensor, tensor.dtype), 0).max())
    return max(-low, high)


@dataclass
class Errors:
    """Sums of squares, whose ratios are relative errors in the 2-norm."""

    squares: Counter[str] = field(default_factory=Counter)
    unit: float = 0.0  # the largest unit roundoff of what was measured
    largest: float = 0.0
    largest_in: str = ""  # the call that gave it
    loses_range: bool = False  # a result is not finite, although its float64 value is

    def note_size(self, size: float, call: str) -> None:
        if size > self.largest:
            self.largest, self.largest_in = size, call

    def add(self, real: Tensor, local: Tensor, carried: Tensor, narrow: dict[str, Tensor]) -> None:
        squares = self._squares(real, local, carried, narrow)
        if (
            not math.isfinite(squares["own"] + squares["total"])
            or squares["size"] >= torch.finfo(real.dtype).max
        ):
            wide = real.double()
            is_finite = local.isfinite() & ~is_mask(local, real.dtype)
            self.loses_range |= bool((is_finite & ~wide.isfinite()).any())
            kept = is_finite & carried.isfinite() & ~is_mask(carried, real.dtype)
            narrow = {name: each[kept] for name, each in narrow.items()}
            squares = self._squares(wide[kept], local[kept], carried[kept], narrow)
        self.squares.update({name: math.inf if math.isnan(each) else each for name, each in squares.items()})
        self.unit = max(self.unit, torch.finfo(real.dtype).eps / 2)

    @staticmethod
    def _squares(real: Tensor, local: Tensor, carried: Tensor, narrow: dict[str, Tensor]) -> dict[str, float]:
        scratch = torch.empty_like(local)
        flat = scratch.as_strided((scratch.numel(),), (1,))
        squares = {}
        pairs = {"own": (real, local), "inherited": (local, carried), "total": (real, carried)}
        for name, (first, second) in (pairs | {name: (each, local) for name, each in narrow.items()}).items():
            scratch.copy_(first).sub_(second)
            squares[name] = float(flat @ flat)
        return squares | {"size": float(torch.linalg.vector_norm(carried)) ** 2}

    def share(self, name: str) -> float | None:
        """None if it was not measured."""
        if name not in self.squares:
            return None
        size, error = self.squares["size"], self.squares[name]
        return math.sqrt(error / size) if 0 < size < math.inf else math.inf if error else 0.0
