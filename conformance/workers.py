"""The worker processes that run targets. A library's crash or hang never reaches the caller."""

import functools
import os
import runpy
import sys
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from conformance.adapters import (
    wire,
)
from conformance.adapters.binding import Call, Unsupported, described
from conformance.adapters.program import Adapter, Program, lines
from conformance.adapters.serve import NO_MEMORY
from conformance.adapters.switches import Switch, Value
from conformance.errors import UsageError
from conformance.processes import START_SECONDS, Died, Process, Status
from conformance.targets import Target, adapter_for, not_imported

Array = NDArray[Any]
ValueSet = Mapping[str, Array | Sequence[Array]]

TIMEOUT = 60.0
_MAX_DEATHS = 2  # in one run, because each costs a restart and perhaps a whole timeout
_MOST_GROWTH = 400 * 2**20  # bytes
_GPU_LIBRARIES = 1200 * 2**20  # cuBLAS, cuDNN and the like, which are loaded when first used
_RETRY_SECONDS = 30.0  # before a worker that found the card full starts again


@dataclass(frozen=True)
class Outcome:
    status: Status
    output: Array | tuple[Any, ...] | list[Array] | None = None
    message: str = ""
    composed: bool = False  # the library lacks the operator, so the binding is our glue
    expression: str = ""


class _NoMemory(UsageError):
    """The card has no room for another worker."""


