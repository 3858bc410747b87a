"""An elementwise operator with all but its swept inputs fixed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformance.calls import Call, parse_call
from conformance.cases import with_cotangent
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.references.formats import Array, DType

Points = Array  # a row for each swept input, and a column for each point


@dataclass(frozen=True, eq=False)
class Function:
    template: Call  # forward, on one point
    swept: tuple[str, ...]
    dtype: DType
    gradient: bool = False

    def call(self, points: Points) -> Call:
        """A gradient's cotangent is 1, so that it is the derivative."""
        own = dict(zip(self.swept, map(np.ascontiguousarray, points), strict=True))
        arrays = {
            name: own[name] if name in own else np.full(points.shape[1], fixed)
            for name, fixed in self.template.arrays.items()
        }
        call = replace(self.template, arrays=arrays)
        return with_cotangent(call, np.ones) if self.gradient else call

    def zeros(self, count: int) -> Points:
        return np.zeros((len(self.swept), count), self.dtype)

    @property
    def dtypes(self) -> list[DType]:
        """Of each output."""
        return graph_of(self.call(self.zeros(1))).dtypes


def function_of(operator: Operator, dtype: DType, fixed: Mapping[str, Any]) -> Function:
    swept = tuple(name for name in operator.inputs if name not in fixed)
    if not swept:
        raise UsageError(f"--param fixes every input of {operator.name}. Leave one to be swept.")
    for name in swept:
        if int in operator.kinds[name] and float not in operator.kinds[name]:
            raise UsageError(f"{name} of {operator.name} is an integer. Fix it, as in --param {name}=3.")
    for name, value in fixed.items():
        if name in (*operator.inputs, *operator.tensors) and type(value) not in (int, float, type(None)):
            raise UsageError(f"{name} must be a number, not {value!r}.")
    inputs = [fixed.get(name, np.zeros(1, dtype)) for name in operator.inputs]
    params = {name: value for name, value in fixed.items() if name not in operator.inputs}
    template = parse_call(operator, inputs, params, None)
    graph_of(template)  # which refuses what makes no sense
    return Function(template, swept, dtype)
