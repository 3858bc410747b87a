"""Match a user's function to an operator's arguments, by reading its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any

from conformance.checking.limits import Need
from conformance.declarations import Operator
from conformance.errors import UsageError, unknown_name

OUT = "out"  # an array that the function is to fill
OUTPUT = "output"  # the forward result, for a backward function
TRAILING_SHAPE = "normalized_shape"  # PyTorch's way to give the axes: the lengths of the last ones

_ALIASES = {
    "axis": "dim axes dims",
    "keepdims": "keepdim",
    "ddof": "correction",
    "eps": "epsilon",
    "causal": "is_causal",
    "mask": "attn_mask attention_mask attn_bias bias",
    "scale": "sm_scale softmax_scale",
    "groups": "num_groups",
    "target": "labels targets",
    "weight": "gamma scale gain weights w g",
    "weights": "weight w",
    "bias": "beta b offset",
    "decimals": "ndigits",
    "dtype": "new_dtype",
    "ord": "p",
    "negative_slope": "alpha",
    "num": "steps",
    "method": "interpolation",
    "query": "q",
    "key": "k",
    "value": "v",
}
_RESULT_NAMES = (OUT, "result", "y")  # for OUTPUT, unless the forward function has such an input
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_GATHERING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def spellings(name: str) -> tuple[str, ...]:
    return name, *_ALIASES.get(name, "").split()


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


@dataclass(frozen=True)
class Binding:
    function: Callable[..., Any]
    slots: Sequence[tuple[Parameter, str | None]]  # each of its parameters, and our name for it
    own: Mapping[str, Any]  # values for parameters that the operator does not have

    @property
    def names(self) -> list[str]:
        return [ours for _, ours in self.slots if ours]

    def in_our_words(self, given: Any) -> Any:
        """A limit may be stated by the function's own names for its arrays."""
        ours = {parameter.name: name for parameter, name in self.slots if name}
        return (
            {ours.get(key, key): each for key, each in given.items()} if isinstance(given, Mapping) else given
        )

    def needs(self, operator: Operator) -> dict[str, Need]:
        def is_optional(parameter: Parameter, ours: str) -> bool:
            is_hinted = any(word in str(parameter.annotation) for word in ("None", "Optional"))
            return (
                parameter.default is None
                or is_hinted
                or (ours in operator.tensors and parameter.default is not parameter.empty)
            )

        return {
            ours: "optional" if is_optional(parameter, ours) else "required"
            for parameter, ours in self.slots
            if ours in operator.parameters
        }

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for place, (parameter, ours) in enumerate(self.slots):
            unset = None if parameter.default is parameter.empty else parameter.default
            value = arguments.get(ours, unset) if ours else self.own.get(parameter.name, unset)
            is_next = len(positional) == place and hasattr(value, "shape")
            if parameter.kind is Parameter.POSITIONAL_ONLY or (is_next and parameter.kind in _BY_POSITION):
                positional.append(value)
            elif not _is_default(parameter, value):  # a jitted function would trace what it is passed
                keywords[parameter.name] = value
        return self.function(*positional, **keywords)


def _is_default(parameter: Parameter, value: Any) -> bool:
    is_plain = isinstance(value, int | float | str) and type(value) is type(parameter.default)
    return value is parameter.default or (is_plain and value == parameter.default)


def _parameters(function: Any) -> list[Parameter]:
    if not callable(function):
        raise UsageError(f"{function!r} is not a function.")
    if isinstance(function, Operator):
        raise UsageError(f"{function.name} is a definition. Pass the kernel that should compute it.")
    if isinstance(function, type):
        raise UsageError(
            f"{function.__name__} is a class. Pass an instance of it, or a function that calls one."
        )
    with suppress(TypeError, ValueError):
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    return [Parameter("inputs", Parameter.VAR_POSITIONAL)]  # compiled code that keeps no signature


def _meaning(parameter: Parameter, known: Sequence[str]) -> str | None:
    if parameter.name in known:
        return parameter.name
    # A letter with a number for its default is more likely a block size than an array.
    if len(parameter.name) == 1 and isinstance(parameter.default, int | float):
        return None
    return next((ours for ours in known if parameter.name.lower() in spellings(ours)), None)


