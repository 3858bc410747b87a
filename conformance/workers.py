"""Targets, and the worker processes that run them. A library's crash or hang never reaches the caller."""

import contextlib
import functools
import importlib.util
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import NDArray

from conformance.adapters import for_jax, for_numpy, for_torch, wire
from conformance.adapters.binding import Call, Operand, Unsupported
from conformance.adapters.program import Adapter, Program
from conformance.adapters.serve import without_folders
from conformance.errors import UsageError, unknown_name

Array = NDArray[Any]
ValueSet = Mapping[str, Array | Sequence[Array]]
Status = Literal["returned", "raised", "crashed", "hung", "skipped"]

ADAPTERS: dict[str, Adapter] = {
    "numpy": for_numpy.ADAPTER,
    "torch": for_torch.ADAPTER,
    "jax": for_jax.ADAPTER,
}

_LAUNCHER = Path(wire.__file__).with_name("launch.py")
TIMEOUT = 60.0
_START_SECONDS = 300.0  # for imports, which a cold disk or a busy machine makes slow
_MAX_DEATHS = 2  # in one run, because each costs a restart and perhaps a whole timeout
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Target:
    library: str
    device: str = "cpu"
    mode: str | None = None  # for libraries that have several

    @property
    def name(self) -> str:
        return _join(self.library, None if self.device == "cpu" else self.device, self.mode)


def _join(*words: str | None) -> str:
    return ":".join(filter(None, words))


def known_targets() -> list[Target]:
    return [
        Target(library, device, mode)
        for library, adapter in ADAPTERS.items()
        for device in adapter.devices
        for mode in adapter.modes
    ]


def parse_targets(names: Iterable[str]) -> list[Target]:
    """Each name is library[:device][:mode]. No device means the CPU, and no mode means every mode."""
    meanings: dict[str, list[Target]] = {}
    for target in known_targets():
        devices = {None, "cpu"} if target.device == "cpu" else {target.device}
        for spelling in {_join(target.library, d, mode) for d in devices for mode in (None, target.mode)}:
            meanings.setdefault(spelling, []).append(target)
    chosen = []
    for name in names:
        if name not in meanings:
            raise unknown_name("target", name, meanings)
        chosen += meanings[name]
    return list(dict.fromkeys(chosen))


def installed(target: Target) -> bool:
    """In this interpreter, and without importing the library."""
    return importlib.util.find_spec(ADAPTERS[target.library].packages[0]) is not None


@dataclass(frozen=True)
class Outcome:
    status: Status
    output: Array | tuple[Any, ...] | list[Array] | None = None
    message: str = ""
    composed: bool = False  # the library lacks the operator, so the binding is our glue
    expression: str = ""


class _Died(Exception):
    def __init__(self, status: Status, message: str, index: int) -> None:
        super().__init__(message)
        self.status = status
        self.index = index  # of the value set, within the request


class _Process:
    """One life of a worker."""

    def __init__(self, python: str | os.PathLike[str]) -> None:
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
                [python, _LAUNCHER, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=descriptors,
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1"),
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
            self.release = ours.pop_all().close
        self._channel.settimeout(_START_SECONDS)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def kill(self) -> None:
        if self._popen.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()

    def last_words(self) -> str:
        self._stderr.seek(0)
        return without_folders(self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2])

    def ask(self, request: Any, payload: wire.Payload | None, timeout: float) -> tuple[Any, wire.Bytes]:
        """Raises _Died if the process ends, or spends longer than `timeout` on one value set."""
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
            if time.monotonic() - since > (_START_SECONDS if index == wire.Progress.PREPARING else timeout):
                raise TimeoutError

    def _died(self, status: Status, message: str) -> _Died:
        return _Died(status, message, max(self._progress.read()[0], 0))


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"killed by {names.get(-code, f'signal {-code}')}"