class Worker:
    """One process for one library on one device, started when first needed and again after a crash.

    Use it from one thread at a time. Only `close` may come from another.
    """

    def __init__(
        self,
        library: str,
        device: str | None = None,
        *,
        python: str | os.PathLike[str] = sys.executable,
        timeout: float = TIMEOUT,
        adapter_path: str | os.PathLike[str] | None = None,
    ) -> None:
        """`timeout` is in seconds for each value set. The file at `adapter_path` defines `ADAPTER`."""
        self.library = library
        self._adapter: Adapter = (
            runpy.run_path(os.fspath(adapter_path))["ADAPTER"] if adapter_path else adapter_for(library)
        )
        self._place = Target(library, device or self._adapter.devices[0])
        self._python = python
        self._timeout = timeout
        self._process: Process | None = None
        self._versions: dict[str, str] = {}
        self._switches: dict[str, Value] = {}
        self._full_until = 0.0
        self._memory_at_start = 0
        self._signatures: set[Hashable] = set()  # that the process has seen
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

    @property
    def switches(self) -> tuple[Switch, ...]:
        return self._adapter.switches if self._place.on_gpu else ()

    def switch_values(self) -> dict[str, Value]:
        """As the library and the environment set them. Only a controlled rerun changes one."""
        with self._busy:
            if self.switches and not self._switches:
                self._start()
            return dict(self._switches)

    def program(
        self,
        target: Target,
        operator: str,
        params: Mapping[str, Any],
        inputs: ValueSet,
        wrt: tuple[str, ...] = (),
        threads: int = 1,
    ) -> Program:
        call = _call(target, operator, params, [inputs], wrt, threads)
        try:
            return self._adapter.program(call, self._adapter.bind(call))
        except Unsupported as reason:
            raise UsageError(f"{target.name} cannot run this {operator}: {reason}.") from None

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
        imports, body = self.program(target, operator, params, inputs, wrt, threads).script
        # The script must not depend on the environment variable that moved a switch.
        values = self.switch_values()
        moved = (
            each.set_to(values[each.name]) for each in self.switches if values[each.name] != each.default
        )
        return imports, lines(*moved, body)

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
        request = {"program": program, "signature": repr(call.arguments), "flipped": target.flipped}
        with self._busy:
            self._make_room_for((program, request["signature"]))
            results = self._run_all(
                request, value_sets, self._timeout * self._adapter.patience.get(target.mode, 1)
            )
        outcome = functools.partial(Outcome, composed=binding.composed, expression=binding.expression)
        return [
            outcome(status, output=detail) if status == "returned" else outcome(status, message=detail)
            for status, detail in results
        ]

    def run_program(self, program: Program, values: ValueSet, *, patience: float = 1) -> tuple[Status, Any]:
        """The status, and the output or a message. `patience` is a factor on the timeout."""
        request = {"program": program, "signature": "", "flipped": None}
        with self._busy:
            return self._run_all(request, [values], self._timeout * patience)[0]

    def _make_room_for(self, signature: Hashable) -> None:
        """End a process that has grown large, since JAX keeps some memory for all that it ever compiled."""
        is_new = signature not in self._signatures
        room = _MOST_GROWTH + _GPU_LIBRARIES * self._place.on_gpu
        if is_new and self._process and self._process.memory > self._memory_at_start + room:
            self._discard()
        self._signatures.add(signature)

    def _run_all(
        self, request: Mapping[str, Any], value_sets: Sequence[ValueSet], timeout: float
    ) -> list[tuple[Status, Any]]:
        results: dict[int, tuple[Status, Any]] = {}
        everything = range(len(value_sets))
        # A death loses the whole reply, so the value sets before the culprit run again.
        batches = [everything]
        deaths, doubted = 0, False
        while batches and not self._closing.is_set():
            batch = batches.pop()
            try:
                replies = self._run_batch(request, value_sets[batch.start : batch.stop], timeout)
                results.update(zip(batch, replies, strict=True))
            except _NoMemory:
                results.update(dict.fromkeys(batch, ("skipped", NO_MEMORY)))
            except Died as death:
                if self._closing.is_set():
                    break
                if death.from_outside and not doubted:  # the library is charged only if it recurs
                    doubted = True
                    batches.append(batch)
                    continue
                results[batch[death.index]] = death.status, str(death)
                deaths += 1
                after = batch[death.index + 1 :] if deaths < _MAX_DEATHS else None
                batches += filter(None, [after, batch[: death.index]])
        reason = "the worker was closed" if self._closing.is_set() else f"after {deaths} crashes or hangs"
        return [results.get(index, ("skipped", f"not run: {reason}")) for index in everything]

    def _run_batch(
        self, request: Mapping[str, Any], value_sets: Sequence[ValueSet], timeout: float
    ) -> list[tuple[Status, Any]]:
        payload = wire.Payload()
        places = [{name: payload.add(value) for name, value in values.items()} for values in value_sets]
        process = self._start()
        try:
            replies, received = process.ask({**request, "value_sets": places}, payload, timeout)
        except BaseException:  # after an interrupt too, or its reply would answer the next request
            self._discard()
            raise
        return [
            (status, wire.unpack(detail, received) if status == "returned" else detail)
            for status, detail in replies
        ]

    def _start(self, *, may_retry: bool = True) -> Process:
        if self._process and self._process.alive:
            return self._process
        self._discard()
        adapter, place = self._adapter, self._place
        no_memory = _NoMemory(f"{place.family} cannot start: {NO_MEMORY}.")
        if time.monotonic() < self._full_until:
            raise no_memory
        hidden = {} if place.on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
        try:
            process = self._process = Process(
                self._python, {**hidden, **adapter.environments.get(place.device, {})}
            )
        except OSError as error:
            raise UsageError(f"Cannot start a worker for {place.family}: {error.strerror}.") from None
        request = {
            "imports": adapter.imports,
            "packages": adapter.packages,
            "unfit": adapter.unfit,
            "forget": adapter.forget,
            "touch_gpu": adapter.touch_gpu if place.on_gpu else "",
            "switches": {switch.name: switch.read for switch in self.switches},
        }
        try:
            started, _ = process.ask(request, None, START_SECONDS)
        except BaseException as error:
            reason = process.last_words() or error
            self._discard()
            if isinstance(error, Died) and not self._closing.is_set():
                if error.from_outside and may_retry:
                    return self._start(may_retry=False)
                raise not_imported(self.library, str(reason)) from None
            raise
        if started["unfit"]:
            self._discard()
            raise UsageError(f"{started['unfit']}. Choose another --target.")
        if trouble := started["trouble"]:
            self._discard()
            if trouble != NO_MEMORY:
                raise UsageError(f"{place.family} cannot use the GPU: {trouble}")
            self._full_until = time.monotonic() + _RETRY_SECONDS
            raise no_memory
        self._versions, self._switches = started["versions"], started["switches"]
        self._memory_at_start = process.memory
        return process

    def _discard(self) -> None:
        process, self._process = self._process, None
        if process:
            self._signatures.clear()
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
    arguments, backwards = described(value_sets)
    return Call(operator, params, arguments, tuple(wrt), target.device, target.mode, threads, backwards)
