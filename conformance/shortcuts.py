"""Pass a sound answer to a small call quickly, by remembering all that depends on the signature alone.

A shortcut fails nothing. Whatever is not plainly sound goes the long way.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.blemishes import is_unblemished
from conformance.calls import Call, as_array, device_for, leaves, mapped
from conformance.errors import UsageError
from conformance.fits import Answer, Fit, with_answer
from conformance.graphs import graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.references.formats import Array
from conformance.references.screening import Screen, suits_screen
from conformance.references.truth import flushes_subnormals, is_settled
from conformance.verdicts import Verdict, plain_verdict

_PLAIN = frozenset((int, float, bool, str, type(None)))
_LONGEST = 16  # a longer list is an array written as numbers, or too large a batch
_LARGEST = 2**21  # elements of a call's arrays together
_MOST_BYTES = 2**26
_LEAST_BYTES = 2**16  # what an entry counts for besides its arrays

_shortcuts: dict[Hashable, tuple[Shortcut | None, int]] = {}
_adding = threading.Lock()


def describe(values: Iterable[Any], key: list[Hashable], arrays: list[Array]) -> bool:
    """Add their signature to `key` and their arrays to `arrays`. False if they have no shortcut."""
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            key.append((value.shape, value.dtype, value.strides))
            arrays.append(value)
        elif kind in _PLAIN:
            key.append(repr(value))  # which tells 1 from 1.0, and 0.0 from -0.0
        elif kind is tuple or kind is list:
            key.append((kind is list, len(value)))
            if len(value) > _LONGEST or not describe(value, key, arrays):
                return False
        elif isinstance(value, type | np.dtype) or kind.__name__ == "dtype":
            key.append(value)
        elif hasattr(value, "dtype") and device_for(None, value) == "cpu":
            try:
                describe([as_array("", value)], key, arrays)
            except UsageError:
                return False
        else:
            return False
    return True


def _screen(call: Call, got: Sequence[Array | None], arithmetic: Arithmetic) -> Screen:
    graph = graph_of(call)
    answers = [pair for pair in zip(graph.outputs, got, strict=True) if pair[1] is not None]
    return Screen(dict(zip(graph.inputs, call.flat, strict=True)), answers, arithmetic)  # type: ignore[arg-type]


class Shortcut:
    """It owns a call and an answer, into whose arrays each new one is copied."""

    def __init__(self, answer: Answer) -> None:
        call = answer.call
        self.call = call = replace(
            call,
            arrays={name: mapped(np.array, value) for name, value in call.arrays.items()},
            cotangent=mapped(np.array, call.cotangent) if call.gradient else None,
        )
        self.got = [None if each is None else np.array(each, order="C") for each in answer.got]
        self.arrays = [*call.flat, *(each for each in self.got if each is not None)]
        self.screen, self.guards, self.sided = _screen(call, self.got, answer.tight), None, None
        graph = graph_of(call)
        if graph.guards:
            zeros = [(guard, np.zeros((), np.float32)) for guard, _ in graph.guards]
            inputs = dict(zip(graph.inputs, call.flat, strict=True))
            self.guards = Screen(inputs, zeros, answer.reference.tight())
        if answer.has_inner_jump:
            self.sided = _screen(with_answer(call, self.arrays[0], self.arrays[-1]), self.got, answer.tight)
        self.nbytes = sum(each.nbytes for each in (self.screen, self.guards, self.sided) if each)
        self.in_use = threading.Lock()

    def verdict(self, arrays: list[Array]) -> Verdict | None:
        if flushes_subnormals() or not self.in_use.acquire(False):
            return None
        try:
            for own, given in zip(self.arrays, arrays):  # noqa: B905 (the key holds their number)
                own[...] = given
            if (
                self.guards and not Fit(self.guards.run()[1]).exact
            ):  # first: the rest may index by refused input
                return None
            ulps, flags = self.screen.run()
            fit = _FITS[flags]
            if (
                fit is None
                or (self.sided and not fit.exact and not Fit(self.sided.run()[1]).passed)
                or not is_unblemished(self.call, self.got, fit)
            ):
                return None
            return plain_verdict(flags, ulps)
        finally:
            self.in_use.release()


_FITS = [Fit(flags) if is_settled(flags) and Fit(flags).passed else None for flags in range(256)]


def _made(answer: Answer, arrays: list[Array], given: dict[str, Any]) -> Shortcut | None:
    call = answer.call
    try:
        graph = graph_of(call)
    except Refused:
        return None
    # Parsing makes arrays of some numbers, and numbers of some arrays. It must have done neither.
    names = [name for name, value in given.items() if any(hasattr(each, "ndim") for each in leaves(value))]
    parsed = [*call.flat, *(each for each in answer.got if each is not None)]
    if names != list(call.arrays) or [each.shape for each in parsed] != [each.shape for each in arrays]:
        return None
    roots = [*graph.outputs, *(guard for guard, _ in graph.guards)]
    is_small = sum(each.size for each in arrays) <= _LARGEST and all(
        suits_screen(root, answer.tight) for root in roots
    )
    return Shortcut(answer) if is_small and not answer.mismatch(graph) else None


def forget_shortcuts() -> None:
    with _adding:
        _shortcuts.clear()


def known(key: Hashable) -> tuple[Shortcut | None, int] | None:
    return _shortcuts.get(key)


def remember(key: Hashable, answer: Answer, arrays: list[Array], given: dict[str, Any]) -> Shortcut | None:
    """`given` holds the call's arguments by name, as they were passed. The oldest shortcuts make room."""
    shortcut = _made(answer, arrays, given)
    with _adding:
        _shortcuts[key] = shortcut, _LEAST_BYTES + (shortcut.nbytes if shortcut else 0)
        excess = sum(size for _, size in _shortcuts.values()) - _MOST_BYTES
        while excess > 0:
            excess -= _shortcuts.pop(next(iter(_shortcuts)))[1]
    return shortcut