class Worker:
    """One process for one library, started when first needed and again after a crash.

    Use it from one thread at a time. Only `close` may come from another.
    """

    def __init__(
        self,
        library: str,
        *,
        python: str | os.PathLike[str] = sys.executable,
        timeout: float = TIMEOUT,
        adapter_path: str | os.PathLike[str] | None = None,
    ) -> None:
        """`timeout` is in seconds for each value set. The file at `adapter_path` defines `ADAPTER`."""
        if adapter_path is None and library not in ADAPTERS:
            raise unknown_name("library", library, ADAPTERS)
        self.library = library
        self._adapter: Adapter = (
            runpy.run_path(os.fspath(adapter_path))["ADAPTER"] if adapter_path else ADAPTERS[library]
        )
        self._python = python
        self._timeout = timeout
        self._process: _Process | None = None
        self._versions: dict[str, str] = {}
        self._busy = threading.RLock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the process at once. A `run` under way in another thread returns the rest as skipped."""
        self._closing.set()
        while not self._busy.acquire(timeout=0.01):
            if process := self._process:
                process.kill()
        try:
            self._discard()
        finally:
            self._closing.clear()
            self._busy.release()

    def describe(self) -> dict[str, str]:
        """Package versions, as the worker's interpreter has them."""
        with self._busy:
            self._start()
            return dict(self._versions)

    def script(
        self,
        target: Target,
        operator: str,
        params: Mapping[str, Any],
        inputs: ValueSet,
        wrt: tuple[str, ...] = (),
        threads: int = 1,
    ) -> tuple[str, str]:
        """Import lines, and a body that goes from NumPy arrays named as in `inputs` to `got`."""
        call = _call(target, operator, params, [inputs], wrt, threads)
        try:
            return self._adapter.program(call, self._adapter.bind(call)).script
        except Unsupported as reason:
            raise UsageError(f"{target.name} cannot run this {operator}: {reason}.") from None

    def run(
        self,
        target: Target,
        operator: str,
        params: Mapping[str, Any],
        value_sets: Sequence[ValueSet],
        wrt: tuple[str, ...] = (),
        threads: int = 1,
    ) -> list[Outcome]:
        """One outcome for each value set. They all have the same shapes and dtypes.

        With `wrt`, each has a `cotangent`, and an output is the tuple of vector-Jacobian products.
        """
        if not value_sets:
            return []
        call = _call(target, operator, params, value_sets, wrt, threads)
        try:
            binding = self._adapter.bind(call)
            program = self._adapter.program(call, binding)
        except Unsupported as reason:
            return [Outcome("skipped", message=str(reason))] * len(value_sets)
        with self._busy:
            results = self._run_all(program, repr(call.arguments), value_sets)
        outcome = functools.partial(Outcome, composed=binding.composed, expression=binding.expression)
        return [
            outcome(status, output=detail) if status == "returned" else outcome(status, message=detail)
            for status, detail in results
        ]

    def _run_all(
        self, program: Program, signature: str, value_sets: Sequence[ValueSet]
    ) -> list[tuple[Status, Any]]:
        results: dict[int, tuple[Status, Any]] = {}
        everything = range(len(value_sets))
        # A death loses the whole reply, so the value sets before the culprit run again.
        batches = [everything]
        deaths = 0
        while batches and not self._closing.is_set():
            batch = batches.pop()
            try:
                replies = self._run_batch(program, signature, value_sets[batch.start : batch.stop])
                results.update(zip(batch, replies, strict=True))
            except _Died as death:
                if self._closing.is_set():
                    break
                results[batch[death.index]] = death.status, str(death)
                deaths += 1
                after = batch[death.index + 1 :] if deaths < _MAX_DEATHS else None
                batches += filter(None, [after, batch[: death.index]])
        reason = "the worker was closed" if self._closing.is_set() else f"after {deaths} crashes or hangs"
        return [results.get(index, ("skipped", f"not run: {reason}")) for index in everything]

    def _run_batch(
        self, program: Program, signature: str, value_sets: Sequence[ValueSet]
    ) -> list[tuple[Status, Any]]:
        payload = wire.Payload()
        places = [{name: payload.add(value) for name, value in values.items()} for values in value_sets]
        request = {"program": program, "signature": signature, "value_sets": places}
        process = self._start()
        try:
            replies, received = process.ask(request, payload, self._timeout)
        except BaseException:  # after an interrupt too, or its reply would answer the next request
            self._discard()
            raise
        return [
            (status, wire.unpack(detail, received) if status == "returned" else detail)
            for status, detail in replies
        ]

    def _start(self) -> _Process:
        if self._process and self._process.alive:
            return self._process
        self._discard()
        try:
            process = self._process = _Process(self._python)
        except OSError as error:
            raise UsageError(
                f"Cannot run the interpreter {os.fspath(self._python)!r}: {error.strerror}."
            ) from None
        adapter = self._adapter
        request = {"imports": adapter.imports, "packages": adapter.packages, "forget": adapter.forget}
        try:
            self._versions, _ = process.ask(request, None, _START_SECONDS)
        except BaseException as error:
            reason = process.last_words() or error
            self._discard()
            if isinstance(error, _Died) and not self._closing.is_set():
                raise UsageError(f"{self.library} cannot be imported: {reason}") from None
            raise
        return process

    def _discard(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.release()


def _call(
    target: Target,
    operator: str,
    params: Mapping[str, Any],
    value_sets: Sequence[ValueSet],
    wrt: tuple[str, ...],
    threads: int,
) -> Call:
    arguments: dict[str, Operand | list[Operand]] = {
        name: list(map(_operand, value)) if isinstance(value, Sequence) else _operand(value)
        for name, value in value_sets[0].items()
    }
    backwards = frozenset(
        name for values in value_sets for name, value in values.items() if _runs_backwards(value)
    )
    return Call(operator, params, arguments, tuple(wrt), target.device, target.mode, threads, backwards)


def _operand(array: Array) -> Operand:
    return Operand(array.dtype.name, array.shape)


def _runs_backwards(value: Array | Sequence[Array]) -> bool:
    if isinstance(value, Sequence):
        return any(map(_runs_backwards, value))
    return min(value.strides, default=0) < 0
