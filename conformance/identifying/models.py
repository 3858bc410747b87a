"""A model is one account of what a function computes. It is held against what the function returned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.cases import with_cotangent
from conformance.declarations import Variant
from conformance.diagnosis import lenient
from conformance.errors import UsageError
from conformance.fits import Answer, Fit
from conformance.graphs import Variants, graph_of
from conformance.identifying import probes
from conformance.identifying.facts import shown
from conformance.identifying.serving import Returned
from conformance.references import rounding
from conformance.references.arithmetic import loosest
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType, Format
from conformance.references.truth import Undecided
from conformance.reports.model import PASSING
from conformance.truths import Reference
from conformance.workers import Outcome

_MOST_STEPS = 14
_TOLERANCES = (1e-4, 1e-3, 1e-2, 0.1, 0.3)


class Observation(NamedTuple):
    call: Call
    outcome: Outcome

    @property
    def arrays(self) -> Sequence[Array]:
        """Empty unless it returned."""
        return self.outcome.arrays if isinstance(self.outcome, Returned) else ()

    @property
    def text(self) -> str:
        """What the function did, as a clause."""
        if self.arrays:
            return f"it returns {shown(self.arrays[0])}"
        return "it raises " * (self.outcome.status == "raised") + self.outcome.message


def _conformed(got: Array, shape: tuple[int, ...], dtype: DType, keeps_dtype: bool) -> Array:
    """Axes of length 1 and the result's dtype are the subject of few questions."""
    if [n for n in got.shape if n != 1] == [n for n in shape if n != 1]:
        got = got.reshape(shape)
    if keeps_dtype:
        return got
    with np.errstate(all="ignore"):
        converted = got.astype(dtype)
        return converted if dtype in FORMATS or np.array_equal(converted, got) else got


@dataclass(frozen=True)
class Model:
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for parameters that a call leaves out
    variants: Variants = ()
    narrow: Format | None = None  # what it seems to compute in, if that has fewer digits than its input
    rounds_steps: bool = False  # whether each step but a sum may round to the format of 16-bit arrays
    keeps_dtype: bool = False  # whether the dtype of a result must be the model's too

    def with_defaults(self, **defaults: Any) -> Model:
        return replace(self, defaults={**self.defaults, **defaults})

    def plus(self, *variants: Variant) -> Model:
        return replace(self, variants=(*self.variants, *variants))

    def without(self, variants: Iterable[Variant]) -> Model:
        """Nor with any default that one of them would set."""
        gone = list(variants)
        names = {name for each in gone if not callable(each.changes) for name in each.changes}
        return replace(
            self,
            defaults={name: value for name, value in self.defaults.items() if name not in names},
            variants=tuple(each for each in self.variants if each not in gone),
        )

    def applied(self, call: Call) -> tuple[Call, Variants]:
        has_axes = any(each.ndim > 1 for each in call.inputs)
        defaults = {name: value for name, value in self.defaults.items() if name != "axis" or has_axes}
        call = replace(call, params={**defaults, **call.params})
        return call, tuple(
            each
            for each in self.variants
            if (call.gradient or not each.only_gradient) and each.when(call.arguments)
        )

    def differentiated(self, call: Call) -> Call:
        """With an ordinary cotangent."""
        return replace(call, cotangent=with_cotangent(self.applied(call)[0], probes.cotangent).cotangent)

    def value(self, call: Call) -> Array | None:
        """The first true result, in float64."""
        call, variants = self.applied(call)
        try:
            graph, truth = Reference(call).truth(variants)
            return np.asarray(truth.rounded(graph.outputs[0], np.dtype(np.float64)))
        except (Refused, Undecided, UsageError):
            return None

    def fit(self, seen: Observation) -> Fit:
        call, variants = self.applied(seen.call)
        try:
            graph, keeps_dtype = graph_of(call, variants), self.keeps_dtype or "dtype" in call.params
            parts = zip(seen.arrays, graph.outputs, graph.dtypes, strict=False)  # indices may follow values
            got = [_conformed(array, output.shape, dtype, keeps_dtype) for array, output, dtype in parts]
            answer = Answer(Reference(call), got)
        except (Refused, UsageError):
            return Fit(mismatch="invalid")
        arithmetic = replace(lenient(answer) if self.rounds_steps else loosest(answer.tight), any_order=False)
        if self.narrow and arithmetic.steps:
            arithmetic = replace(arithmetic, steps=self.narrow, sums=self.narrow, limits="inputs")
        return answer.compare(variants, arithmetic)

    def fits(self, seen: Iterable[Observation]) -> bool:
        """False only if an observation refutes it."""
        return all(fit.passed or fit.undecided for fit in map(self.fit, seen))

    def gives(self, seen: Observation) -> bool:
        """Where a budget has no bound, as at a pole, the result must be the model's very value."""
        fit = self.fit(seen)
        return fit.passed and not fit.worst(rounding.UNBOUNDED | rounding.INEXACT)

    def customary(self, call: Call) -> Iterator[Model]:
        """Itself, and then with each of the weaker formulas that libraries use for the same value."""
        yield self
        if self.narrow:  # two wide budgets together fit nearly anything
            return
        arguments = self.applied(call)[0].arguments
        for each in call.operator.variants:
            if each.cause.grade in PASSING and each not in self.variants and each.when(arguments):
                yield self.plus(each)


def solve(
    model: Model, name: str, seen: Observation, start: float, *, in_logarithms: bool = False
) -> float | None:
    """The default of a parameter that brings the model nearest to an observation, by the secant method.

    Logarithms make a straight line of a result that goes as a power of the parameter.
    """

    def measured(values: Array) -> Array:
        return np.log(np.linalg.norm(values.ravel())).reshape(1) if in_logarithms else values.ravel()

    def residual(at: float) -> Array:
        value = model.with_defaults(**{name: float(np.exp(at) if in_logarithms else at)}).value(seen.call)
        return (
            target * np.nan
            if value is None or value.size != seen.arrays[0].size
            else measured(value) - target
        )

    with np.errstate(all="ignore"):
        target = measured(seen.arrays[0].astype(np.float64))
        last = float(np.log(start)) if in_logarithms else float(start)
        at, before = last + 0.5, residual(last)
        for _ in range(_MOST_STEPS):
            now = residual(at)
            slope = (now - before) / (at - last)
            step = float(slope @ now / (slope @ slope))
            if not abs(step) < 200:
                return None
            last, before, at = at, now, at - step
            if abs(step) < 1e-9:
                break
        return float(np.exp(at)) if in_logarithms else at


def shortest(model: Model, name: str, estimate: float | None, seen: Sequence[Observation]) -> Model | None:
    """The model with the fewest digits of the estimate that fit every observation."""
    if estimate is None:
        return None
    values = dict.fromkeys(float(f"{estimate:.{digits}g}") for digits in range(1, 10))
    models = (model.with_defaults(**{name: value}) for value in values)
    return next((each for each in models if each.fits(seen)), None)


def measurement(value: float, share: float) -> str:
    return "about " * (share > 1e-2) + f"{value:.9g}"


def tolerance(model: Model, name: str, seen: Sequence[Observation], unit: float) -> float | None:
    """The least share of `unit` by which the default cannot move either way, if that pins it down."""
    value = model.defaults[name]
    for share in _TOLERANCES:
        if not any(model.with_defaults(**{name: value + side * share * unit}).fits(seen) for side in (1, -1)):
            return share
    return None
