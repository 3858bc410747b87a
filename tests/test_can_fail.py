"""Every operator can fail: on ordinary input, `judge` refuses a small error and an all-zero answer."""

import math
import os
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from sampling import described, drawn, in_rotation, kinds_of

import conformance
from conformance.calls import leaves, mapped
from conformance.catalogue import OPERATORS
from conformance.declarations import FLOATS
from conformance.fits import Answer
from conformance.references.ball import Refused
from conformance.running.examination import prepared
from conformance.truths import Place

BUDGETS = 10
ROUNDS = int(os.environ.get("CAN_FAIL_ROUNDS", "1"))  # cases for each operator, dtype and direction
USUAL = ("ordinary", "small_integers")
NO_INTEGER_INSIDE = ("logit", "arctanh", "erfinv")  # their only finite value at an integer is 0
# Customary formulas that lose digits in a part of the ordinary range. A case elsewhere must still fail.
LOCAL_EXCUSES = {"gammaln": "absolute-accuracy-near-a-root", "digamma": "rounded-phase"}
ZERO_GRADIENT = ("round", "rint", "floor", "ceil", "trunc", "floor_divide")


def ordinary_cases(name, dtype, gradient):
    """References that are conclusive, each with its result and the place of an output's largest element.

    A customary formula may lose the small elements, as 1 - y * y does where tanh saturates.
    """
    for seed in range(40 * ROUNDS):
        case = drawn(name, dtype, gradient, "tiny", seed)
        usual = tuple(recipe for recipe in USUAL if recipe in case.recipes) or case.recipes
        batches = prepared([replace(case, recipes=usual)])
        for reference in (each for _, references in batches for each in references):
            try:
                true = reference.rounded()
            except Refused:
                continue
            sizes = [np.nan_to_num(abs(each.astype(float)), posinf=0) for each in leaves(true)]
            places = [
                Place(output, tuple(map(int, np.unravel_index(size.argmax(), size.shape))))
                for output, size in enumerate(sizes)
                if size.any()
            ]
            if places and Answer(reference, true).fit.conclusive:
                yield reference, true, places[seed % len(places)]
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
        every = [kind for kind in every if kind[0] in FLOATS or name not in NO_INTEGER_INSIDE]
        others = [kind for kind in every if kind[0] != "float32"]
        for kind in every:
            if ROUNDS > 1 or kind not in others or kind == in_rotation(others, name):
                yield name, *kind


def passing_errors(reference, true, place):
    """The verdicts that let a planted error through."""
    value = list(leaves(true))[place.output][place.element]
    answers = [mapped(np.zeros_like, true)]
    for wrong in planted(value, float(reference.ask("budget", place, reference.tight()))):
        answers.append(mapped(np.array, true))
        list(leaves(answers[-1]))[place.output][place.element] = wrong
    return [verdict for answer in answers if (verdict := judged(reference.call, answer)).passed]


@pytest.mark.parametrize(("name", "dtype", "gradient"), list(kinds()))
def test_small_errors_and_zeros_fail(name, dtype, gradient):
    caught = 0
    for reference, true, place in ordinary_cases(name, dtype, gradient):
        assert judged(reference.call, true).passed, described(reference.call)
        passing = {verdict.cause for verdict in passing_errors(reference, true, place)}
        assert passing <= {LOCAL_EXCUSES.get(name, "")}, f"{passing} at {place}: {described(reference.call)}"
        caught += not passing
        if caught == ROUNDS:
            break
    assert caught, "No ordinary case is conclusive, or each is excused."
