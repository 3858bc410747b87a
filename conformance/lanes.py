"""The processes of a run. Each lane has its own workers, and takes one unit at a time."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache

from threadpoolctl import threadpool_limits

from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.examination import Harvest, conventions, examine
from conformance.trials import OUR_CPU, Subject, subject_for
from conformance.workers import Target, Worker, known_targets

Unit = Sequence[Case] | str  # cases that are examined together, or an operator whose questions are put


@cache
def _worker(library: str, python: str) -> Worker:
    return Worker(library, python=python)


def subjects(targets: Sequence[Target], python: str) -> list[Subject]:
    """A rerun may use any mode of a library, so that findings do not depend on which were selected."""
    every = {each: subject_for(each, _worker(each.library, python)) for each in known_targets()}
    for target, subject in every.items():
        subject.other_modes.extend(
            every[other]
            for other in every
            if other != target and (other.library, other.device) == (target.library, target.device)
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


def _do(unit: Unit, targets: Sequence[Target], python: str) -> Harvest:
    everyone = [OUR_CPU, *subjects(targets, python)]
    return conventions(operator_named(unit), everyone) if isinstance(unit, str) else examine(unit, everyone)


@contextmanager
def harvests(
    units: Sequence[Unit], targets: Sequence[Target], python: str, jobs: int
) -> Iterator[Iterator[tuple[int, Harvest]]]:
    """Each unit's position and result, as they finish. Leaving the block kills every lane and worker."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(jobs, len(units)), multiprocessing.get_context("spawn"), _start_lane)
    try:
        positions = {pool.submit(_do, unit, targets, python): position for position, unit in enumerate(units)}
        yield ((positions[future], future.result()) for future in as_completed(positions))
    finally:
        for lane in set(multiprocessing.active_children()) - others:
            lane.kill()
        pool.shutdown(cancel_futures=True)
