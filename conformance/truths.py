"""The truth about one call: its graphs, bound to its arrays on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from conformance.calls import Call, Nested, dtype_named, mapped
from conformance.errors import UsageError
from conformance.graphs import Graph, OutOfMemoryError, Variants, graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Apply, Ball, Refused, Scan, Sum, to_integer, walk, where
from conformance.references.cpu.host import HOST
from conformance.references.devices import Device
from conformance.references.formats import FLOAT32, FORMATS, TF32, Array, Format
from conformance.references.gpu.devices import device_named
from conformance.references.plain import device_of
from conformance.references.primitives import ADD, MULTIPLY
from conformance.references.questions import Question
from conformance.references.regions import exact_dtype
from conformance.references.truth import Effort, Truth

LARGE = 2**18  # elements of a call, from which memory and whole passes are worth saving
_COUNT = np.dtype(np.float64)


class Place(NamedTuple):
    output: int
    element: tuple[int, ...]


@contextmanager
def within_memory(call: Call) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError.of(call, error) from None


class Reference:
    """The truth about one call. Every answer to that call is held against the same one."""

    def __init__(self, call: Call, effort: Effort | None = None, device: str = "cpu") -> None:
        self.device_name = device
        self.device: Device = HOST if device == "cpu" else device_named(device)
        self.call, self.effort = call, effort or Effort()
        self._truths: dict[Variants, tuple[Graph, Truth]] = {}

    @cached_property
    def _inputs(self) -> list[Array]:
        return list(map(self.device.put, self.call.flat))

    def truth(self, variants: Variants = ()) -> tuple[Graph, Truth]:
        if variants not in self._truths:
            graph = graph_of(self.call, variants)
            # A variant that stays undecided is just not named, so it gets no more time than a last digit.
            effort = (
                Effort(self.effort.last_digits, self.effort.last_digits, compiles=False)
                if variants
                else self.effort
            )
            truth = Truth(dict(zip(graph.inputs, self._inputs, strict=True)), effort, self.device)
            for guard, reason in graph.guards:
                if np.asarray(truth.rounded(guard, np.dtype(np.float32), narrow=graph.working == FLOAT32)):
                    raise Refused(reason)
            if graph.guards:  # a step's budget depends on the result that it serves, so none is shared
                truth = Truth(truth.plain, effort, self.device)
            if self.call.size > LARGE:
                self._truths = {key: value for key, value in self._truths.items() if not key}
            self._truths[variants] = graph, truth
        return self._truths[variants]

    def tight(self) -> Arithmetic:
        try:
            graph = graph_of(self.call)
        except Refused:
            return _tight(None, None, self.call.gradient)
        return _tight(graph.working, graph.widened, self.call.gradient)

    def rounded(self) -> Nested:
        """On the host, unless an input was on a GPU."""
        home = HOST if all(device_of(each).is_host for each in self.call.flat) else self.device
        with within_memory(self.call):
            graph, truth = self.truth()
            results = (
                truth.rounded(output, dtype, narrow=graph.working == FLOAT32)
                for output, dtype in zip(graph.outputs, graph.dtypes, strict=True)
            )
            return mapped(lambda _: home.put(next(results)), graph.structure)

    def ask(self, kind: Literal["round", "budget"], place: Place, arithmetic: Arithmetic) -> Array | None:
        graph, truth = self.truth()
        question = Question(kind, graph.dtypes[place.output], arithmetic)
        return truth.at(graph.outputs[place.output], place.element, question)

    def is_order_proof(self, sums: Format | None) -> bool:
        """Whether all terms are whole numbers, so few and small that every partial sum is exact."""
        graph, truth = self.truth()
        nodes = [
            node for node in walk(*graph.outputs) if isinstance(node, Sum | Scan) and node.primitive is ADD
        ]
        if not sums or not nodes or not all(_is_product_of_inputs(node.operands[0]) for node in nodes):
            return False
        for node in nodes:
            terms = node.operands[0]
            fractions = abs(terms - to_integer(terms, "even")).sum(node.along)
            lines = where(fractions.equals(0), abs(terms).sum(node.along) > 1 / sums.unit, 1).sum()
            if np.asarray(truth.rounded(lines, np.dtype(np.float32), narrow=True)):
                return False
        return True

    def may_be_refused(self) -> bool:
        """Whether rounding alone could make an honest implementation refuse the input."""
        graph, truth = self.truth()
        budgets = (truth.at(guard, (), Question("budget", _COUNT, self.tight())) for guard, _ in graph.guards)
        return any(budget is None or budget > 0 for budget in budgets)


def _format(name: str, given: Any) -> Format | None:
    if given is None or given == "tf32":
        return given and TF32
    if (dtype := dtype_named(given)) not in FORMATS:
        raise UsageError(f"{name} must be a floating-point dtype, not {dtype}.")
    return FORMATS[dtype]


def declared_arithmetic(accumulator: Any, intermediates: Any) -> Callable[[Arithmetic], Arithmetic]:
    """From the usual arithmetic to the one in which an author means sums and other steps to be held."""
    sums, steps = _format("accumulator", accumulator), _format("intermediates", intermediates)
    if not (sums or steps):
        return lambda tight: tight
    return lambda tight: replace(tight, steps=steps or tight.steps, sums=sums or tight.sums, limits="inputs")


def _is_product_of_inputs(node: Ball) -> bool:
    factors = node.operands if isinstance(node, Apply) and node.primitive is MULTIPLY else [node]
    return all(exact_dtype(factor) is not None for factor in factors)


@cache
def _tight(working: Format | None, widened: Format | None, gradient: bool) -> Arithmetic:
    return Arithmetic(working, working, derivative=gradient, widened=widened)
