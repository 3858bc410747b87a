"""Targets, and the worker processes that run them. A library's crash or hang never reaches the caller."""

import functools
import importlib.util
import os
import re
import runpy
import sys
import threading
import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from conformance.adapters import (
    for_cupy,
    for_dali,
    for_jax,
    for_mxnet,
    for_numpy,
    for_paddle,
    for_torch,
    wire,
)
from conformance.adapters.binding import Call, Unsupported, described
from conformance.adapters.for_array_api import ArrayApi, is_module_name
from conformance.adapters.program import Adapter, lines
from conformance.adapters.serve import NO_MEMORY
from conformance.adapters.switches import Switch, Value
from conformance.errors import UsageError, unknown_name
from conformance.processes import START_SECONDS, Died, Process, Status

Array = NDArray[Any]
ValueSet = Mapping[str, Array | Sequence[Array]]

ADAPTERS: dict[str, Adapter] = {
    "numpy": for_numpy.ADAPTER,
    "torch": for_torch.ADAPTER,
    "jax": for_jax.ADAPTER,
    "cupy": for_cupy.ADAPTER,
    "dali": for_dali.ADAPTER,
    "paddle": for_paddle.ADAPTER,
    "mxnet": for_mxnet.ADAPTER,
}

_STRICT = "array_api_strict"  # the standard's own namespace

TIMEOUT = 60.0
_MAX_DEATHS = 2  # in one run, because each costs a restart and perhaps a whole timeout
_MOST_GROWTH = 400 * 2**20  # bytes
_GPU_LIBRARIES = 1200 * 2**20  # cuBLAS, cuDNN and the like, which are loaded when first used
_RETRY_SECONDS = 30.0  # before a worker that found the card full starts again


@dataclass(frozen=True)
class Target:
    library: str
    device: str = "cpu"
    mode: str | None = None  # for libraries that have several
    flipped: Switch | None = None  # held at its careful value, for a controlled rerun

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def family(self) -> str:
        """The name that selects all its modes."""
        usual = ADAPTERS.get(self.library, Adapter).devices[0]
        return _join(self.library, None if self.device == usual else self.device)

    @property
    def name(self) -> str:
        return _join(self.family, self.mode)

    @property
    def compiles(self) -> bool:
        """For each signature, which makes signatures dear and value sets cheap."""
        return self.mode in ADAPTERS.get(self.library, Adapter).compiling_modes

    @property
    def compiles_steps(self) -> bool:
        """Each apart, which makes a signature several times dearer still."""
        return self.mode in ADAPTERS.get(self.library, Adapter).stepwise_modes


def _join(*words: str | None) -> str:
    return ":".join(filter(None, words))


def _adapter(library: str) -> Adapter:
    """A library without an adapter of its own is taken for an array API namespace."""
    if library in ADAPTERS:
        return ADAPTERS[library]
    if not is_module_name(library):
        raise unknown_name("library", library, ADAPTERS)
    return ArrayApi(library)


def _every_target() -> list[Target]:
    return [
        Target(library, device, mode)
        for library, adapter in ADAPTERS.items()
        for device in adapter.devices
        for mode in (*adapter.modes, *adapter.named_modes)
    ]


def _is_usual_mode(target: Target) -> bool:
    return target.mode in ADAPTERS[target.library].modes


def known_targets() -> list[Target]:
    """Those that a run takes when none is named."""
    usual = filter(_is_usual_mode, _every_target())
    return [target for target in usual if not ADAPTERS[target.library].only_when_named]


def named_targets() -> list[Target]:
    """Those that run only when named, besides array API namespaces."""
    known = known_targets()
    return [target for target in _every_target() if target not in known]


def _meanings() -> dict[str, list[Target]]:
    meanings: dict[str, list[Target]] = {}
    for target in _every_target():
        families = target.family, _join(target.library, target.device)
        modes = (None, target.mode) if _is_usual_mode(target) else (target.mode,)
        for spelling in dict.fromkeys(_join(family, mode) for family in families for mode in modes):
            meanings.setdefault(spelling, []).append(target)
    return meanings


def parse_targets(names: Iterable[str]) -> list[Target]:
    """Each name is library[:device][:mode], or the module of an array API namespace.

    No device means the library's first, and no mode its usual ones. Only a worker, in its own interpreter,
    can tell whether a module exists.
    """
    meanings = _meanings()
    chosen = []
    for name in names:
        if name not in meanings and not is_module_name(name):
            raise unknown_name("target", name, meanings)
        chosen += meanings.get(name, [Target(name)])
    return list(dict.fromkeys(chosen))


def installed(target: Target) -> bool:
    """In this interpreter, and without importing the library."""
    try:
        return importlib.util.find_spec(_adapter(target.library).packages[0]) is not None
    except ModuleNotFoundError:  # the package that would hold it
        return False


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
            runpy.run_path(os.fspath(adapter_path))["ADAPTER"] if adapter_path else _adapter(library)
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
            imports, body = self._adapter.program(call, self._adapter.bind(call)).script
        except Unsupported as reason:
            raise UsageError(f"{target.name} cannot run this {operator}: {reason}.") from None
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
                raise self._not_imported(str(reason)) from None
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

    def _not_imported(self, reason: str) -> UsageError:
        missing = re.match(r"ModuleNotFoundError: No module named '(.+?)'", reason)
        guessed = isinstance(self._adapter, ArrayApi) and self.library != _STRICT
        if guessed and missing and f"{self.library}.".startswith(f"{missing[1]}."):
            return unknown_name("target", self.library, [*_meanings(), _STRICT])
        remedy = ". Install it, or give --python an interpreter that has it." if missing else ""
        return UsageError(f"{self.library} cannot be imported: {reason}{remedy}")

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
