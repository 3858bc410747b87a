"""Sweep an operator on vectors: error against their length, and against how badly they are conditioned."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import parse_call
from conformance.cases import Sample, with_cotangent
from conformance.causes import Cause
from conformance.declarations import Operator
from conformance.descriptions import number, output_names
from conformance.errors import UsageError
from conformance.inquiry import Assessment, Inquiry
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.questions import Question
from conformance.reports.sweeps import COUNTS, Curve, Share, Spot, Sweep, plain
from conformance.sweeping.measuring import DOUBTS, Bound, counts_of, gaps, is_open
from conformance.sweeping.surveys import Survey, coverage_of, is_measurable
from conformance.trials import Subject, Trial
from conformance.truths import Place, Reference

_LONGEST = 2**20
_LENGTH = 2**10  # of the vectors whose conditioning varies; an inquiry learns most from small cases
_DRAWS = 4  # at each point of a curve
_LONG = 2**16  # beyond this length one draw will do
_STEPS = 12  # of conditioning


class Family(NamedTuple):
    name: str
    label: str


LENGTH = Family("length", "length, for values from 0.5 to 1.5")
CANCELLATION = Family("cancellation", "Σ|x| ÷ |Σx|")
OFFSET = Family("offset", "mean ÷ standard deviation")


def _positive(length: int, random: np.random.Generator) -> Array:
    return random.uniform(0.5, 1.5, length)


def _vectors(
    family: Family, level: float, length: int, dtype: DType, random: np.random.Generator
) -> tuple[Array, Array]:
    """The first input, and a second that leaves its conditioning as it is."""
    if family is LENGTH:
        return _positive(int(level), random), _positive(int(level), random)
    if family is OFFSET:
        return level + random.standard_normal(length), _positive(length, random)
    # Pairs that cancel exactly, and one term that is left over.
    terms, weights = (_positive(length // 2, random).astype(dtype).astype(np.float64) for _ in range(2))
    order = random.permutation(2 * len(terms) + 1)
    first = np.concatenate([terms, -terms, [2 * terms.sum() / (level - 1)]])
    return first[order], np.concatenate([weights, weights, [1.0]])[order]


@dataclass(frozen=True)
class Reduction:
    operator: Operator
    dtype: DType
    params: Mapping[str, Any]
    gradient: bool = False

    @cached_property
    def _longest(self) -> int:
        """So that a sum stays in the format's range."""
        return int(min(_LONGEST, FORMATS[self.dtype].largest / 3))

    def levels(self) -> Iterator[tuple[Family, float]]:
        digits = FORMATS[self.dtype].precision
        # One more than a power of four leaves a tail after every vector width.
        yield from ((LENGTH, 4**k + 1) for k in range(1, int(math.log(self._longest, 4) + 1e-9) + 1))
        yield from ((CANCELLATION, level) for level in np.geomspace(4, 2.0 ** (digits + 4), _STEPS))
        yield from ((OFFSET, level) for level in np.geomspace(1, 2.0 ** (digits - 2), _STEPS))

    def sample(self, family: Family, level: float, random: np.random.Generator) -> Sample:
        length = min(_LENGTH, self._longest) | 1
        # Along axis 0 a lone vector would be contiguous, and show nothing of a library's strided loop.
        columns = [
            _vectors(family, level, length, self.dtype, random)
            for _ in range(2 if self.params.get("axis") == 0 else 1)
        ]
        first, second = (
            np.asarray(np.stack(each, 1).squeeze(), self.dtype) for each in zip(*columns, strict=True)
        )
        inputs = [first, *[second] * (len(self.operator.inputs) - 1)]
        call = parse_call(self.operator, inputs, self.params, None)
        if self.gradient:
            call = with_cotangent(
                call, lambda shape, dtype: np.asarray(random.uniform(0.5, 1.5, shape), dtype)
            )
        return Sample(call, ordinariness=1.0 if family is LENGTH else 0.7)


def reduction_of(operator: Operator, dtype: DType, params: Mapping[str, Any]) -> Reduction:
    if "axis" in operator.parameters and operator.parameters["axis"].default == -1:
        params = {"axis": -1, **params}  # a library's default may be an axis that a vector lacks
    reduction = Reduction(operator, dtype, params)
    sample = reduction.sample(LENGTH, 5, np.random.default_rng(0))
    try:
        Reference(sample.call).truth()
    except (Refused, UsageError) as error:
        reason = str(error).removeprefix(f"{operator.name}: ").rstrip(".")
        raise UsageError(
            f"{sample.call} cannot be swept over vectors of floats: {reason}. "
            f"'conformance run --op {operator.name}' judges other shapes."
        ) from None
    return reduction


class _Reading(NamedTuple):
    """One output of one trial. The last three are in ulps of its largest true value."""

    counts: Counter[str]  # by the fields of a `Sweep`
    spot: Spot | None
    error: float
    tight: float
    any_order: float


