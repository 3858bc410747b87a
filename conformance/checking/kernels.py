"""Call a user's function on a sample, and watch what else it does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from conformance.adapters.interop import to_numpy
from conformance.adapters.serve import one_line
from conformance.calls import leaves
from conformance.catalogue.statistics import reduced_axes
from conformance.checking.bindings import OUT, OUTPUT, TRAILING_SHAPE, Binding, name_of
from conformance.checking.hosts import Observed
from conformance.checking.libraries import Library, NoGradient, filling_empty_arrays, memory_of
from conformance.checking.limits import Limits
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array, DType
from conformance.signatures import Layout
from conformance.workers import Outcome

NO_GRADIENT = "no gradient: "


class Request(NamedTuple):
    arrays: Mapping[str, Array]
    cotangents: Sequence[Array]
    layouts: Mapping[str, Layout]
    params: Mapping[str, Any]
    wrt: tuple[str, ...]
    result: tuple[Shape, DType]  # of the first output
    fill: float | None  # for memory that is allocated without values


class _Lent(NamedTuple):
    """An array that the function has been given."""

    name: str
    original: Array
    before: Array
    memory: Any
    array: Any


class _NoArray(Exception):
    pass


@dataclass(eq=False)
class Kernel:
    forward: Binding
    backward: Binding | None  # None for autograd
    library: Library
    device: str
    limits: Limits
    _last: tuple[list[Any], list[bytes]] | None = None  # what it returned last time, and the bits then

    @property
    def name(self) -> str:
        return name_of(self.forward.function)

    def limits_for(self, gradient: bool) -> Limits:
        """What a backward function is not told, it must assume, so that stays at its default."""
        limits, operator = self.limits, self.limits.operator
        if not gradient or not self.backward:
            return limits
        told = (*self.backward.names, *operator.differentiable)
        held = {}
        for parameter, name in self.forward.slots:
            if name and name in limits.named and name not in told:
                is_plain = isinstance(parameter.default, int | float | str | tuple | None)
                default = parameter.default if is_plain else operator.parameters[name].default
                if default is not parameter.empty and (is_plain or name not in operator.tensors):
                    held[name] = default
        named = {name: need for name, need in limits.named.items() if name not in held}
        return replace(limits, fixed={**limits.fixed, **held}, named=named)

    def serve(self, request: Request) -> Outcome:
        with self.library.holding(list(request.arrays.values())):
            given = [*request.arrays.items(), *(("cotangent", each) for each in request.cotangents)]
            try:
                lent = [
                    self._lend(name, request.layouts.get(name, Layout()).apply(each)) for name, each in given
                ]
            except Exception as error:
                return Outcome(
                    "skipped", message=f"{self.library.name} has no {self.device}: {one_line(error)}"
                )
            try:
                if request.fill is None:
                    results = self._results(request, lent)
                else:
                    with filling_empty_arrays(request.fill):
                        results = self._results(request, lent)
                stored = [self._stored(each, request) for each in results]
            except NoGradient as reason:
                return Outcome("skipped", message=f"{NO_GRADIENT}{reason}")
            except _NoArray as what:
                return Observed("raised", message=str(what), lapse=("no-array", ""))
            lapse = next(filter(None, map(_tampering, lent)), None) or self._overwriting(results, stored)
            return Observed("returned", tuple(stored), lapse=lapse)

    def _lend(self, name: str, array: Array) -> _Lent:
        memory = memory_of(array)
        return _Lent(name, array, memory.copy(), *self.library.place(memory, array, self.device))

    def _forward(self, request: Request, arguments: Mapping[str, Any]) -> Any:
        if OUT not in self.forward.names:
            return self.forward(arguments)
        shape, dtype = request.result
        blank = np.full(shape, request.fill or 0 if dtype in FORMATS else 0, dtype)
        out = self.library.load(blank, self.device)
        result = self.forward({**arguments, OUT: out})
        return out if result is None else result

    def _results(self, request: Request, lent: Sequence[_Lent]) -> list[Any]:
        arguments = {**request.params, **{each.name: each.array for each in lent}}
        if TRAILING_SHAPE in self.forward.names:
            shape = request.arrays["x"].shape
            arguments[TRAILING_SHAPE] = shape[min(reduced_axes(request.params.get("axis", -1), len(shape))) :]
        if not request.wrt:
            return _parts(self._forward(request, arguments), "it")
        cotangents = [each.array for each in lent if each.name == "cotangent"]
        if not self.backward:

            def function(*inputs: Any) -> Any:
                return self._forward(request, arguments | dict(zip(request.wrt, inputs, strict=True)))

            return list(
                self.library.gradients(function, [arguments[name] for name in request.wrt], cotangents)
            )
        arguments["cotangent"] = tuple(cotangents) if len(cotangents) > 1 else cotangents[0]
        if OUTPUT in self.backward.names:
            arguments[OUTPUT] = self._forward(request, arguments)
        return self._in_our_order(_parts(self.backward(arguments), "backward"), request)

    def _in_our_order(self, gradients: list[Any], request: Request) -> list[Any]:
        """They follow the function's arrays: all of them, the differentiable ones, or those that it got."""
        operator = self.limits.operator
        arrays = [name for name in self.forward.names if name in (*operator.inputs, *operator.tensors)]
        passed = [name for name in arrays if name in request.wrt]
        orders = (passed, [name for name in arrays if name in operator.differentiable], arrays)
        order = next((each for each in orders if len(each) >= len(gradients)), operator.differentiable)
        if len(gradients) > len(order):
            raise _NoArray(f"backward returns {len(gradients)} gradients for {', '.join(passed)}")
        by_name = dict(zip(order, gradients, strict=False))
        if all(by_name.get(name) is None for name in request.wrt):
            raise _NoArray("backward returns None")
        return [by_name.get(name) for name in request.wrt]

    def _stored(self, value: Any, request: Request) -> Array | None:
        if value is None and request.wrt:  # a gradient that is left out
            return None
        if type(value) in (int, float):  # Python's numbers have no dtype
            return np.array(value, request.result[1] if request.result[1] in FORMATS else None)
        if not hasattr(value, "dtype") or (array := self.library.store(value)).dtype.kind in "OUSc":
            raise _NoArray(f"it returns {'None' if value is None else f'a {type(value).__name__}'}")
        wanted = request.result[1]
        return (
            array.astype(wanted)
            if array.dtype.kind == wanted.kind != "f" and not self.library.holds(wanted)
            else array
        )

    def _overwriting(self, results: list[Any], stored: list[Array | None]) -> tuple[str, str] | None:
        last = self._last
        kept = [pair for pair in zip(results, stored, strict=True) if hasattr(pair[0], "dtype")]
        self._last = [result for result, _ in kept], [bits.tobytes() for _, bits in kept if bits is not None]
        if last and [self.library.store(each).tobytes() for each in last[0]] != last[1]:
            return "result-overwritten", "The result of the call before this one changed during this one."
        return None


def _parts(result: Any, who: str) -> list[Any]:
    if result is None:
        raise _NoArray(f"{who} returns None")
    return list(leaves(result))


def _tampering(lent: _Lent) -> tuple[str, str] | None:
    bits = f"u{lent.original.itemsize}"
    before, after = lent.before.view(bits), to_numpy(lent.memory).view(bits)
    if tuple(lent.array.shape) != lent.original.shape:
        return "input-changed", f"The shape of {lent.name} is {tuple(lent.array.shape)} after the call."
    if np.array_equal(before, after):
        return None
    changed = np.ndarray(lent.original.shape, bits, before ^ after, 0, lent.original.strides)
    if count := np.count_nonzero(changed):
        return (
            "input-changed",
            f"{count:,} of the {changed.size:,} elements of {lent.name} differ after the call.",
        )
    return "writes-out-of-bounds", f"Memory beside the elements of {lent.name} differs after the call."
