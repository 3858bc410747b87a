"""One call of an operator, with its arguments checked and brought to one form."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np

from conformance.adapters.binding import literal
from conformance.adapters.interop import gpu_index, to_cupy, to_numpy
from conformance.declarations import Operator
from conformance.errors import UsageError, unknown_name
from conformance.references.ball import Ball
from conformance.references.formats import DTYPES, FORMATS, Array, DType, promote
from conformance.references.gpu.arrays import DeviceArray
from conformance.references.gpu.devices import device_named

Nested = Any  # an array, or tuples and lists of them

# What an array of this name must hold. Any other holds floats or integers.
_CONTENTS = {
    "where": ("bool",),
    "mask": ("bool", "floats"),  # integers would be added to the scores, which is seldom what is meant
    "running_mean": ("floats",),
    "running_var": ("floats",),
}
_MAY_BE_INFINITE = ("fill", "ord", "p", "min_val", "max_val")
_LENGTHS = ("bins", "size", "kernel_size", "padding")  # tracing builds tables of these lengths
_LONGEST = 2**26
# A broadcast view costs its maker nothing, but each element that it stands for takes its time here.
_MOST_BROADCAST = 2**33
_LONGEST_BROADCAST = 2**28
_MOST_AXES = 24  # NumPy broadcasts up to 32, and definitions add some


def leaves(nested: Nested) -> Iterator[Any]:
    if isinstance(nested, tuple | list):
        for each in nested:
            yield from leaves(each)
    else:
        yield nested


def mapped(function: Callable[[Any], Any], nested: Nested) -> Nested:
    if isinstance(nested, tuple | list):
        return (list if isinstance(nested, list) else tuple)(mapped(function, each) for each in nested)
    return function(nested)


@dataclass(frozen=True, eq=False)
class Call:
    operator: Operator
    arrays: Mapping[str, Array | list[Array]]
    params: Mapping[str, Any] = field(default_factory=dict)
    cotangent: Nested = None

    @property
    def gradient(self) -> bool:
        return self.cotangent is not None

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return {**self.arrays, **self.params}

    @cached_property
    def wrt(self) -> tuple[str, ...]:
        """The inputs that have gradients, in order."""
        return tuple(
            name
            for name in self.operator.differentiable
            if self.gradient
            and name in self.arrays
            and all(each.dtype in FORMATS for each in leaves(self.arrays[name]))
        )

    @cached_property
    def inputs(self) -> list[Array]:
        """Every array but the cotangents."""
        return list(leaves(list(self.arrays.values())))

    @cached_property
    def flat(self) -> list[Array]:
        return [*self.inputs, *leaves(self.cotangent if self.gradient else ())]

    @cached_property
    def signature(self) -> str:
        """Equal for calls that have the same graph."""
        kinds = [isinstance(value, list) and len(value) for value in self.arrays.values()]
        arrays = [(array.shape, array.dtype.char, array.itemsize) for array in self.flat]
        return repr((self.operator.serial, self.gradient, list(self.arrays), kinds, arrays, self.params))

    @property
    def size(self) -> int:
        return sum(array.size for array in self.flat)

    @property
    def dtype(self) -> DType:
        """The first array's, or else the one that is asked for."""
        return self.inputs[0].dtype if self.inputs else DTYPES[self.params.get("dtype") or "float64"]

    @property
    def words(self) -> list[str]:
        """The arguments as source, with each array under its name."""
        spelt = {name: name for name in self.arrays} | {k: literal(v) for k, v in self.params.items()}
        return [*map(spelt.pop, self.operator.inputs), *(f"{name}={text}" for name, text in spelt.items())]

    def __str__(self) -> str:
        return f"{'gradient of ' * self.gradient}{self.operator.name}({', '.join(self.words)})"


