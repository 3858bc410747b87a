"""A step and its results, as an answer that can be judged."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from conformance.auditing.translation.steps import OTHER_ARGUMENTS, Step, refuse
from conformance.calls import as_array, parse_call
from conformance.declarations import Operator
from conformance.fits import Answer
from conformance.references.formats import DType
from conformance.references.truth import Effort
from conformance.truths import Reference

# Telling `exact` from `accurate` is not worth Arb's time on a model's arrays.
_EFFORT = Effort(last_digits=2**10)


@cache
def _returning(operator: Operator, dtypes: tuple[DType, ...]) -> Operator:
    """PyTorch's promotion is part of the model, and not on trial."""
    return replace(operator, dtype=lambda *_: dtypes if len(dtypes) > 1 else dtypes[0])


def answer_to(step: Step) -> Answer:
    got = [None if each is None else as_array("output", each) for each in step.outputs]
    operator = step.operator
    if step.cotangent is None:
        given = [each.dtype for each in got if each is not None]
        operator = _returning(operator, tuple(given[0] if each is None else each.dtype for each in got))
    answer = Answer(Reference(parse_call(operator, step.inputs, step.params, step.cotangent), _EFFORT), got)
    if answer.fit.mismatch:  # a kernel that gave the wrong shape would have stopped the model
        refuse(OTHER_ARGUMENTS)
    return answer
