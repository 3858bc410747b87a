"""What happens in a lane: a process that has its own workers, and takes one unit at a time."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from threadpoolctl import threadpool_limits

from conformance.graphs import forget_graphs
from conformance.lineup import Lineup
from conformance.targets import Target, known_targets
from conformance.trials import Subject, our_subject, subject_for
from conformance.workers import Worker

Unit = TypeVar("Unit")
Result = TypeVar("Result")


@cache
def worker_for(library: str, device: str, python: str) -> Worker:
    return Worker(library, device, python=python)


def subjects(targets: Sequence[Target], python: str, reference_device: str = "cpu") -> list[Subject]:
    """A rerun may use any usual mode of a library, so that findings do not depend on which were selected."""
    every = {
        each: subject_for(each, worker_for(each.library, each.device, python), reference_device)
        for each in (*known_targets(), *targets)
    }
    for target, subject in every.items():
        subject.other_modes.extend(
            every[other] for other in every if other != target and other.family == target.family
        )
    return [every[target] for target in targets]


def collect_rarely() -> None:
    """A unit holds thousands of trials, and the usual collections would walk them again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@cache
def _prepare_once() -> None:
    threadpool_limits(1)
    collect_rarely()


def do(work: Callable[[Unit, list[Subject]], Result], unit: Unit, lineup: Lineup) -> Result:
    _prepare_once()
    everyone = [our_subject(device, lineup.reference_device) for device in lineup.our_devices]
    everyone += subjects(lineup.targets, lineup.python, lineup.reference_device)
    result = work(unit, everyone)
    # The next unit has no use for this one's graphs, whose cycles hold on to its arrays.
    forget_graphs()
    gc.collect()
    gc.freeze()
    return result
