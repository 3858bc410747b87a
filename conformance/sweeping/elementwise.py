"""Sweep an elementwise function on one target."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.cases import Sample
from conformance.references.formats import FORMATS, Array
from conformance.references.truth import Effort
from conformance.sweeping import points
from conformance.sweeping.exhaustion import Exhaustion
from conformance.sweeping.functions import Function, Points
from conformance.sweeping.measuring import Meter
from conformance.sweeping.streaming import BLOCKS, Stopped, stream
from conformance.sweeping.summaries import summarise
from conformance.sweeping.surveys import Survey, is_measurable
from conformance.sweeping.tallies import Tally
from conformance.targets import Target
from conformance.trials import Subject, Trial
from conformance.workers import Worker

ALWAYS_ENUMERATED = 16  # bits of input
_CENTRES, _NEIGHBOURS, _ROUNDS = 32, 256, 8
_LARGE_EFFORT = Effort(last_digits=2**16)  # a binade of near-ties would take hours in Arb


@dataclass(frozen=True)
class Plan:
    samples: int
    seed: int = 0
    exhaustive: bool = False
    blocks: Sequence[int] = range(BLOCKS)  # of an exhaustive sweep
    progress: Callable[[int, int], None] = lambda done, total: None


class _Unmeasurable(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class _Sweeper:
    def __init__(self, function: Function, subject: Subject, plan: Plan) -> None:
        self.function, self.subject, self.plan = function, subject, plan
        self.is_small = points.total_bits(function) <= ALWAYS_ENUMERATED
        effort = Effort() if self.is_small else _LARGE_EFFORT
        self.tallies = [Tally(function, output, Meter(effort)) for output in range(len(function.dtypes))]

    def outputs(self, chosen: Points) -> list[Array]:
        trial = self.subject.trial(Sample(self.function.call(chosen)))
        if not is_measurable(trial):
            raise _Unmeasurable(trial)
        return list(map(np.asarray, trial.answer.got))

    def enumerate(self) -> None:
        chosen = points.every(self.function)
        for tally, got in zip(self.tallies, self.outputs(chosen), strict=True):
            tally.add(chosen, got)

    def exhaust(self, target: Target, workers: Sequence[Worker]) -> None:
        judges, blocks = list(map(Exhaustion, self.tallies)), self.plan.blocks
        for done, (start, outputs) in enumerate(stream(self.function, target, workers, blocks)):
            self.plan.progress(done, len(blocks))
            for judge, got in zip(judges, outputs, strict=True):
                judge.add(start, got)
        for judge in judges:
            judge.finish()

    def sample(self) -> None:
        """Every target gets the same sample. The searches follow each one's own errors."""
        random, batches = np.random.default_rng(self.plan.seed % 2**64), -(-self.plan.samples // points.BATCH)
        leaders = [_Leaders(self.function) for _ in self.tallies]
        for done in range(batches):
            self.plan.progress(done, batches)
            chosen = points.stratified(self.function, random)
            for tally, best, got in zip(self.tallies, leaders, self.outputs(chosen), strict=True):
                best.add(chosen, tally.add(chosen, got))
        # From an eighth of a binade down to the nearest neighbours.
        widest = 2 ** max(FORMATS[self.function.dtype].precision - 4, 0)
        for tally, best in zip(self.tallies, leaders, strict=True):
            for reach in np.geomspace(widest, min(widest, _NEIGHBOURS // 2), _ROUNDS):
                chosen = points.around(best.points, _NEIGHBOURS, math.ceil(reach), random)
                best.add(chosen, tally.add(chosen, self.outputs(chosen)[tally.output], counted=False))


class _Leaders:
    """The points with the largest errors so far."""

    def __init__(self, function: Function) -> None:
        self.points, self.ulps = function.zeros(0), np.empty(0)

    def add(self, chosen: Points, ulps: Array) -> None:
        chosen, ulps = np.concatenate([self.points, chosen], axis=1), np.concatenate([self.ulps, ulps])
        best = np.argsort(-ulps, kind="stable")[:_CENTRES]
        self.points, self.ulps = chosen[:, best], ulps[best]


def sweep(
    function: Function,
    subject: Subject,
    target: Target,
    workers: Sequence[Worker],
    plan: Plan,
    survey: Survey,
) -> None:
    sweeper = _Sweeper(function, subject, plan)
    try:
        sweeper.outputs(np.full_like(function.zeros(1), 0.5))  # most that a target lacks shows at once
        if sweeper.is_small:
            sweeper.enumerate()
        elif plan.exhaustive:
            sweeper.exhaust(target, workers)
        else:
            sweeper.sample()
    except _Unmeasurable as failure:
        survey.fail(subject, failure.trial)
    except Stopped as reason:
        survey.skip(subject, function.call(function.zeros(1)), str(reason))
    else:
        is_whole = sweeper.is_small or (plan.exhaustive and len(plan.blocks) == BLOCKS)
        summarise(sweeper.tallies, subject, "every input" if is_whole else "sample", survey)
