"""The lanes of one machine as processes: start one, ask it, and ask another if it dies.

A Dask worker imports this module, so it imports nothing heavy, and passes requests on unopened. Pickles
only cross the pipes between the suite's own processes.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from conformance.adapters.launch import die_with_parent
from conformance.errors import UsageError

ATTEMPTS = 3  # lanes that one request may cost
_IDLE_SECONDS = 300  # after which a lane ends, since on a cluster nobody may be left to end it
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class LanesDied(Exception):
    """Every attempt at a request ended its lane."""


class Fault(Exception):
    """A lane raised something other than a `UsageError`. A note has the traceback."""


def request_for(call: Callable[[], object]) -> bytes:
    return pickle.dumps(call)


def result_of(reply: bytes) -> Any:
    """What the call returned. Raises if it raised."""
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result


def _reply_to(request: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(request)(), None))
    except UsageError as error:
        return pickle.dumps((None, UsageError(str(error))))
    except Exception as error:
        fault = Fault(traceback.format_exception_only(error)[0].splitlines()[0])
        fault.add_note(traceback.format_exc())
        return pickle.dumps((None, fault))


def serve(descriptor: int) -> None:
    """A lane's whole life."""
    die_with_parent(sys.stdin.fileno())
    os.environ["CONFORMANCE_THREADS"] = "1"
    with Connection(descriptor) as channel, contextlib.suppress(EOFError, ConnectionError):
        while channel.poll(_IDLE_SECONDS):
            channel.send_bytes(_reply_to(channel.recv_bytes()))
    os._exit(0)


class _Lane:
    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,  # which closes however this process ends
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        self._channel.send_bytes(request)
        return self._channel.recv_bytes()

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def release(self) -> None:
        self.kill()
        self._channel.close()
        assert self._process.stdin
        self._process.stdin.close()


class Lanes:
    """As many lanes as there are threads that ask at once."""

    def __init__(self) -> None:
        self._idle: list[_Lane] = []
        self._busy: set[_Lane] = set()
        self._lock = threading.Lock()
        self._closed = False

    def ask(self, request: bytes) -> bytes:
        for _ in range(ATTEMPTS):
            lane = self._take()
            try:
                return lane.ask(request)
            except (EOFError, OSError):
                lane.kill()
            finally:
                self._give_back(lane)
        raise LanesDied

    def close(self) -> None:
        """Kill them all, with their workers. Whoever is asking gets `LanesDied`."""
        with self._lock:
            self._closed = True
            for lane in self._busy:
                lane.kill()
            while self._idle:
                self._idle.pop().release()

    def _take(self) -> _Lane:
        with self._lock:
            if self._closed:
                raise LanesDied
            while self._idle and not self._idle[-1].alive:
                self._idle.pop().release()
            lane = self._idle.pop() if self._idle else _Lane()
            self._busy.add(lane)
            return lane

    def _give_back(self, lane: _Lane) -> None:
        with self._lock:
            self._busy.remove(lane)
            if lane.alive:
                self._idle.append(lane)
            else:
                lane.release()


# On a Dask worker. Each run has lanes of its own, so none meets a library that an earlier run imported.
_BY_RUN: dict[str, Lanes] = {}


def ask_for_run(run: str, request: bytes) -> bytes:
    return _BY_RUN.setdefault(run, Lanes()).ask(request)


def end_run(run: str) -> None:
    """The closed entry stays, so that a request which is still on its way starts no lane."""
    _BY_RUN.setdefault(run, Lanes()).close()
