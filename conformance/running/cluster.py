"""A crew on a Dask cluster.

Each thread of a Dask worker hands its units to a lane, as a local run does. So the worker stays responsive,
and nothing that a run imports or sets stays behind in it.
"""

from __future__ import annotations

import logging
import socket
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.adapters.serve import one_line
from conformance.errors import UsageError
from conformance.lineup import Lineup, line_up
from conformance.provenance import Facts, difference, machine_facts, suite_facts
from conformance.running import lanes
from conformance.running.crews import Crew, Stopped
from conformance.running.lane_processes import LanesDied, ask_for_run, end_run, request_for
from conformance.running.lanes import Result, Unit
from conformance.trials import Subject

ANSWER_SECONDS = 10.0
NO_WORKER_SECONDS = 60.0
_REMEDY = "The cluster needs the same versions as this machine."


def _dask() -> Any:
    """Imported late: it is an extra, and the lanes, which import this module, do without it."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'numerical-conformance[dask]'.") from None
    return distributed


def _client_for(address: str) -> Any:
    dask = _dask()
    # Dask logs pages about each trouble that gets one line here, some of them after the client has closed.
    for log in map(logging.getLogger, ("distributed", "distributed.client")):
        log.handlers, log.propagate = [logging.NullHandler()], False
    try:
        dask.comm.get_address_host_port(address)  # a client would hang over a malformed one
        with warnings.catch_warnings(action="ignore", category=dask.versions.VersionMismatchWarning):
            return dask.Client(address, timeout=ANSWER_SECONDS, set_as_default=False)
    except OSError:
        raise UsageError(
            f"No Dask scheduler answers at {address}. Check the address, and that it is running."
        ) from None
    except Exception as error:
        raise UsageError(
            f"Cannot use the scheduler {address!r} ({one_line(error)}). An address reads tcp://HOST:8786."
        ) from None


class ClusterCrew(Crew):
    def __init__(self, lineup: Lineup, jobs: int | None, address: str) -> None:
        super().__init__(lineup)
        self.most_submitted = jobs
        self._address = address
        self._run = f"conformance-{uuid.uuid4().hex}"
        self._submitted = 0
        suite = suite_facts()
        self._facts = suite | machine_facts(lineup.environment)
        with ExitStack() as stack:
            self._client = stack.enter_context(closing(_client_for(address)))
            self._require(suite)
            self.size = jobs or max(sum(self._ask(self._client.nthreads).values()), 1)
            self._connection = stack.pop_all()
        self._had_workers = time.monotonic()

    def close(self) -> None:
        with self._connection, suppress(Stopped):  # a lane that is out of reach ends by itself
            self._ask(self._client.run, end_run, self._run, on_error="ignore")

    def _require(self, suite: Facts) -> None:
        """Another suite could not even read a request. Each lane checks the rest, and later workers."""
        try:
            self._ask(self._client.run_on_scheduler, suite_facts)
        except ImportError as error:
            raise _not_installed("The Dask scheduler", error) from None
        for address, answer in self._ask(self._client.run, suite_facts, on_error="return").items():
            if isinstance(answer, OSError):
                continue  # it has just gone
            if isinstance(answer, Exception):
                raise _not_installed(f"The Dask worker {address}", answer)
            if differs := difference(answer, suite):
                raise UsageError(f"The Dask worker {address} has {differs}. {_REMEDY}")

    def _ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        async def answer() -> Any:
            return await method(*arguments, **options)

        if self._client.status == "running":
            with suppress(OSError, CancelledError):
                return self._client.sync(answer, callback_timeout=ANSWER_SECONDS)
        raise self._lost()

    def _lost(self) -> Stopped:
        return Stopped(f"The Dask cluster at {self._address} stopped answering.")

    def _request(self, work: Callable[[Unit, list[Subject]], Result], unit: Unit) -> bytes:
        return request_for(partial(_do_if_alike, work, unit, self.lineup, sys.executable, self._facts))

    def _submit(self, request: bytes) -> Any:
        self._submitted += 1
        key, priority = (self._run, self._submitted), -self._submitted
        try:
            return self._client.submit(ask_for_run, self._run, request, key=key, priority=priority)
        except _dask().client.ClosedClientError:
            raise self._lost() from None

    def _reply(self, future: Any) -> bytes:
        while True:
            try:
                return future.result(ANSWER_SECONDS)
            except TimeoutError:  # its worker died with the reply, and Dask runs the unit again
                self._check()
            except _dask().KilledWorker:
                raise LanesDied from None
            except (CancelledError, OSError):
                raise self._lost() from None

    def _check(self) -> None:
        if self._ask(self._client.nthreads):
            self._had_workers = time.monotonic()
        elif time.monotonic() - self._had_workers > NO_WORKER_SECONDS:
            raise Stopped(
                f"The Dask cluster at {self._address} has had no worker for {NO_WORKER_SECONDS:g} s."
                " Start one."
            )


def _not_installed(place: str, error: Exception) -> UsageError:
    return UsageError(f"{place} cannot import the suite ({error}). Install it there.")


_checked = False  # in a lane, which serves one run


def _do_if_alike(
    work: Callable[[Unit, list[Subject]], Result], unit: Unit, lineup: Lineup, their_python: str, facts: Facts
) -> Result:
    """In a lane of the cluster. `their_python` and `facts` are those of the machine that started the run."""
    global _checked
    if lineup.python == their_python:
        lineup = replace(lineup, python=sys.executable)
    if not _checked:
        place = f"A Dask worker on {socket.gethostname()}"
        try:
            here = line_up(
                lineup.targets, lineup.python, lineup.reference_device, required=True, kept=lanes.worker_for
            )
        except UsageError as error:
            raise UsageError(f"{place} cannot take part: {error}") from None
        if differs := difference(suite_facts() | machine_facts(here.environment), facts):
            raise UsageError(f"{place} has {differs}. {_REMEDY}")
        _checked = True
    return lanes.do(work, unit, lineup)
