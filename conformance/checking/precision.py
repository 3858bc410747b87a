"""Two faults that the budget of 16-bit steps is wide enough to hide, and that many results together show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance import causes
from conformance.cases import Sample
from conformance.catalogue.softmax import VANISHING
from conformance.checking.battery import cost_of
from conformance.checking.experiments import Found, true_values, values_of
from conformance.checking.grading import Grader
from conformance.checking.lengths import reindexed
from conformance.checking.patterns import Lines, axis_of, changed, data_names, has_logits, sparse
from conformance.evidence import SMALL
from conformance.recipes import RECIPES, Source
from conformance.references.arithmetic import loosest
from conformance.references.ball import Apply, Ball, Sum, View, walk
from conformance.references.formats import FORMATS, Array
from conformance.references.functions.exponentials import EXP, EXP2
from conformance.references.primitives import ADD, LOOSEN, MULTIPLY, SELECT
from conformance.references.truth import Undecided
from conformance.reruns import with_values
from conformance.trials import Trial
from conformance.truths import Reference

_SHUFFLES, _LEAST_DIFFERING = 6, 3
_LEAST_LENGTH, _VECTOR = 32, 64
_FEW_BASES, _NEAR = 3, 2**-5
_LEAST_DRAWS, _MOST_DRAWS = 8, 64
_ENOUGH = 1000  # results in each quarter of a binade
_PROPORTIONAL = (ADD, MULTIPLY, SELECT, LOOSEN)  # the steps between an exponential and its sum


def _sixteenths(source: Source, lines: Array) -> Array:
    return source.whole(lines.size, 0, 31).reshape(lines.shape) / 16


def _level_or_masked(source: Source, lines: Array) -> Array:
    return np.where(_sixteenths(source, lines) < 0.6, VANISHING, 0)


def _countable(base: Sample, length: int, source: Source) -> Iterator[Sample]:
    """Terms whose sums float32 holds exactly. The later ones are for operators that compute their logits."""
    call, terms = base.call, partial(_sixteenths, source)
    first, names = call.operator.inputs[0], data_names(base, length)
    plain: dict[str, Lines] = dict.fromkeys(names, terms)
    if "query" not in call.arrays:
        logits: dict[str, Lines] = {first: partial(_level_or_masked, source)}
        yield changed(base, length, plain | logits if has_logits(call.operator) else plain)
        for idle in (np.zeros_like, np.ones_like):  # a bias, or a factor
            others: dict[str, Lines] = dict.fromkeys(set(names) - {"cotangent"}, idle)
            yield changed(base, length, others | logits)
    sample = changed(base, length, plain)  # a query of zeros weighs all keys alike
    yield sample.with_arrays({**sample.call.arrays, first: np.zeros_like(call.arrays[first])})


def _exponentials(total: Sum) -> Iterator[Ball]:
    """Those that the terms of a sum are multiples of."""

    def passes_on(node: Ball) -> bool:
        return isinstance(node, View) or (isinstance(node, Apply) and node.primitive in _PROPORTIONAL)

    for node in walk(total.operands[0], into=passes_on):
        if isinstance(node, Apply) and node.primitive in (EXP, EXP2):
            yield node


def _has_one_level(sample: Sample) -> bool:
    """Whether each exponential that is summed is 0 or 1.

    An online softmax rounds its terms relative to the largest logit so far, and that depends on their order.
    """
    graph, truth = Reference(replace(sample.call, cotangent=None)).truth()
    sums = (node for node in walk(*graph.outputs) if isinstance(node, Sum) and node.primitive is ADD)
    for node in (each for total in sums for each in _exponentials(total)):
        try:
            values = np.asarray(truth.rounded(node, np.dtype(np.float32), narrow=True))
        except Undecided:
            return False
        if not ((values == 0) | (values == 1)).all():
            return False
    return True


def _level(base: Trial, length: int, source: Source) -> Sample | None:
    return next(filter(_has_one_level, _countable(base.sample, length, source)), None)


def _source(base: Trial, seed: int) -> Source:
    return Source((seed,), base.sample.call.dtype, RECIPES["ordinary"])


def _unshuffled(arrays: Sequence[Array | None], length: int, order: Array) -> list[Array | None]:
    def back(array: Array) -> Array:
        axis = axis_of(array, length)
        return array if axis is None else array.take(np.argsort(order), axis)

    return [None if each is None else back(each) for each in arrays]


def _differs(one: Array | None, other: Array | None) -> bool:
    """By far more than float32 could, and in more results than cross a rounding boundary by chance."""
    if one is None or other is None or not (np.isfinite(one).all() and np.isfinite(other).all()):
        return False
    return bool((np.abs(one - other) > np.abs(one).max() * 2**-13).mean() > 1 / 16)


def _order_matters(grader: Grader, base: Trial, length: int) -> Iterator[Trial]:
    source = _source(base, length)
    for _ in range(_SHUFFLES):
        # The last elements stay, since a library may round them otherwise in the scalar tail of its loop.
        moved = length - min(_VECTOR, length // 4)
        order = np.concatenate([np.argsort(source.uniform(moved)), np.arange(moved, length)])
        if not (sample := _level(base, length, source)):
            return
        shuffled = reindexed(sample, length, order)
        one, two = grader.rerun(sample, base), shuffled and grader.rerun(shuffled, base)
        if not one or not two or one.answer.fit.mismatch or two.answer.fit.mismatch:
            return
        if any(map(_differs, values_of(one), _unshuffled(values_of(two), length, order))):
            first, second = true_values(one), true_values(two)
            if not first or not second or any(map(_differs, first, _unshuffled(second, length, order))):
                return  # the order is part of the operator
            yield from [each for each in (one, two) if _needs_more_than_order(each)][:1]


def _needs_more_than_order(trial: Trial) -> bool:
    """A customary formula's budget may hold the error, but no such formula depends on the order."""
    return not trial.answer.fit.passed and not trial.answer.fits((), loosest(trial.answer.tight)).passed


