"""One life of a worker's process: start it, ask it, and notice when it dies or hangs."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import psutil

from conformance import interpreters
from conformance.adapters import wire
from conformance.adapters.serve import GPU_LOST, without_folders

Status = Literal["returned", "raised", "crashed", "hung", "skipped"]

START_SECONDS = 300.0  # for imports, which a cold disk or a busy machine makes slow
_LAUNCHER = Path(wire.__file__).with_name("launch.py")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Died(Exception):
    def __init__(self, status: Status, message: str, index: int, *, from_outside: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.index = index  # of the value set, within the request
        self.from_outside = (
            from_outside  # by a signal that an operator or the kernel sends, and no fault does
        )


class Process:
    def __init__(self, python: str | os.PathLike[str], variables: Mapping[str, str]) -> None:
        path = interpreters.located(python)
        interpreters.version(path)  # or a UsageError
        environment = (
            interpreters.environment_for(path) | dict.fromkeys(_THREAD_VARIABLES, "1") | dict(variables)
        )
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(channel)
            lifeline, held = os.pipe()
            theirs.callback(os.close, lifeline)
            ours.enter_context(open(held, "wb"))
            progress = theirs.enter_context(tempfile.TemporaryFile())
            progress.truncate(wire.Progress.SIZE)
            self._progress = wire.Progress(progress.fileno())
            self._stderr = ours.enter_context(tempfile.TemporaryFile())
            descriptors = lifeline, channel.fileno(), progress.fileno()
            self._popen = subprocess.Popen(
                [path, _LAUNCHER, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=descriptors,
                env=environment,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
            self.release = ours.pop_all().close
        self._channel.settimeout(START_SECONDS)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    @property
    def memory(self) -> int:
        """Resident bytes; none once it has ended."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self._popen.pid).memory_info().rss
        return 0

    def kill(self) -> None:
        if self._popen.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()

    def last_words(self) -> str:
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").splitlines()
        # CuPy ends its message with a rule.
        return without_folders(next((line for line in reversed(lines) if line.strip("= ")), "").strip())

    def ask(self, request: Any, payload: wire.Payload | None, timeout: float) -> tuple[Any, wire.Bytes]:
        """Raises Died if the process ends, or spends longer than `timeout` on one value set."""
        self._progress.mark(wire.Progress.PREPARING)
        try:
            wire.send(self._channel, request, payload)
            self._await_reply(timeout)
            return wire.receive(self._channel)
        except TimeoutError:
            raise self._died("hung", f"no answer within {timeout:g} s") from None
        except (EOFError, ConnectionError):
            # An interpreter closes its socket before it exits, and its status is not known until then.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(timeout)
            self.kill()
            raise self._died("crashed", _describe_exit(self._popen.returncode)) from None

    def _await_reply(self, timeout: float) -> None:
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        while not poller.poll(1000 * min(timeout / 4, 0.25)):
            if not self.alive:  # a child that it forked can keep the socket open
                raise EOFError
            index, since = self._progress.read()
            if time.monotonic() - since > (START_SECONDS if index == wire.Progress.PREPARING else timeout):
                raise TimeoutError

    def _died(self, status: Status, message: str) -> Died:
        from_outside = status == "crashed" and self._popen.returncode in (-signal.SIGKILL, -signal.SIGTERM)
        return Died(status, message, max(self._progress.read()[0], 0), from_outside=from_outside)


def _describe_exit(code: int) -> str:
    if code == GPU_LOST:
        return "a fault left the GPU unusable"
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"
