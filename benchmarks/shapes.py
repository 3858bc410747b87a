"""Calls on input that nobody tuned to, each with what users do now: a float64 upcast and `assert_close`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import conformance

Tensor = torch.Tensor

# Each works along the last axis.
OPERATORS: dict[str, Callable[[Tensor], Tensor]] = {
    "exp": torch.exp,
    "sum": lambda x: x.sum(-1),
    "max": lambda x: x.amax(-1),
    "var": lambda x: x.var(-1, correction=0),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "cumsum": lambda x: x.cumsum(-1),
}


def _rows(size: int, length: int = 1000) -> Tensor:
    return torch.randn(size // length, length, generator=torch.Generator().manual_seed(0))


def _with_nan(size: int) -> Tensor:
    """One element in a thousand, and so about two rows in three."""
    x = _rows(size)
    return x.masked_fill(x > 3.09, torch.nan)


class Shape(NamedTuple):
    fill: Callable[[int], Tensor] = _rows
    gradient: bool = False
    fails: bool = False
    function: str = "judge"


SHAPES = {
    "rows of 1,000": Shape(),
    "rows of 197": Shape(lambda size: _rows(size, 197)),
    "columns": Shape(lambda size: _rows(size, size // 1000).T),
    "every second element": Shape(lambda size: _rows(2 * size, 2000)[:, ::2]),
    "one row, broadcast": Shape(lambda size: _rows(1000).expand(size // 1000, 1000)),
    "rows of 4": Shape(lambda size: _rows(size, 4)),
    "one long row": Shape(lambda size: _rows(size, size)),
    "float64": Shape(lambda size: _rows(size).double()),
    "bfloat16": Shape(lambda size: _rows(size).bfloat16()),
    "NaN in most rows": Shape(_with_nan),
    "gradient": Shape(gradient=True),
    "every element fails": Shape(fails=True),
    "every element is wrong": Shape(fails=True, function="assert_conforms"),
    "rows of 1,000, rounded": Shape(function="reference"),
}


def contenders(name: str, shape: Shape, size: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Ours and the upcast, on PyTorch's own result."""
    operator, x = OPERATORS[name], shape.fill(size)
    params: dict[str, Any] = {} if name in ("exp", "layer_norm") else {"axis": -1}
    if shape.gradient:
        params["cotangent"] = torch.randn(operator(x).shape, generator=torch.Generator().manual_seed(1))

    def compute(x: Tensor) -> Tensor:
        if not shape.gradient:
            return operator(x)
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(operator(leaf), leaf, params["cotangent"].to(x.dtype))[0]

    output = compute(x) * 1.5 + 0.25 if shape.fails else compute(x)

    def ours() -> Any:
        if shape.function == "reference":
            return conformance.reference(name, x, **params)
        with suppress(AssertionError):
            return getattr(conformance, shape.function)(name, x, output=output, **params)

    def upcast() -> None:
        true = compute(x.double()).to(x.dtype)
        if shape.function != "reference":
            with suppress(AssertionError):  # its default tolerance refuses some sound results too
                torch.testing.assert_close(output, true, equal_nan=True)

    return ours, upcast