def _read(trial: Trial, output: int, where: dict[str, str]) -> _Reading:
    bound, got = Bound.of(trial.sample.call, output), np.asarray(trial.answer.got[output])
    question = Question("compare", got.dtype, bound.arithmetic)
    for rung in (each for each in bound.rungs(question) if each.tier):
        ulps, flags = bound.answer(rung, question, got)
        if not np.any(flags & DOUBTS):
            break
    true = bound.values()
    counts, is_left_out = counts_of(ulps, flags), is_open(flags)
    sized = np.where(is_left_out | (ulps == np.inf), -1, ulps)
    at, spot = tuple(map(int, np.unravel_index(sized.argmax(), got.shape))), None
    if sized[at] >= 0:
        rounded = trial.reference.ask("round", Place(output, at), bound.arithmetic)
        text = "undecided" if rounded is None else number(rounded, got.dtype)
        spot = Spot(float(sized[at]), where, number(got[at], got.dtype), text)
    gap = gaps(np.abs(true).max(), got.dtype)
    budgets = (bound.budgets(replace(bound.arithmetic, any_order=each)).max() for each in (False, True))
    error = np.where(is_left_out, 0, ulps * gaps(true, got.dtype)).max()
    return _Reading(counts, spot, error / gap, *(budget / gap + 0.5 for budget in budgets))


class _Point(NamedTuple):
    family: Family
    level: float
    trial: Trial


def sweep(
    reduction: Reduction, subject: Subject, seed: int, progress: Callable[[int, int], None], survey: Survey
) -> None:
    random, levels = np.random.default_rng(seed % 2**64), list(reduction.levels())
    points: list[_Point] = []
    for done, (family, level) in enumerate(levels):
        progress(done, len(levels))
        draws = 1 if family is LENGTH and level > _LONG else _DRAWS
        samples = [reduction.sample(family, level, random) for _ in range(draws)]
        for trial in subject.trials(kept) if (kept := list(filter(_is_in_range, samples))) else ():
            if not is_measurable(trial):
                survey.fail(subject, trial)
                return
            points.append(_Point(family, level, trial))
    if not points:
        survey.skip(subject, samples[0].call, "every result is refused, or leaves the format's range")
        return
    first = points[0].trial
    inquiry = Inquiry(subject, [point.trial for point in points])
    found = [inquiry.assess(point.trial) for point in points]
    for output, name in enumerate(output_names(first.answer)):
        readings = [_read(p.trial, output, {p.family.name: f"{p.level:.7g}"}) for p in points]
        counts = sum((reading.counts for reading in readings), Counter[str]())
        worst = _worst(readings)
        survey.sweeps.append(
            Sweep(
                operator=reduction.operator.name,
                target=subject.name,
                dtype=reduction.dtype.name,
                gradient=reduction.gradient,
                output=name,
                composed=first.outcome.composed,
                method="vectors",
                **{key: counts[key] for key in COUNTS},
                max_ulps=worst.ulps if worst else None,
                worst=worst,
                worst_normal=None,
                causes=_shares(found, readings),
                curves=[_curve(family, points, readings) for family in (LENGTH, CANCELLATION, OFFSET)],
            )
        )
    row = coverage_of(
        subject,
        first.sample.call,
        Counter(each.grade for each in found),
        inconclusive=sum(not each.conclusive for each in found),
        composed=first.outcome.composed,
    )
    survey.report(inquiry, row, [(each, 1) for each in found])


def _is_in_range(sample: Sample) -> bool:
    """A long product overflows or vanishes, which says nothing of accuracy and takes Arb minutes."""
    try:
        graph, _ = Reference(sample.call).truth()
    except Refused:
        return False
    for output, dtype in enumerate(graph.dtypes):
        bound, stored = Bound.of(sample.call, output), FORMATS.get(dtype)
        question = Question("budget", np.dtype(np.float64), bound.arithmetic)
        if stored and (
            bound.answer(bound.rungs(question)[0], question).flags.any()
            or not ((size := np.abs(bound.values()).max()) == 0 or stored.smallest <= size <= stored.largest)
        ):
            return False
    return True


def _worst(readings: Sequence[_Reading]) -> Spot | None:
    spots = (each.spot for each in readings if each.spot)
    return max(spots, key=lambda spot: spot.ulps or 0.0, default=None)


def _shares(found: Sequence[Assessment], readings: Sequence[_Reading]) -> list[Share]:
    by_cause: dict[Cause, list[_Reading]] = defaultdict(list)
    for assessment, reading in zip(found, readings, strict=True):
        if assessment.cause and reading.counts["beyond_budget"]:
            by_cause[assessment.cause].append(reading)
    return [
        Share(
            cause.grade,
            cause.name,
            cause.explanation,
            sum(each.counts["beyond_budget"] for each in own),
            _worst(own),
        )
        for cause, own in by_cause.items()
    ]


def _curve(family: Family, points: Sequence[_Point], readings: Sequence[_Reading]) -> Curve:
    """Each level's largest error and largest budgets, which are then the same for every target."""
    by_level = defaultdict(list)
    for point, reading in zip(points, readings, strict=True):
        if point.family is family:
            by_level[float(point.level)].append((reading.error, reading.tight, reading.any_order))
    lines = (plain(max(draw[at] for draw in draws) for draws in by_level.values()) for at in range(3))
    return Curve(f"Against {family.name}", family.label, None, list(by_level), *lines)
