"""From the files on the command line to an answer that can be judged."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from typing import Any, NamedTuple

from conformance.calls import Call, as_array, dtype_named, parse_call
from conformance.catalogue import operator_named
from conformance.checking.loading import load
from conformance.checking.spelling import params_in
from conformance.declarations import Operator
from conformance.descriptions import output_names
from conformance.errors import UsageError, unknown_name
from conformance.fits import Answer
from conformance.graphs import graph_of
from conformance.references.ball import Ball, Refused
from conformance.references.formats import Array, DType
from conformance.references.truth import Effort
from conformance.tensor_files import address_of, open_tensor
from conformance.truths import Reference, declared_arithmetic

_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")


class Dump(NamedTuple):
    name: str  # of the argument or result
    file: str  # as the user wrote it
    array: Array
    is_declared: bool  # the user gave its dtype


class Loaded(NamedTuple):
    answer: Answer
    inputs: list[Dump]  # with the cotangents
    outputs: list[Dump | None]


def load_answer(arguments: Namespace) -> Loaded:
    named = arguments.operator
    operator = operator_named(load(named) if ":" in named else named)
    dtype = arguments.dtype and dtype_named(arguments.dtype)
    declared = declared_arithmetic(arguments.accumulator, arguments.intermediates)
    params = params_in(arguments.param)
    inputs = _bound(operator, [_open(text, dtype) for text in arguments.tensors], params)
    cotangents = [_open(text, dtype)._replace(name="cotangent") for text in arguments.cotangent]
    call = _call(operator, inputs, params, [each.array for each in cotangents])
    outputs = [_open(text, dtype) for text in arguments.output]
    if dtype is not None and not any(each.is_declared for each in (*inputs, *cotangents, *outputs)):
        raise UsageError(
            f"--dtype {dtype} fits no file: it is for bare bits and short integers of its width. "
            f"If values were widened for the dump, name each such file as FILE@{dtype}."
        )
    # The map needs every bad element, where a verdict needs only one.
    reference = Reference(call, Effort(settles_all=True))
    try:
        placed = _placed(Answer(reference, []), outputs)
    except Refused:  # then any output is one too many
        placed = [each._replace(name="output") for each in outputs]
    got = [each and each.array for each in placed]
    return Loaded(Answer(reference, got, declared(reference.tight())), inputs + cotangents, placed)


def _open(text: str, dtype: DType | None) -> Dump:
    name, equals, file = text.partition("=")
    if not (equals and name.isidentifier()) or _names_a_file(text):
        name, file = "", text
    if _NUMBER.fullmatch(file) and not _names_a_file(file):
        raise UsageError(f"{file} is a number, not a file. Give it as --param {name or 'NAME'}={file}.")
    array = as_array(file, open_tensor(file, dtype))
    is_declared = dtype is not None and array.dtype == dtype  # to NumPy, None equals float64
    return Dump(name, file, array, is_declared or address_of(file).dtype is not None)


def _names_a_file(text: str) -> bool:
    """Such as step=3/x.npy."""
    try:
        address_of(text)
    except UsageError:
        return False
    return True


def _bound(operator: Operator, dumps: list[Dump], params: dict[str, Any]) -> list[Dump]:
    """Each under the name of its argument."""
    given = {*params, *(dump.name for dump in dumps)}
    for name in given - {"", *operator.inputs, *operator.parameters}:
        raise unknown_name(f"argument of {operator.name}", name, [*operator.inputs, *operator.parameters])
    unnamed = [name for name in operator.inputs if name not in given]
    if (count := sum(not dump.name for dump in dumps)) != len(unnamed):
        others = [name for name in operator.parameters if Ball in operator.kinds[name]]
        hint = f" Name other arrays, as in {others[0]}=FILE." if others and count > len(unnamed) else ""
        raise UsageError(
            f"{operator.name} takes {' and '.join(unnamed) or 'no more'} by position, but got {count} "
            f"file{'s' * (count != 1)}.{hint}"
        )
    names = iter(unnamed)
    return [dump._replace(name=dump.name or next(names)) for dump in dumps]


def _call(operator: Operator, dumps: list[Dump], params: dict[str, Any], cotangents: list[Array]) -> Call:
    for name, value in params.items():
        if Ball in operator.kinds[name] and isinstance(value, str):
            raise UsageError(f"{name} is an array. Give its file without --param, as {name}={value}.")
    values = dict(params)
    for name in dict.fromkeys(dump.name for dump in dumps):
        arrays = [dump.array for dump in dumps if dump.name == name]
        if name in params or (arrays[1:] and not operator.ragged):
            raise UsageError(f"{name} is given more than once.")
        if Ball not in operator.kinds[name]:
            raise UsageError(f"{name} is not an array. Give it as --param {name}=VALUE.")
        values[name] = arrays if arrays[1:] else arrays[0]
    inputs = [values.pop(name) for name in operator.inputs]
    cotangent = cotangents if cotangents[1:] else next(iter(cotangents), None)
    return parse_call(operator, inputs, values, cotangent)


def _placed(blank: Answer, dumps: list[Dump]) -> list[Dump | None]:
    """One entry for each result of the call, and None for a gradient that is left out."""
    call, results = blank.call, graph_of(blank.call).outputs
    names = [name or "output" for name in output_names(blank)]
    placed: list[Dump | None] = list(dumps)
    if any(dump.name for dump in dumps):
        placed = _by_name(call, names, dumps)
    elif len(dumps) != len(names):
        hint = f", or name the input of each, as in --output {call.wrt[0]}=FILE" if call.gradient else ""
        raise UsageError(
            f"{call} has {len(names)} result{'s' * (len(names) > 1)} ({', '.join(names)}), "
            f"but got {len(dumps)}. Give one --output for each{hint}."
        )
    for dump, result in zip(placed, results, strict=True):
        if dump and dump.array.shape != result.shape:
            raise UsageError(
                f"{dump.file} has shape {dump.array.shape}, but {call} gives {result.shape}. "
                + _about_shape(call, dump.array.shape, result.shape)
            )
    return [dump and dump._replace(name=name) for dump, name in zip(placed, names, strict=True)]


def _about_shape(call: Call, shape: tuple[int, ...], due: tuple[int, ...]) -> str:
    shaping = [name for name in ("axis", "keepdims") if name in call.operator.parameters]
    if math.prod(shape) != math.prod(due):
        hint = f", and --param {' and '.join(shaping)}" if shaping else " and the parameters"
        return f"Check the order of the files{hint}."
    hint = ", or check --param keepdims" * ("keepdims" in shaping)
    return f"If it was flattened or transposed, save it in that shape{hint}."


def _by_name(call: Call, names: list[str], dumps: list[Dump]) -> list[Dump | None]:
    """A gradient goes by its input's name, or by that with a d before it."""
    if not call.gradient or not all(dump.name for dump in dumps):
        raise UsageError("With --cotangent, name every --output or none. Without it, name none.")
    found = {f"d{dump.name}" if f"d{dump.name}" in names else dump.name: dump for dump in dumps}
    for name in found.keys() - names:
        raise unknown_name(f"gradient of {call.operator.name}", name, names)
    if len(found) < len(dumps):
        raise UsageError("A gradient is given more than once.")
    return [found.get(name) for name in names]