def narrow_accumulator(grader: Grader) -> Found | None:
    """Rounding a term or a total does not depend on the order of the terms. Rounding a partial sum does."""
    for base, length in grader.bases:
        call = base.sample.call
        is_one_axis = all(array.shape.count(length) < 2 for array in call.flat)
        if length < _LEAST_LENGTH or not is_one_axis or not data_names(base.sample, length):
            continue
        if len(shown := list(_order_matters(grader, base, length))) >= _LEAST_DIFFERING:
            evidence = (
                f"Shuffling {length:,} terms changes the result, although float32 holds each partial sum."
            )
            return Found(causes.NARROW_ACCUMULATOR, evidence, shown[0])
    return None


def is_near_on_few_terms(grader: Grader) -> bool:
    """A narrow accumulator is nearly right where few terms count, however far apart they lie."""
    for base, length in grader.bases[:_FEW_BASES]:
        if length >= _LEAST_LENGTH and (sample := next(sparse(base.sample, length, "apart"), None)):
            trial = grader.rerun(sample, base)
            if (
                trial
                and not trial.answer.fit.passed
                and trial.answer.relative_error(trial.answer.fit) > _NEAR
            ):
                return False
    return True


def stalled_count(grader: Grader) -> Found | None:
    """A narrow sum of equal exponentials stops growing, in any order and by more than its budget follows."""
    if not grader.bases or not has_logits(grader.bases[0][0].sample.call.operator):
        return None
    base, length = grader.bases[0]
    trial = (sample := _level(base, length, _source(base, length))) and grader.rerun(sample, base)
    if trial and grader.assess(trial).grade == "wrong" and is_near_on_few_terms(grader):
        evidence = (
            f"It is nearly right where 4 of {length:,} terms count, and wrong where many equal ones do."
        )
        return Found(causes.NARROW_ACCUMULATOR, evidence, trial)
    return None


def _positive(base: Sample, source: Source) -> Sample:
    """Nothing cancels, no weight rounds the result again, and even averages spread over their binade."""

    def fill(like: Array) -> Array:
        scales = 1 + source.uniform(like.shape[-1] if like.ndim else 1)
        return source.stored(
            np.abs(source.bell(like.size)).reshape(like.shape) * scales, like.shape, like.dtype
        )

    call, sample = base.call, with_values(base, fill, cotangent=True)
    idle = {"weight": np.ones_like, "bias": np.zeros_like}
    kept = {
        name: idle.get(name, np.asarray)(call.arrays[name])
        for name in call.operator.tensors
        if name in call.arrays
    }
    return sample.with_arrays({**sample.call.arrays, **kept})


def truncation(grader: Grader) -> Found | None:
    """It leaves results half a place low throughout a binade, whereas a wrong factor's bias doubles."""
    base = max(
        (each for each, _ in grader.bases),
        key=lambda each: (
            min(got.size for got in each.answer.got if got is not None)
            / (cost_of(each.sample) + SMALL) ** 0.75
        ),
    )
    call = base.sample.call
    source, precision = _source(base, call.size), FORMATS[call.dtype].precision
    sums = np.zeros((len(base.answer.got), 2, 4))
    for draw in range(_MOST_DRAWS):
        sample = _positive(base.sample, source)
        trial = grader.rerun(sample, base)
        if not trial or trial.answer.fit.mismatch or not (truths := true_values(trial)):
            return None
        for output, (got, true) in enumerate(zip(values_of(trial), truths, strict=True)):
            if got is not None:
                digits, exponents = np.frexp(np.abs(true))
                errors = np.ldexp(np.abs(got) - np.abs(true), precision - exponents)
                # The window is even about zero, so wide noise that it cuts off leaves no bias.
                is_clear = (np.abs(errors) <= 4) & (digits >= 0.5)
                quarters = (digits[is_clear] * 8 - 4).astype(int)
                sums[output] += np.bincount(quarters, errors[is_clear], 4), np.bincount(quarters, minlength=4)
        counts, biases = sums[:, 1].min(1), sums[:, 0] / np.maximum(sums[:, 1], 1)
        # The errors of a row go together, so a bias must hold over several calls.
        if (counts >= _ENOUGH / 10).all() and (biases.mean(1) > (-0.1 if draw < 3 else -0.25)).all():
            return None
        if draw >= _LEAST_DRAWS and (counts >= _ENOUGH).all():
            break
    # Results that are exact dilute it. A factor's bias grows by 15/9 from the first quarter to the last.
    is_low = (counts >= _ENOUGH) & (biases.mean(1) < -0.3) & (biases.min(1) > 1.3 * biases.max(1))
    if not is_low.any() or trial is None or trial.answer.fit.passed:
        return None
    count = int(sums[is_low, 1].sum())
    return Found(
        causes.TRUNCATING_STORE,
        f"{count:,} results lie {-biases[is_low].mean():.2f} ulp too near zero on average.",
        trial,
    )
