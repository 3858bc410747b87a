"""Hand units to lanes, on this machine or on a cluster, and collect what they find."""

from __future__ import annotations

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from conformance.errors import UsageError
from conformance.lineup import Lineup
from conformance.references.cpu.threads import thread_count
from conformance.running import lanes
from conformance.running.lane_processes import ATTEMPTS, Fault, Lanes, LanesDied, request_for, result_of
from conformance.running.lanes import Result, Unit
from conformance.trials import Subject

_MOST_LOST = 3  # units, after which the fault is taken to be the machine's
_CHECK_SECONDS = 1.0


class Stopped(UsageError):
    """The crew cannot finish its units."""


class Crew(ABC):
    size: int  # how many units it works on at once
    most_submitted: int | None = None

    def __init__(self, lineup: Lineup) -> None:
        self.lineup = lineup

    def map(
        self,
        work: Callable[[Unit, list[Subject]], Result],
        units: Sequence[Unit],
        name: Callable[[Unit], str] = lambda unit: "one unit",
    ) -> Iterator[tuple[int, Result]]:
        """Each unit's position and result, as they finish. They start in order, so put long ones first.

        `work` is called in a lane, so it is a module's function. A unit that keeps killing its lane does
        not hold up the others: `Stopped` is raised after them.
        """
        waiting = enumerate(units)
        finished: SimpleQueue[Any] = SimpleQueue()
        positions: dict[Any, int] = {}
        lost: list[str] = []

        def submit(count: int | None) -> None:
            for position, unit in islice(waiting, count):
                future = self._submit(self._request(work, unit))
                positions[future] = position
                future.add_done_callback(finished.put)

        submit(self.most_submitted)
        while positions and len(lost) < _MOST_LOST:
            try:
                future = finished.get(timeout=_CHECK_SECONDS)
            except Empty:
                self._check()
                continue
            position = positions.pop(future)
            submit(1)
            try:
                reply = self._reply(future)
            except LanesDied:
                lost.append(name(units[position]))
            else:
                yield position, result_of(reply)
        if lost:
            raise Stopped(
                f"A judging process died {ATTEMPTS} times on {lost[0]}, perhaps for lack of memory."
                " Try fewer --jobs."
            )

    def _request(self, work: Callable[[Unit, list[Subject]], Result], unit: Unit) -> bytes:
        return request_for(partial(lanes.do, work, unit, self.lineup))

    def _reply(self, future: Any) -> bytes:
        return future.result()

    @abstractmethod
    def _submit(self, request: bytes) -> Any:
        """A future of the reply."""

    @abstractmethod
    def _check(self) -> None:
        """Raise `Stopped` if waiting is in vain."""

    @abstractmethod
    def close(self) -> None:
        """Kill every lane and worker."""


class _LocalCrew(Crew):
    def __init__(self, lineup: Lineup, jobs: int | None) -> None:
        super().__init__(lineup)
        self.size = jobs or lineup.lanes_for(thread_count())
        self._lanes = Lanes()
        self._threads = ThreadPoolExecutor(self.size)

    def _submit(self, request: bytes) -> Any:
        return self._threads.submit(self._lanes.ask, request)

    def _check(self) -> None:
        """A lane can always be started here."""

    def close(self) -> None:
        self._lanes.close()
        self._threads.shutdown(cancel_futures=True)


def crew_for(lineup: Lineup, jobs: int | None = None, scheduler: str | None = None) -> closing[Crew]:
    """For a `with` block. `scheduler` is the address of a Dask cluster."""
    if scheduler is None:
        return closing(_LocalCrew(lineup, jobs))
    from conformance.running.cluster import ClusterCrew  # which builds on this module

    return closing(ClusterCrew(lineup, jobs, scheduler))


def why_stopped(error: Exception) -> str:
    """One line. A fault of the suite gets its traceback printed as well."""
    if isinstance(error, UsageError | OSError):
        return str(error)
    traceback.print_exception(error)
    return f"A judging process raised {error}" if isinstance(error, Fault) else f"The run raised {error!r}"
