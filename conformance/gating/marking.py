"""From a trial to the ledger's mark: digests, and the size of an error."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np

from conformance.calls import leaves
from conformance.cases import Sample
from conformance.fits import Answer
from conformance.gating.ledger import PASSES, SKIPPED, Mark
from conformance.gating.rules import UNMEASURED
from conformance.graphs import graph_of
from conformance.inquiry import Assessment
from conformance.references.formats import Array
from conformance.references.rounding import OUTSIDE
from conformance.trials import Trial
from conformance.workers import Outcome

_DIGITS, _CASE_DIGITS = 12, 6  # hexadecimal


def _digest(about: object, arrays: Iterable[Array] = ()) -> str:
    digest = hashlib.sha256(json.dumps(about).encode())
    for array in arrays:
        digest.update(f"{array.dtype.name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:_DIGITS]


def inputs_digest(samples: Sequence[Sample]) -> str:
    """Of all that a library is given."""
    first = samples[0]
    # The other strides mean nothing, and NumPy does not promise what they are.
    strides = [
        [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
        for array in first.call.flat
        if array.size
    ]
    about = first.call.operator.name, first.call.params, list(first.values), strides, first.threads
    return _digest([*about, len(samples)], (array for sample in samples for array in sample.call.flat))


def answer_digest(outcome: Outcome) -> str:
    """A message may hold an address or a time, so only an exception's type counts."""
    if outcome.status == "returned":
        return _digest(outcome.status, (each for each in leaves(outcome.output) if each is not None))
    return _digest([outcome.status, outcome.message.partition(":")[0] * (outcome.status == "raised")])


def answers_digest(outcomes: Iterable[Outcome]) -> str:
    return _digest(list(map(answer_digest, outcomes)))


def case_digest(outcome: Outcome) -> str:
    return answer_digest(outcome)[:_CASE_DIGITS]


def _error(trial: Trial) -> float:
    """A sum grows when a fault spreads to more elements, which the largest error would hide."""
    if trial.outcome.status != "returned":
        return np.inf
    answer = trial.answer
    if answer.fit.mismatch == "dtype":  # the values can still get worse
        pairs = zip(answer.got, graph_of(answer.call).dtypes, strict=True)
        with np.errstate(all="ignore"):
            answer = Answer(
                trial.reference, [None if got is None else got.astype(dtype) for got, dtype in pairs]
            )
    if answer.fit.mismatch:
        return np.inf
    total = 0.0
    for each in filter(None, answer.fit.comparisons):
        ulps = np.asarray(each.ulps)[np.asarray(each.flags) & OUTSIDE != 0]
        # The first half ulp is the store's, and would add up in a result that is only just outside.
        total += np.fmin(ulps.astype(np.float64) - 0.5, UNMEASURED).clip(0).sum()
    return float(f"{max(total, 1.0):.2g}")


def mark_of(trial: Trial, found: Assessment | None) -> Mark:
    """A trial that was skipped has no assessment."""
    if found is None:
        return Mark(SKIPPED, trial.outcome.message)
    if found.cause is None:
        return Mark(PASSES)
    error = _error(trial)
    return Mark(found.grade, "-".join(found.cause.name.split()), error, error, case_digest(trial.outcome))
