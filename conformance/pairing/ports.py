"""Run a JAX port, and see the arrays that go into and come out of each of its Flax modules."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

from conformance.errors import UsageError
from conformance.pairing.dataflow import labelled
from conformance.references.formats import FORMATS, Array

_RANDOM = "The port draws random numbers, as dropout does. Call its eval(), or pass it deterministic=True."


class Spot(NamedTuple):
    """One array at the edge of one call."""

    call: int
    is_output: bool
    position: int


@dataclass(eq=False)
class PortCall:
    name: str
    parent: int | None
    inputs: list[Any]  # of floats, as the caller passed them
    outputs: list[Any] = field(default_factory=list)  # as the module returned them
    weights: Mapping[str, Any] = field(default_factory=dict)  # its children's too
    is_leaf: bool = True


@dataclass
class PortRun:
    calls: list[PortCall] = field(default_factory=list)  # in the order of their entry; the first is the port
    spots: list[Spot] = field(default_factory=list)  # in the order of time
    results: dict[str, Array] = field(default_factory=dict)  # by their labels

    def held(self, spot: Spot) -> Any:
        call = self.calls[spot.call]
        return (call.outputs if spot.is_output else call.inputs)[spot.position]

    def __getitem__(self, spot: Spot) -> Array:
        return np.asarray(self.held(spot))


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray) and not isinstance(value, jax.core.Tracer)


def _is_floats(value: Any) -> bool:
    return _is_array(value) and value.dtype in FORMATS and value.size > 0


def _subclasses(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for each in children:
        yield each
        yield from _subclasses(each)


class _Observer:
    def __init__(self, replacements: Mapping[Spot, Array], undo: ExitStack) -> None:
        self.run, self._replacements, self._undo = PortRun(), replacements, undo
        self._running: list[tuple[int, Any]] = []
        self._names: dict[int, tuple[str, Any]] = {}  # of NNX modules, which are kept so that ids stay theirs
        self.counters: list[tuple[Any, Any]] = []  # NNX's random streams, and where each stood

    def _passed(self, nested: Any, call: int, is_output: bool) -> tuple[list[Any], Any]:
        """Its arrays, and what goes on in its place. Containers are rebuilt only if they must be."""
        parts, structure = jax.tree.flatten(nested, is_leaf=_is_module)
        places = [place for place, each in enumerate(parts) if _is_floats(each)]
        spots = [Spot(call, is_output, position) for position in range(len(places))]
        arrays = [parts[place] for place in places]
        self.run.spots += spots
        for place, spot in zip(places, spots, strict=True):
            if spot in self._replacements:
                parts[place] = jax.numpy.asarray(self._replacements[spot])
                nested = structure.unflatten(parts)
        return arrays, nested

    def observe(
        self, module: Any, name: str, method: Callable[..., Any], given: Any, weights: Callable[[], Any]
    ) -> Any:
        is_traced = any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(given, _is_module))
        if is_traced or (self._running and self._running[-1][1] is module):
            return method(*given[0], **given[1])
        number, parent = len(self.run.calls), self._running[-1][0] if self._running else None
        inputs, given = self._passed(given, number, False)
        call = PortCall(name, parent, inputs)
        self.run.calls.append(call)
        if parent is not None:
            self.run.calls[parent].is_leaf = False
        self._running.append((number, module))
        try:
            result = method(*given[0], **given[1])
        finally:
            self._running.pop()
        call.weights = {path: each for path, each in weights() if _is_floats(each)}
        call.outputs, result = self._passed(result, number, True)
        return result

    def in_linen(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "setup" or module.scope is None:
            return method(*args, **kwargs)

        def weights() -> Iterator[tuple[str, Any]]:
            for path, each in jax.tree.leaves_with_path(module.variables):
                yield jax.tree_util.keystr(path, simple=True, separator="."), each

        return self.observe(module, ".".join(module.path), method, (args, kwargs), weights)

    def in_nnx(self, method: Callable[..., Any]) -> Callable[..., Any]:
        nnx = sys.modules["flax.nnx"]

        def variables(module: Any) -> Iterator[tuple[str, Any]]:
            for path, each in nnx.iter_graph(module):
                if isinstance(each, nnx.Variable):
                    yield ".".join(map(str, path)), each

        def adopt(root: Any) -> None:
            """Name its modules, and see that its variables will be put back."""
            prefix = [type(root).__name__] if self._names else []
            for path, each in nnx.iter_modules(root):
                self._names.setdefault(id(each), (".".join(map(str, (*prefix, *path))), each))
            for _, each in variables(root):
                self._undo.callback(each.set_raw_value, each.get_raw_value())
                if isinstance(each, nnx.RngCount):
                    self.counters.append((each, each.get_value()))

        @wraps(method)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(module) not in self._names:
                adopt(module)

            def weights() -> Iterator[tuple[str, Any]]:
                return ((path, each.get_value()) for path, each in variables(module))

            return self.observe(
                module, self._names[id(module)][0], partial(method, module), (args, kwargs), weights
            )

        return call


def _is_module(value: Any) -> bool:
    """NNX's modules are trees of their variables."""
    return "flax.nnx" in sys.modules and isinstance(value, sys.modules["flax.nnx"].Module)


