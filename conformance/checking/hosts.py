"""Run a user's code so that its exceptions, exits, crashes and hangs come back as outcomes.

It runs in a fork, which holds the function exactly as the caller has it, with every setting. Where a
fork would break the function, it runs in this process, and then only a crash reaches the caller.
"""

from __future__ import annotations

import faulthandler
import os
import re
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, Self
from unittest.mock import patch

import numpy as np
from threadpoolctl import ThreadpoolController

from conformance.adapters.serve import one_line
from conformance.checking.loading import is_theirs, nearby, their_traceback
from conformance.errors import UsageError
from conformance.workers import Outcome

TIMEOUT = 60.0
_MOST_CRASHES = 24
# Threads of XLA, CUDA, autograd and Python's pools. Their work would wait for ever in a fork.
_LOST_IN_A_FORK = ("tf_", "cuda", "pt_autograd", "ThreadPoolExecutor")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


@dataclass(frozen=True)
class Observed(Outcome):
    trace: str = ""  # the user's own frames
    lapse: tuple[str, str] | None = None  # what it did besides returning: a cause's name, and the facts


class _TimedOut(BaseException):
    pass


def can_fork() -> bool:
    if sys.platform != "linux":
        return False
    names = [thread.name for thread in threading.enumerate()]
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has ended
            names.append((task / "comm").read_text(errors="replace"))
    has_numba_pool = getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False)
    return not has_numba_pool and not any(name.startswith(_LOST_IN_A_FORK) for name in names)


def _release_openmp() -> None:
    """GNU OpenMP would wait in a fork for the threads of its pool. Each side starts a new one."""
    for each in ThreadpoolController().select(user_api="openmp").lib_controllers:
        with suppress(AttributeError):
            each.dynlib.omp_pause_resource_all(1)


@contextmanager
def _tamed() -> Iterator[None]:
    """`os._exit` raises. Hard input makes sound code warn, which a filter must not turn into an error."""
    leave, process = os._exit, os.getpid()

    def exit_gently(status: int) -> NoReturn:
        if os.getpid() != process:
            leave(status)
        raise SystemExit(status)

    quiet = warnings.catch_warnings(action="ignore")
    with patch.object(os, "_exit", exit_gently), quiet, np.errstate(all="ignore"):
        yield


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise _TimedOut

    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    handler, timer = signal.signal(signal.SIGALRM, interrupt), signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


class Host:
    def __init__(
        self, serve: Callable[[Any], Outcome], *, timeout: float = TIMEOUT, isolate: bool = True
    ) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e6:
            raise UsageError(
                f"timeout must be a positive number of seconds, below a million, not {timeout!r}."
            )
        self._serve, self._timeout = serve, timeout
        self.forks = isolate and can_fork()
        self._child: tuple[int, Connection] | None = None
        self._crashes, self._gave_up = 0, ""

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile("a+", errors="replace")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def run(self, requests: Sequence[Any]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while len(outcomes) < len(requests) and not self._gave_up:
            for outcome in (self._in_a_fork if self.forks else self._here)(requests[len(outcomes) :]):
                outcomes.append(outcome)
                self._crashes += outcome.status == "crashed"
                if outcome.status == "hung" or self._crashes == _MOST_CRASHES:
                    self._gave_up = f"it had {outcome.status} on earlier cases"
        return outcomes + [Outcome("skipped", message=self._gave_up)] * (len(requests) - len(outcomes))

    def restart(self) -> None:
        self._stop()

    def _hung(self, trace: str) -> Outcome:
        return Observed("hung", message=f"no result after {self._timeout:g} s", trace=trace)

    def _attempt(self, request: Any) -> Outcome:
        try:
            return self._serve(request)
        except KeyboardInterrupt:
            raise
        except _TimedOut as error:
            return self._hung(their_traceback(error))
        except SystemExit as error:
            return Observed("crashed", message=f"it exits with {error.code!r}", trace=their_traceback(error))
        except BaseException as error:
            return Observed("raised", message=one_line(error), trace=their_traceback(error))

    def _here(self, requests: Sequence[Any]) -> Iterator[Outcome]:
        for request in requests:
            with _tamed(), _interrupted_after(self._timeout):
                outcome = self._attempt(request)
            yield outcome
            if self._gave_up:
                return

    def _in_a_fork(self, requests: Sequence[Any]) -> Iterator[Outcome]:
        _, pipe = self._child or self._start()
        try:
            pipe.send(requests)
            for _ in requests:
                if not pipe.poll(2 * self._timeout + 1):  # it has disarmed its own alarm
                    self._stop()
                    yield self._hung("")
                    return
                yield pipe.recv()
        except (EOFError, OSError):
            yield self._death()

    def _start(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        self._log.truncate(0)
        _release_openmp()
        sys.stdout.flush()
        with warnings.catch_warnings(action="ignore"):  # about threads, which `can_fork` has weighed
            child = os.fork()
        if not child:
            try:
                ours.close()
                self._serve_in_child(theirs)
            finally:
                os._exit(0)
        theirs.close()
        self._child = child, ours
        return self._child

    def _serve_in_child(self, pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.enable(self._log, all_threads=False)
        faulthandler.register(signal.SIGALRM, self._log, all_threads=False, chain=True)
        with _tamed():
            while True:
                for request in pipe.recv():
                    signal.setitimer(signal.ITIMER_REAL, self._timeout)
                    outcome = self._attempt(request)
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    sys.stdout.flush()
                    pipe.send(outcome)

    def _stop(self) -> int:
        if not self._child:
            return 0
        (child, pipe), self._child = self._child, None
        pipe.close()
        os.kill(child, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def _death(self) -> Outcome:
        status = self._stop()
        self._log.seek(0)
        frames = []
        for file, line, name in _FRAME.findall(self._log.read()):  # the innermost first
            if not is_theirs(file):
                break
            frames.append(f"{nearby(file)}:{line} in {name}")
        trace = "\n".join(reversed(frames))
        if status == -signal.SIGALRM:
            return self._hung(trace)
        how = f"it dies of {signal.Signals(-status).name}" if status < 0 else f"it exits with {status}"
        return Observed("crashed", message=how, trace=trace)