def dtype_named(given: Any) -> DType:
    """From a name, or from the dtype of NumPy, PyTorch or JAX."""
    name = str(given).removeprefix("torch.")
    with suppress(TypeError, ValueError):
        name = name if given is None else np.dtype(given).name
    if name not in DTYPES:
        raise unknown_name("dtype", name, DTYPES)
    return DTYPES[name]


def device_for(chosen: Any, values: Nested) -> str:
    """The device that the caller chose, or else the one that holds the data."""
    indices = (0 if isinstance(each, DeviceArray) else gpu_index(each) for each in leaves(values))
    holder = next((f"cuda:{index}" for index in indices if index is not None), None)
    if chosen is None:
        return holder or "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(chosen)):
        raise unknown_name("device", str(chosen), ["cpu", "cuda"])
    return holder if holder and str(chosen) == "cuda" else str(chosen)


def as_array(name: str, value: Any, device: str = "cpu") -> Array:
    """What is on the GPU that will judge it stays there. All else is read on the host."""
    if isinstance(value, np.ma.MaskedArray):
        raise UsageError(f"{name} is a masked array. Fill or compress it first: the mask would be ignored.")
    if value is None:
        raise UsageError(f"{name} must be an array, not None.")
    card = None if device == "cpu" else device_named(device)
    try:
        if card and device == f"cuda:{gpu_index(value)}":
            array: Any = card.adopt(to_cupy(value))
        else:
            array = (
                value
                if type(value) is np.ndarray or (card and isinstance(value, DeviceArray))
                else to_numpy(value)
            )
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{name} is not an array: {error}") from None
    if array.ndim > _MOST_AXES:
        raise UsageError(f"{name} has {array.ndim} axes, and the limit is {_MOST_AXES}. Merge some.")
    if array.size > _LONGEST_BROADCAST:
        _check_broadcast(name, array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype not in FORMATS and array.dtype.kind not in "iub":
        raise UsageError(
            f"{name} has dtype {array.dtype}. The dtypes that can be judged are {', '.join(DTYPES)}."
        )
    return array


def _check_broadcast(name: str, array: Array) -> None:
    axes = list(zip(array.shape, array.strides, strict=True))
    stored = 1 + sum((extent - 1) * abs(stride) for extent, stride in axes) // array.itemsize
    if array.size > max(stored, _MOST_BROADCAST) or max(array.shape) > max(stored, _LONGEST_BROADCAST):
        raise UsageError(
            f"{name} is a broadcast view of shape {array.shape}. The limit is {_MOST_BROADCAST:,} elements, "
            f"and {_LONGEST_BROADCAST:,} along one axis. Pass the input in pieces."
        )


def is_batch(value: Any) -> bool:
    """A list of arrays, as opposed to an array written as a list of numbers."""
    return isinstance(value, list | tuple) and bool(value) and all(getattr(each, "ndim", 0) for each in value)


def parse_call(
    operator: Operator,
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    cotangent: Nested,
    device: str = "cpu",
) -> Call:
    if len(inputs) != len(operator.inputs):
        raise UsageError(
            f"{operator.name} takes {' and '.join(operator.inputs)} by position and the rest by name, "
            f"but got {len(inputs)} by position."
        )
    for name in keywords.keys() - operator.parameters.keys():
        raise unknown_name(f"parameter of {operator.name}", name, operator.parameters)
    given, params = {}, {}
    for name, value in (*zip(operator.inputs, inputs, strict=True), *keywords.items()):
        if name in operator.scalars and type(value) in (int, float):
            params[name] = _number(name, value)
        elif Ball in operator.kinds[name] and (name in operator.inputs or value is not None):
            given[name] = value
        else:
            params[name] = parameter_value(operator, name, value)
    for name, parameter in operator.parameters.items():
        if parameter.default is parameter.empty and params.get(name) is None:
            raise UsageError(f"{operator.name} needs the parameter {name}.")
    arrays = {
        name: [as_array(name, each, device) for each in value]
        if operator.ragged and is_batch(value)
        else as_array(name, value, device)
        for name, value in given.items()
    }
    if operator.elementwise:
        arrays |= _weak_numbers(given, arrays)
    if cotangent is not None:
        is_sequence = isinstance(cotangent, tuple | list) and len(cotangent) > 0
        if is_sequence and (params.get("returned") or all(hasattr(each, "ndim") for each in cotangent)):
            parts = cotangent[:-1] if cotangent[-1] is None else cotangent
            cotangent = [as_array("cotangent", each, device) for each in parts]
        else:
            cotangent = as_array("cotangent", cotangent, device)
    call = Call(operator, arrays, params, cotangent)
    for name, value in arrays.items():
        for each in leaves(value):
            _check_contents(name, each.dtype)
    if call.gradient and not operator.differentiable:
        raise UsageError(f"{operator.name} has no gradient.")
    if call.gradient and not call.wrt:
        raise UsageError(f"{operator.name} has no gradient here, because its inputs are integers.")
    return call


def _weak_numbers(given: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Array]:
    """As in NumPy, a Python number that stands for an array takes the dtype of the floats beside it."""
    numbers = [name for name, value in given.items() if type(value) in (int, float)]
    others = [array.dtype for name, array in arrays.items() if name not in numbers]
    if not (numbers and others and promote(*others) in FORMATS):
        return {}
    with np.errstate(over="ignore"):
        return {name: arrays[name].astype(promote(*others)) for name in numbers}


def _check_contents(name: str, dtype: DType) -> None:
    held = "floats" if dtype in FORMATS else "bool" if dtype.kind == "b" else "integers"
    if name in _CONTENTS and held not in _CONTENTS[name]:
        raise UsageError(f"{name} must hold {' or '.join(_CONTENTS[name])}, but it has dtype {dtype}.")
    if name not in _CONTENTS and held == "bool":
        raise UsageError(f"{name} has dtype bool, which only a mask may have. Convert it to uint8.")


def _number(name: str, value: float) -> float:
    """No constant holds a longer integer exactly."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise UsageError(f"{name} is an integer of more than 64 bits. Pass a float instead.")
    return value


def parameter_value(operator: Operator, name: str, value: Any) -> Any:
    """Plain Python values, checked against the definition's annotation."""
    kinds = operator.kinds[name]
    if value is None and NoneType in kinds:
        return None
    if name == "dtype":
        if value is None or dtype_named(value).kind == "b":
            raise UsageError(f"dtype must be a float or an integer dtype, not {value}.")
        return dtype_named(value).name
    if name in operator.choices:
        if not isinstance(value, str):
            raise UsageError(f"{name} must be one of {', '.join(operator.choices[name])}, not {value!r}.")
        if value not in operator.choices[name]:
            raise unknown_name(f"choice of {name}", value, operator.choices[name])
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if bool in kinds:
        if not isinstance(value, int) or value not in (0, 1):
            raise UsageError(f"{name} must be True or False, not {value!r}.")
        return bool(value)
    if tuple in kinds and isinstance(value, tuple | list | range):
        return tuple(_checked(name, each, whole=float not in kinds) for each in value)
    if tuple in kinds and ... not in kinds:
        raise UsageError(f"{name} must be a pair of numbers, not {value!r}.")
    return _checked(name, value, whole=float not in kinds)


def _checked(name: str, value: Any, *, whole: bool) -> float:
    value = value.tolist() if hasattr(value, "tolist") else value
    if whole:
        wanted, fits = "an integer", isinstance(value, int)
    elif name in _MAY_BE_INFINITE:
        wanted, fits = "a number", isinstance(value, int | float) and (value == value or name == "fill")
    else:
        wanted, fits = "a finite number", isinstance(value, int | float) and abs(value) < math.inf
    if not fits or isinstance(value, bool):
        raise UsageError(f"{name} must be {wanted}, not {value!r}.")
    if name in _LENGTHS and value > _LONGEST:
        raise UsageError(f"{name} must be at most {_LONGEST:,}, not {value:,}.")
    return _number(name, value)
