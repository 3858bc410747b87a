"""Put an implementation written in Python before a run, in place of a library."""

from functools import cache
from itertools import groupby

import numpy as np

from conformance.drawing import drawn_cases
from conformance.profiles import PROFILES
from conformance.trials import Subject
from conformance.workers import Outcome


def call_on(implementation, call):
    with np.errstate(all="ignore"):
        if call.gradient:
            return implementation.backward(call.operator.name, call.arguments, call.cotangent)
        return implementation.forward(call.operator.name, call.arguments)


def subject_of(name, implementation):
    def outcome(sample):
        try:
            return Outcome("returned", call_on(implementation, sample.call))
        except NotImplementedError:
            return Outcome("skipped", message="not implemented")
        except (ValueError, ZeroDivisionError) as error:
            return Outcome("raised", message=f"{type(error).__name__}: {error}")

    return Subject(name, lambda samples, references: list(map(outcome, samples)), lambda sample: ("", ""))


@cache
def units(operators, seed, profile=PROFILES["standard"]):
    """The cases of a run, by (operator, dtype, gradient)."""

    def key(case):
        return case.operator, case.dtype, case.gradient

    return {
        name: list(cases)
        for name, cases in groupby(sorted(drawn_cases(operators, profile, seed), key=key), key)
    }
