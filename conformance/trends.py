"""Where a finding's errors lie, by the size of the input or of its values, taken from cases that have run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from conformance.inquiry import Assessment
from conformance.reports.model import Trend
from conformance.trials import Trial

_MOST = 24  # cases of each kind
_FEWEST = 3  # points, below which a plot says less than the witness


def _position(trial: Trial) -> float:
    """Zero where a logarithmic axis has no place for it."""
    call = trial.sample.call
    if not call.operator.elementwise:
        return max((array.size for array in call.flat), default=0)
    answer, x = trial.answer, call.flat[0]
    if (place := answer.fit.worst()) is None or (got := answer.got[place.output]) is None:
        return 0
    try:
        return abs(float(np.broadcast_to(x, got.shape)[place.element]))
    except ValueError:  # the gradient of an operand that is smaller than x
        return 0


def _points(trials: Iterable[Trial]) -> list[list[float | None]]:
    measured = [each for each in trials if each.outcome.status == "returned" and not each.answer.fit.mismatch]
    measured.sort(key=lambda trial: -trial.sample.call.size)
    few = measured[:: math.ceil(len(measured) / _MOST) or 1]
    points = {(float(f"{_position(each):.2g}"), float(f"{each.answer.fit.ulps:.2g}")) for each in few}
    placed = sorted((x, y if y < math.inf else math.inf) for x, y in points if 0 < x < math.inf)
    return [[x, y if y < math.inf else None] for x, y in placed]


def trend_of(showing: Sequence[Trial], among: Iterable[Assessment]) -> Trend | None:
    """`among` is every case of that operator, target, dtype and direction."""
    points = _points(showing)
    if len(points) < _FEWEST or all(ulps is not None and ulps <= 0.5 for _, ulps in points):
        return None
    operator = showing[0].sample.call.operator
    accurate = (each.trial for each in among if each.grade in ("exact", "accurate") and each.conclusive)
    return Trend(f"|{operator.inputs[0]}|" if operator.elementwise else "elements", points, _points(accurate))