@contextmanager
def _observed(replacements: Mapping[Spot, Array]) -> Iterator[_Observer]:
    with ExitStack() as undo:
        observer = _Observer(replacements, undo)
        # Under a transformation a module would see no values. So jit, scan and remat run as plain Python.
        undo.enter_context(jax.disable_jit())
        for name in ("remat", "checkpoint"):
            undo.enter_context(patch.object(jax, name, _unwrapped))
        if linen := sys.modules.get("flax.linen"):
            undo.enter_context(linen.intercept_methods(observer.in_linen))
        if nnx := sys.modules.get("flax.nnx"):
            for kind in {each for each in _subclasses(nnx.Module) if "__call__" in vars(each)}:
                undo.enter_context(patch.object(kind, "__call__", observer.in_nnx(vars(kind)["__call__"])))
        yield observer


def _unwrapped(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    return function or _unwrapped


def callable_port(port: Any, variables: Mapping[str, Any] | None) -> tuple[Callable[..., Any], str]:
    """A function of the inputs alone, and its title."""
    linen = sys.modules.get("flax.linen")
    if isinstance(port, tuple) and len(port) == 2 and variables is None:
        port, variables = port
    title = str(getattr(port, "__name__", type(port).__name__))
    title = title if title.isidentifier() else "the port"
    if not (linen and isinstance(port, linen.Module)):
        if variables is not None or not callable(port):
            raise UsageError(
                "The port must be a linen module with its variables, or an NNX module or a function without "
                f"them, but it is a {type(port).__name__}."
            )
        return port, title
    if variables is None and port.scope is not None:
        port, variables = port.unbind()
    if not isinstance(variables, Mapping):
        raise UsageError(
            f"{title} is a linen module, so pass its variables too: variables={{'params': ...}}."
        )
    collections = variables if {"params", "batch_stats"} & variables.keys() else {"params": variables}
    mutable = [name for name in collections if name != "params"]  # `apply` returns their new values
    return lambda *args, **kwargs: port.apply(collections, *args, mutable=mutable, **kwargs)[0], title


def run_port(
    port: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    replacements: Mapping[Spot, Array],
) -> PortRun:
    """The run holds what the port made at each spot. What goes on from there is the replacement, if any."""
    with _observed(replacements) as observer:
        try:
            result = observer.observe(None, "", port, (tuple(inputs), dict(keywords)), tuple)
        except Exception as error:
            if type(error).__name__ == "InvalidRngError":
                raise UsageError(_RANDOM) from None
            raise
        if any(np.any(counter.get_value() != before) for counter, before in observer.counters):
            raise UsageError(_RANDOM)
    for label, each in labelled(result, jax.tree.leaves):
        if _is_array(each) or isinstance(each, np.number | float):
            observer.run.results[label] = np.asarray(each)
    if not observer.run.results:
        raise UsageError(f"The port must return arrays of JAX or NumPy, not {type(result).__name__}.")
    return observer.run
