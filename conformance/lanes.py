"""The processes of a run. Each lane has its own workers, and takes one unit at a time."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache

from threadpoolctl import threadpool_limits

from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.examination import Harvest, conventions, examine
from conformance.graphs import forget_graphs
from conformance.lineup import Lineup
from conformance.trials import Subject, our_subject, subject_for
from conformance.workers import Target, Worker, known_targets

Unit = Sequence[Case] | str  # cases that are examined together, or an operator whose questions are put


@cache
def _worker(library: str, device: str, python: str) -> Worker:
    return Worker(library, device, python=python)


def subjects(targets: Sequence[Target], python: str, reference_device: str = "cpu") -> list[Subject]:
    """A rerun may use any usual mode of a library, so that findings do not depend on which were selected."""
    every = {
        each: subject_for(each, _worker(each.library, each.device, python), reference_device)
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


def _start_lane() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    os.environ["CONFORMANCE_THREADS"] = "1"
    threadpool_limits(1)
    collect_rarely()

    def die_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def _do(unit: Unit, lineup: Lineup) -> Harvest:
    everyone = [our_subject(device, lineup.reference_device) for device in lineup.our_devices]
    everyone += subjects(lineup.targets, lineup.python, lineup.reference_device)
    harvest = (
        conventions(operator_named(unit), everyone) if isinstance(unit, str) else examine(unit, everyone)
    )
    # The next unit has no use for this one's graphs, whose cycles hold on to its arrays.
    forget_graphs()
    gc.collect()
    gc.freeze()
    return harvest


def _finished(positions: dict[Future[Harvest], int]) -> Iterator[tuple[int, Harvest]]:
    """A failure is raised only after every unit that had finished by then."""
    for future in as_completed(list(positions)):
        if error := future.exception():
            yield from (
                (at, each.result()) for each, at in positions.items() if each.done() and not each.exception()
            )
            raise error
        yield positions.pop(future), future.result()


@contextmanager
def harvests(units: Sequence[Unit], lineup: Lineup, jobs: int) -> Iterator[Iterator[tuple[int, Harvest]]]:
    """Each unit's position and result, as they finish. Leaving the block kills every lane and worker."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(jobs, len(units)), multiprocessing.get_context("spawn"), _start_lane)
    try:
        yield _finished({pool.submit(_do, unit, lineup): position for position, unit in enumerate(units)})
    finally:
        for lane in set(multiprocessing.active_children()) - others:
            lane.kill()
        pool.shutdown(cancel_futures=True)
