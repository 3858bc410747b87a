"""Every operator can fail: on ordinary input, `judge` refuses a small error and an all-zero answer."""

import itertools
import math
import os
import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from sampling import described, drawn, in_rotation, kinds_of

import conformance
from conformance.calls import leaves, mapped
from conformance.catalogue import OPERATORS
from conformance.examination import prepared
from conformance.fits import Answer
from conformance.recipes import RECIPES
from conformance.references.ball import Refused
from conformance.truths import Place

BUDGETS = 10
ROUNDS = int(os.environ.get("CAN_FAIL_ROUNDS", "1"))  # cases for each operator, dtype and direction
ZERO_GRADIENT = ("round", "rint", "floor", "ceil", "trunc", "floor_divide")


def ordinary_cases(name, dtype, gradient):
    """References that are conclusive, each with its result and the place of an element that is not zero."""
    for seed in range(40 * ROUNDS):
        case = drawn(name, dtype, gradient, "tiny", seed)
        usual = sorted(case.recipes, key=lambda recipe: -RECIPES[recipe].ordinariness)[:4]
        for reference in (
            each for _, all_ in prepared([replace(case, recipes=tuple(usual))]) for each in all_
        ):
            try:
                true = reference.rounded()
            except Refused:
                continue
            places = [
                Place(output, tuple(element))
                for output, values in enumerate(leaves(true))
                for element in np.argwhere(np.isfinite(values) & (values != 0)).tolist()
            ]
            if places and Answer(reference, true).fit.conclusive:
                yield reference, true, random.Random(seed).choice(places)
                break


def planted(value, budget):
    """On each side, the farthest number of the dtype that is less than BUDGETS budgets off."""
    if value.dtype.kind in "iu":
        error, info = math.ceil(BUDGETS * (budget + 0.5)) - 1 if budget else 1, np.iinfo(value.dtype)
        return [each for each in (int(value) - error, int(value) + error) if info.min <= each <= info.max]
    info = ml_dtypes.finfo(value.dtype)
    gap = 2.0 ** (max(math.frexp(value)[1] - 1, info.minexp) - info.nmant)
    # The true value is up to half a gap from `value`, and the grid may be twice as coarse out there.
    error = BUDGETS * (budget + gap / 2) - 1.5 * gap
    return [float(value) - error, float(value) + error]


def judged(call, output):
    keywords = call.arguments | ({"cotangent": call.cotangent} if call.gradient else {})
    inputs = [keywords.pop(name) for name in call.operator.inputs]
    return conformance.judge(call.operator.name, *inputs, output=output, **keywords)


def kinds():
    for name in OPERATORS:
        every = [
            (dtype, gradient)
            for dtype, gradient in kinds_of(name)
            if not (gradient and name in ZERO_GRADIENT)
        ]
        others = [kind for kind in every if kind[0] != "float32"]
        for kind in every:
            if ROUNDS > 1 or kind not in others or kind == in_rotation(others, name):
                yield name, *kind


@pytest.mark.parametrize(("name", "dtype", "gradient"), list(kinds()))
def test_small_errors_and_zeros_fail(name, dtype, gradient):
    cases = list(itertools.islice(ordinary_cases(name, dtype, gradient), ROUNDS))
    assert cases, "No ordinary case is conclusive."
    for reference, true, place in cases:
        call, value = reference.call, list(leaves(true))[place.output][place.element]
        assert judged(call, true).passed, described(call)
        verdict = judged(call, mapped(np.zeros_like, true))
        assert not verdict.passed, f"Zeros pass as {verdict.cause}: {described(call)}"
        for wrong in planted(value, float(reference.ask("budget", place, reference.tight()))):
            answer = mapped(np.array, true)
            list(leaves(answer))[place.output][place.element] = wrong
            verdict = judged(call, answer)
            assert not verdict.passed, (
                f"{wrong} for {value} at {place} passes as {verdict.cause}: {described(call)}"
            )
