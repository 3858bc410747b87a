"""Calls that gave no result: what happened, and which limit would leave them out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from conformance import causes
from conformance.causes import Cause
from conformance.checking import faults
from conformance.checking.experiments import Found, is_strided
from conformance.inquiry import Assessment
from conformance.references.ball import Refused
from conformance.trials import Trial


def cause_of(trial: Trial) -> Cause:
    outcome = trial.outcome
    return (
        faults.NO_ARRAY
        if getattr(outcome, "lapse", None)
        else causes.failure(outcome.status, outcome.message)
    )


def assess(trial: Trial) -> Assessment:
    if trial.outcome.status == "raised" and cause_of(trial) is not faults.NO_ARRAY:
        try:
            if trial.reference.may_be_refused():
                return Assessment("accurate", trial, conclusive=False)
        except Refused:
            return Assessment("exact", trial, conclusive=False)
    return Assessment("error", trial, cause=cause_of(trial))


def alike(found: Found, trial: Trial) -> Found | None:
    if cause_of(trial).name != found.cause.name or assess(trial).grade != "error":
        return None
    return Found(cause_of(trial)._replace(remedy=found.cause.remedy), "", trial)


def _shape(trial: Trial) -> tuple[int, ...]:
    return next((each.shape for each in trial.sample.call.inputs), ())


def _has_ignored_labels(trial: Trial) -> bool:
    target = np.asarray(trial.sample.call.arrays.get("target", 0))
    return target.dtype.kind == "i" and bool((target < 0).any())


def _limit(failed: Sequence[Trial], working: Sequence[Trial]) -> str:
    """The statement that would have kept the failing calls out, and the others in."""

    def separates(trait: Callable[[Trial], object]) -> bool:
        return set(map(trait, failed)).isdisjoint(map(trait, working))

    if not working:
        is_refusal = failed[0].outcome.status == "raised"
        return (
            "Every call raised. See that it names each argument that it needs, and state its limits."
            * is_refusal
        )
    ranks = sorted({len(_shape(each)) for each in working})
    if separates(lambda trial: len(_shape(trial))):
        return f"If it takes only some ranks, state ndim={ranks[0] if len(ranks) == 1 else tuple(ranks)}."
    if all(map(is_strided, failed)):
        return "If it takes only contiguous arrays, state contiguous=True."
    for name, value in working[0].sample.call.params.items():
        if separates(lambda trial, name=name: trial.sample.call.params.get(name)):  # type: ignore[misc]
            return f"If it takes only some values of {name}, state params={ {name: value} }."
    if any(map(_has_ignored_labels, failed)) and separates(_has_ignored_labels):
        return "If it ignores no labels, state values={'target': (0, math.inf)} (--values target=0,inf)."
    block = math.gcd(*(n for each in working for n in _shape(each)[-1:]))
    if block > 1 and all(n % block for each in failed for n in _shape(each)[-1:]):
        return f"If it takes only whole blocks, state their length, such as multiple_of={block}."
    return "If it takes only some sizes or values, state shape=, multiple_of= or values=."


def explain(failed: Sequence[Trial], working: Sequence[Trial]) -> Found:
    lead = min(
        failed, key=lambda trial: (is_strided(trial), -trial.sample.ordinariness, trial.sample.call.size)
    )
    cause = cause_of(lead)
    limit = "" if cause is faults.NO_ARRAY else _limit(failed, working)
    return Found(cause._replace(remedy=limit or cause.remedy), "", lead)
