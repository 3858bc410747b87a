"""The worker's loop: run a program on each value set and send the bits back."""

import contextlib
import importlib
import importlib.util
import os
import re
import socket
import textwrap
import warnings
from typing import Any

import numpy as np

from . import wire
from .binding import Unsupported
from .card import is_full
from .program import Program
from .switches import Switch, flipped

MAX_SIGNATURES = 64  # JAX keeps machine code for each: 2 MB for one function, 18 MB for a long eager formula

NO_MEMORY = "the GPU ran out of memory"
GPU_LOST = 86  # the exit status of a worker whose GPU context no longer works

# As the three libraries, the CUDA runtime, the driver, cuBLAS and cuDNN put it.
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|RESOURCE_EXHAUSTED|MemoryAllocation|ALLOC(ATION)?_FAILED", re.I)
# MXNet and DALI start with a traceback, and say what went wrong after it.
_PREAMBLE = re.compile(
    r"\ATraceback [^\n]*(\n  [^\n]*)*\n(\w+Error: )?|\ACritical error .*?\nencountered:", re.S
)
_FOLDERS = re.compile(r"(?<![\w.)\]])/(?:[\w.+@~-]+/)+")


def without_folders(message: str) -> str:
    """Messages end up in reports, which should not show where things lie on this machine."""
    return _FOLDERS.sub("", message)


def one_line(error: BaseException) -> str:
    first_line = _PREAMBLE.sub("", str(error)).strip().partition("\n")[0]
    name = type(error).__name__
    return f"{name}: {without_folders(first_line)}" if first_line else name


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))


def _gpu_trouble(touch_gpu: str, namespace: dict[str, Any]) -> str:
    """Why the library cannot work on the GPU, if it cannot."""
    try:
        exec(touch_gpu, namespace)
    except Exception as error:
        # Of a card that is too full to start on, JAX says only that it found no device.
        return NO_MEMORY if _is_out_of_memory(error) or is_full() else one_line(error)
    return ""


def _outline(value: Any) -> str:
    """Dtypes and shapes, spelt alike for every library."""
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(_outline, value))}]"
    return f"{str(value.dtype).rpartition('.')[2]}{list(value.shape)}"


def _in_c_order(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(map(_in_c_order, value))
    return np.asarray(value, order="C")


class Compiled:
    """A program made ready for one signature."""

    def __init__(self, program: Program) -> None:
        self.namespace: dict[str, Any] = {}
        try:
            exec(program.imports, self.namespace)
        except ModuleNotFoundError as error:
            raise Unsupported(f"{error.name} is not installed") from None
        if program.function and not self._has(program.function):
            raise Unsupported(f"{program.function} does not exist")
        if program.lack and (reason := eval(program.lack, self.namespace)):
            raise Unsupported(reason)
        arguments = program.arguments
        exec(program.definitions, self.namespace)
        body = textwrap.indent(program.body, "    ")
        exec(f"def _run({arguments}):\n{body}\n    return got", self.namespace)
        self._run = self.namespace["_run"]
        self._refusals = program.refusals
        self._probe = eval(f"lambda {arguments}: {program.probe}", self.namespace) if program.probe else None

    def _has(self, function: str) -> bool:
        module, *attributes = function.split(".")
        found = self.namespace.get(module)
        for attribute in attributes:
            found = getattr(found, attribute, None)
        return found is not None

    def __call__(self, values: dict[str, Any]) -> Any:
        try:
            return self._call(values)
        except Exception as error:
            if self._refusals and re.search(self._refusals, one_line(error)):
                raise Unsupported(one_line(error).partition(": ")[2]) from None
            raise

    def _call(self, values: dict[str, Any]) -> Any:
        if self._probe:
            output, cotangent = _outline(self._probe(**values)), _outline(values["cotangent"])
            if output != cotangent:
                raise Unsupported(f"the forward output is {output}, but the cotangent is {cotangent}")
            self._probe = None  # it holds for the whole signature
        return self._run(**values)


class Server:
    def __init__(
        self, progress: wire.Progress, namespace: dict[str, Any], forget: str, touch_gpu: str
    ) -> None:
        """`namespace` has the adapter's imports. `touch_gpu` is empty on the CPU."""
        self._progress = progress
        self._namespace = namespace
        self._forget = forget
        self._touch_gpu = touch_gpu
        self._compiled: dict[tuple[Program, str], Compiled] = {}
        self._settings = ""

    def _prepare(self, program: Program, signature: str) -> Compiled:
        compiled = self._compiled.get((program, signature))
        if compiled is None:
            compiled = Compiled(program)
            if len(self._compiled) == MAX_SIGNATURES:
                self._compiled.clear()
                exec(self._forget, self._namespace)
            self._compiled[program, signature] = compiled
        if program.settings != self._settings:
            exec(program.settings, compiled.namespace)
            self._settings = program.settings
        return compiled

    def answer(self, request: dict[str, Any], received: wire.Bytes, payload: wire.Payload) -> list[Any]:
        """One (status, output or message) for each value set."""
        with contextlib.ExitStack() as restore:
            try:
                compiled = self._prepare(Program(*request["program"]), request["signature"])
                if request["flipped"]:
                    restore.enter_context(flipped(Switch(*request["flipped"]), self._namespace))
            except Exception as error:
                return [self._failure(error)] * len(request["value_sets"])
            results = []
            for index, places in enumerate(request["value_sets"]):
                self._progress.mark(index)
                try:
                    values = {name: wire.unpack(place, received) for name, place in places.items()}
                    results.append(("returned", payload.add(_in_c_order(compiled(values)))))
                except Exception as error:
                    results.append(self._failure(error))
        if ("skipped", NO_MEMORY) in results:  # other workers share the card
            exec(self._forget, self._namespace)
        return results

    def _failure(self, error: Exception) -> tuple[str, str]:
        if isinstance(error, Unsupported):
            return "skipped", str(error)
        if self._touch_gpu and _is_out_of_memory(error):
            return "skipped", NO_MEMORY
        # After a fault such as an illegal address, every later call in this process would fail too.
        if _gpu_trouble(self._touch_gpu, self._namespace) not in ("", NO_MEMORY):
            os._exit(GPU_LOST)
        return "raised", one_line(error)


def serve(channel_descriptor: int, progress_descriptor: int) -> None:
    """A failure to start goes to stderr, which the client keeps. Nothing printed later is kept."""
    channel = socket.socket(fileno=channel_descriptor)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    start, _ = wire.receive(channel)
    namespace: dict[str, Any] = {}
    exec(start["imports"], namespace)
    present = filter(importlib.util.find_spec, start["packages"])
    versions = {
        name.rpartition(".")[2]: str(getattr(importlib.import_module(name), "__version__", "unknown"))
        for name in present
    }
    unfit = eval(start["unfit"] or "''", namespace)
    switches = {name: eval(read, namespace) for name, read in start["switches"].items()}
    trouble = _gpu_trouble(start["touch_gpu"], namespace)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    wire.send(channel, {"versions": versions, "switches": switches, "trouble": trouble, "unfit": unfit})

    server = Server(wire.Progress(progress_descriptor), namespace, start["forget"], start["touch_gpu"])
    while True:
        payload = wire.Payload()
        wire.send(channel, server.answer(*wire.receive(channel), payload), payload)
