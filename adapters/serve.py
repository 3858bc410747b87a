"""The worker's loop: run a program on each value set and send the bits back."""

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
from .program import Program

MAX_SIGNATURES = 64  # JAX keeps machine code for each: 2 MB for one function, 18 MB for a long eager formula

_FOLDERS = re.compile(r"(?<![\w.)\]])/(?:[\w.+@~-]+/)+")


def without_folders(message: str) -> str:
    """Messages end up in reports, which should not show where things lie on this machine."""
    return _FOLDERS.sub("", message)


def _describe(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    name = type(error).__name__
    return f"{name}: {without_folders(first_line)}" if first_line else name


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
        arguments = program.arguments
        exec(program.definitions, self.namespace)
        body = textwrap.indent(program.body, "    ")
        exec(f"def _run({arguments}):\n{body}\n    return got", self.namespace)
        self._run = self.namespace["_run"]
        self._probe = eval(f"lambda {arguments}: {program.probe}", self.namespace) if program.probe else None

    def _has(self, function: str) -> bool:
        module, *attributes = function.split(".")
        found = self.namespace.get(module)
        for attribute in attributes:
            found = getattr(found, attribute, None)
        return found is not None

    def __call__(self, values: dict[str, Any]) -> Any:
        if self._probe:
            output, cotangent = _outline(self._probe(**values)), _outline(values["cotangent"])
            if output != cotangent:
                raise Unsupported(f"the forward output is {output}, but the cotangent is {cotangent}")
            self._probe = None  # it holds for the whole signature
        return self._run(**values)


class Server:
    def __init__(self, progress: wire.Progress, forget: str) -> None:
        self._progress = progress
        self._forget = forget
        self._compiled: dict[tuple[Program, str], Compiled] = {}
        self._settings = ""

    def _prepare(self, program: Program, signature: str) -> Compiled:
        compiled = self._compiled.get((program, signature))
        if compiled is None:
            compiled = Compiled(program)
            if len(self._compiled) == MAX_SIGNATURES:
                self._compiled.clear()
                exec(self._forget, compiled.namespace)
            self._compiled[program, signature] = compiled
        if program.settings != self._settings:
            exec(program.settings, compiled.namespace)
            self._settings = program.settings
        return compiled

    def answer(self, request: dict[str, Any], received: wire.Bytes, payload: wire.Payload) -> list[Any]:
        """One (status, output or message) for each value set."""
        try:
            compiled = self._prepare(Program(*request["program"]), request["signature"])
        except Exception as error:
            return [_failure(error)] * len(request["value_sets"])
        results = []
        for index, places in enumerate(request["value_sets"]):
            self._progress.mark(index)
            try:
                values = {name: wire.unpack(place, received) for name, place in places.items()}
                results.append(("returned", payload.add(_in_c_order(compiled(values)))))
            except Exception as error:
                results.append(_failure(error))
        return results


def _failure(error: Exception) -> tuple[str, str]:
    return ("skipped", str(error)) if isinstance(error, Unsupported) else ("raised", _describe(error))


def serve(channel_descriptor: int, progress_descriptor: int) -> None:
    """A failure to start goes to stderr, which the client keeps. Nothing printed later is kept."""
    channel = socket.socket(fileno=channel_descriptor)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    start, _ = wire.receive(channel)
    exec(start["imports"], {})
    present = filter(importlib.util.find_spec, start["packages"])
    versions = {name: str(importlib.import_module(name).__version__) for name in present}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    wire.send(channel, versions)

    server = Server(wire.Progress(progress_descriptor), start["forget"])
    while True:
        payload = wire.Payload()
        wire.send(channel, server.answer(*wire.receive(channel), payload), payload)
