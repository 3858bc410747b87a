"""The calls that a kernel takes: what its signature names, and what its author states."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conformance.calls import Call, dtype_named, parameter_value
from conformance.cases import Sample
from conformance.checking import sizes
from conformance.checking.sizes import Pattern
from conformance.declarations import Operator
from conformance.errors import UsageError, unknown_name
from conformance.references.formats import FORMATS, Array

Range = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
USUAL_LARGEST = 2.0**31  # whose fourth power float32 still holds
Need = Literal["required", "optional"]  # whether it may be None


@dataclass(frozen=True, eq=False)
class Limits:
    operator: Operator
    dtypes: tuple[str, ...]
    fixed: Mapping[str, Any]  # parameters
    named: Mapping[str, Need]  # the optional arrays and parameters that vary
    as_floats: frozenset[str]  # arrays that hold floats where others hold labels or booleans
    ranks: tuple[int, ...]  # of the inputs; empty for any
    shapes: Sequence[tuple[str, Pattern]]
    contiguous: bool | str
    broadcasts: bool
    values: Mapping[str, Range]
    values_by_name: bool

    @classmethod
    def of(
        cls,
        operator: Operator,
        *,
        dtype: Any = "float32",
        params: Mapping[str, Any] | None = None,
        named: Mapping[str, Need] | None = None,
        ndim: int | Sequence[int] | None = None,
        shape: Any = None,
        multiple_of: Any = None,
        contiguous: bool | str = False,
        broadcasts: bool = True,
        values: Any = None,
    ) -> Limits:
        """`named` is by default all that the operator has."""
        params, arrays = dict(params or {}), [*operator.inputs, *operator.tensors]
        as_floats = frozenset(name for name in arrays if params.get(name) is float)
        fixed = _fixed(operator, {name: value for name, value in params.items() if name not in as_floats})
        named = dict.fromkeys(operator.parameters, "optional") if named is None else named
        for name, parameter in operator.parameters.items():
            if parameter.default is parameter.empty and name not in (*fixed, *named):
                raise UsageError(
                    f"{operator.name} needs {name}. Name it in the signature, or fix it in params."
                )
        if contiguous not in (False, True, "rows"):
            raise UsageError(f"contiguous must be True, False or 'rows', not {contiguous!r}.")
        stated = (
            (sizes.shape_pattern, sizes.by_array("shape", shape, arrays, arrays[:1])),
            (sizes.multiples_pattern, sizes.by_array("multiple_of", multiple_of, arrays, arrays[:1])),
        )
        shapes = [(name, read(each)) for read, given in stated for name, each in given.items()]
        if "groups" in fixed and fixed["groups"] > 1 and operator.name == "group_norm":
            shapes.append(("x", Pattern((None, *sizes.multiples_pattern(fixed["groups"]).last), (), True)))
        data = [*operator.inputs, *operator.differentiable]
        return cls(
            operator,
            _dtypes(operator, dtype),
            fixed,
            {name: need for name, need in named.items() if name not in fixed},
            as_floats,
            _ranks(ndim),
            shapes,
            contiguous,
            broadcasts,
            {name: _range(each) for name, each in sizes.by_array("values", values, arrays, data).items()},
            isinstance(values, Mapping),
        )

    def has_usual_values(self, name: str) -> bool:
        """Beyond them sound kernels differ, since each formula overflows in its own way."""
        return name not in self.values

    def range_of(self, name: str, call: Call) -> Range:
        """One that is stated for all arrays is not meant for labels."""
        is_meant = self.values_by_name or np.asarray(call.arrays[name]).dtype == call.dtype
        return self.values.get(name, EVERYTHING) if is_meant else EVERYTHING

    def fits_shapes(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        operator, named = self.operator, dict[str, int]()
        ranked = [name for name in operator.inputs if name in shapes]
        # Arrays with the same batch axes have a rank in common. Labels and filters have their own.
        ranked = [
            name for name in ranked if _batch_and_rank(operator, name) == _batch_and_rank(operator, ranked[0])
        ]
        ranked = ranked if operator.dims or operator.elementwise else ranked[:1]
        return all(len(shapes[name]) in self.ranks for name in ranked if self.ranks) and all(
            pattern.fits(shapes[name], named) for name, pattern in self.shapes if name in shapes
        )

    def admits(self, sample: Sample) -> bool:
        """Whether the kernel may be given this, which reruns and shrinking must ask too."""
        call = sample.call
        if any(isinstance(each, list) for each in call.arrays.values()):
            return False
        arrays: Mapping[str, Any] = call.arrays
        needed = {name for name, need in self.named.items() if need == "required"}
        return (
            call.dtype.name in self.dtypes
            and all(
                call.arguments.get(name) == value for name, value in self.fixed.items() if name not in arrays
            )
            and needed <= call.arguments.keys() <= {*call.operator.inputs, *self.fixed, *self.named}
            and self.fits_shapes({name: array.shape for name, array in arrays.items()})
            and all(map(self.fits_layout, call.flat))
            and all(_is_within(array, self.range_of(name, call)) for name, array in arrays.items())
        )

    def fits_layout(self, array: Array) -> bool:
        if self.contiguous == "rows":
            return not array.ndim or array.strides[-1] == array.itemsize
        return array.flags.c_contiguous if self.contiguous else min(array.strides, default=0) >= 0


def _batch_and_rank(operator: Operator, name: str) -> tuple[bool, int]:
    words = operator.dims.get(name, "...").split()
    return "..." in words, len(words)


def _is_within(array: Array, bounds: Range) -> bool:
    if bounds == EVERYTHING:
        return True
    values = array.astype(np.float64)
    return bool(((values >= bounds[0]) & (values <= bounds[1])).all())


def _fixed(operator: Operator, params: Mapping[str, Any]) -> dict[str, Any]:
    fixed = {}
    for name, value in params.items():
        if name not in operator.parameters and name not in operator.scalars:
            raise unknown_name(f"parameter of {operator.name}", name, operator.parameters)
        if (
            name in operator.tensors
            and value is not None
            and not (name in operator.scalars and np.isscalar(value))
        ):
            raise UsageError(f"{name} is an array, which the cases supply. Leave it out of params.")
        fixed[name] = parameter_value(operator, name, value)
    return fixed


def _dtypes(operator: Operator, given: Any) -> tuple[str, ...]:
    dtypes = [dtype_named(each) for each in (given if isinstance(given, list | tuple) else [given])]
    for dtype in dtypes:
        if dtype.name not in operator.dtypes and not (dtype.kind in "iu" and operator.integers):
            raise UsageError(f"{operator.name} has no cases in {dtype}. It has {', '.join(operator.dtypes)}.")
    if not dtypes:
        raise UsageError("dtype selects nothing.")
    return tuple(dict.fromkeys(each.name for each in dtypes))


def _ranks(given: Any) -> tuple[int, ...]:
    ranks = () if given is None else tuple(given) if isinstance(given, list | tuple | range) else (given,)
    if not all(sizes.is_count(each, 0) and each <= 8 for each in ranks) or (given is not None and not ranks):
        raise UsageError(f"ndim must be a rank from 0 to 8, or several, not {given!r}.")
    return ranks


def _range(given: Any) -> Range:
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise UsageError(f"values must be a pair (low, high), not {given!r}.")
    return low, high


def confined(array: Array, bounds: Range) -> Array:
    """Values that lie outside are scaled into the range, so that they keep their pattern."""
    if _is_within(array, bounds):
        return array
    grid = array.dtype if array.dtype in FORMATS else np.dtype(np.float64)
    with np.errstate(all="ignore"):
        low, high = (grid.type(each) for each in bounds)
        low = float(np.nextafter(low, grid.type(np.inf)) if float(low) < bounds[0] else low)
        high = float(np.nextafter(high, grid.type(-np.inf)) if float(high) > bounds[1] else high)
        values = np.nan_to_num(array.astype(np.float64), nan=1.0, posinf=np.inf, neginf=-np.inf)
        start = min(max(0.0, low), high)
        values = np.abs(values) if start == low else -np.abs(values) if start == high else values
        finite = values[np.isfinite(values)]
        rooms = [(high - start) / finite.max(initial=0), (start - low) / abs(finite.min(initial=0))]
        room = min([1.0, *(each for each in rooms if each > 0)])
        values = start + values * 2.0 ** math.floor(math.log2(room))
        return np.clip(values, low, high).astype(array.dtype)