def _bound(
    function: Any,
    leading: Sequence[str],
    known: Sequence[str],
    own: Mapping[str, Any],
    least: int,
    settled: Mapping[str, str],
) -> Binding:
    """Parameters that have none of the known names take the `leading` ones in order, `least` at least.

    `settled` gives meanings by the function's own names, which no other spelling overrides.
    """
    parameters = _parameters(function)
    plain = [each for each in parameters if each.kind not in _GATHERING and each.name not in own]
    meanings: dict[str, str] = {}
    for parameter in sorted(plain, key=lambda each: each.name not in (*known, *settled)):
        ours = settled.get(parameter.name) or _meaning(parameter, known)
        if ours and ours not in meanings.values():
            meanings[parameter.name] = ours
    waiting = [name for name in leading if name not in meanings.values()]
    slots: list[tuple[Parameter, str | None]] = []
    for parameter in parameters:
        is_free = parameter.name not in (*meanings, *own) and parameter.kind in _BY_POSITION
        if parameter.kind is Parameter.VAR_POSITIONAL:
            slots += [(Parameter(name, Parameter.POSITIONAL_ONLY), name) for name in waiting]
            waiting = []
        elif is_free and waiting and (parameter.default is parameter.empty or waiting[0] in leading[:least]):
            slots.append((parameter, waiting.pop(0)))
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            slots.append((parameter, meanings.get(parameter.name)))
    shown = f"{name_of(function)}({', '.join(each.name for each in parameters)})"
    if missing := [name for name in waiting if name in leading[:least]]:
        raise UsageError(
            f"{shown} has no place for {' and '.join(missing)}. It must take {', '.join(leading[:least])}."
        )
    for parameter, meaning in slots:
        if not meaning and parameter.name not in own and parameter.default is parameter.empty:
            raise UsageError(
                f"{shown} needs {parameter.name}, which is none of {', '.join(known)}. "
                f"Rename it (to {OUT}, if it is to be filled), give it a default, or fix its value in params."
            )
    return Binding(function, slots, own)


def split_params(
    operator: Operator, functions: Sequence[Any], params: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The operator's, under its names, and those that only the functions have, such as a block size."""
    known = [*operator.inputs, *operator.parameters]
    theirs = {each.name for function in functions for each in _parameters(function)}
    ours, own = {}, {}
    for name, value in params.items():
        meaning = (
            _meaning(Parameter(name, Parameter.KEYWORD_ONLY), known) if str(name).isidentifier() else None
        )
        if name in known or (meaning and meaning not in (*operator.inputs, *operator.tensors)):
            ours[str(meaning)] = value
        elif name in theirs:
            own[name] = value
        else:
            raise unknown_name(f"parameter of {operator.name}", str(name), [*operator.parameters, *theirs])
    return ours, own


def bind_forward(function: Any, operator: Operator, own: Mapping[str, Any]) -> Binding:
    fills = any(each.name == OUT and each.default is each.empty for each in _parameters(function))
    known = [*operator.inputs, *operator.parameters, *[OUT] * fills]
    known += [TRAILING_SHAPE] * (operator.name in ("layer_norm", "rms_norm"))
    return _bound(function, operator.inputs, known, own, len(operator.inputs), {})


def bind_backward(function: Any, forward: Binding, operator: Operator) -> Binding:
    first = _parameters(function)[:1]
    arrays = [name for name in forward.names if name in (*operator.inputs, *operator.tensors)]
    known = [*operator.inputs, *operator.parameters, OUTPUT, *{TRAILING_SHAPE}.intersection(forward.names)]
    if first and first[0].name in (*known, *(parameter.name for parameter, ours in forward.slots if ours)):
        raise UsageError(
            f"{name_of(function)} must take the cotangent first, as in backward(dy, {', '.join(arrays)})."
        )
    settled = {name: OUTPUT for name in _RESULT_NAMES if name not in known}
    settled |= {parameter.name: ours for parameter, ours in forward.slots if ours and ours != OUT}
    settled |= {each.name: "cotangent" for each in first}
    return _bound(function, ["cotangent", *arrays], ["cotangent", *known], forward.own, 1, settled)
