"""Trace a call, under some variants, into the graphs of its results."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conformance.calls import Call, Nested, leaves, mapped
from conformance.declarations import Arguments, Variant
from conformance.errors import UsageError
from conformance.references.ball import Ball, Constant, Guarded, Input, Refused, walk
from conformance.references.formats import BFLOAT16, FLOAT32, FLOAT64, FORMATS, DType, Format
from conformance.references.gradients import backward
from conformance.references.operators.casts import storable
from conformance.references.regions import work

Variants = tuple[Variant, ...]

_KEPT_GRAPHS = 1024
_KEPT_TABLES = 2**28  # bytes; the graph of one long row holds tables as long
_MOST_RESULTS = 2**31  # elements, unless the input has as many
_MOST_STEPS = 2**42  # hours on a processor


class OutOfMemoryError(UsageError, MemoryError):
    @classmethod
    def of(cls, call: Call, error: MemoryError) -> OutOfMemoryError:
        return cls(
            f"{call.operator.name}: {str(error).rstrip('.') or 'Out of memory'}. Pass the input in pieces."
        )


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: list[Ball]  # one for each of `Call.flat`
    structure: Nested  # of `Ball`s, as the operator returns them
    outputs: list[Ball]
    dtypes: list[DType]
    working: Format | None  # what an honest implementation computes in; None for integers
    guards: list[tuple[Ball, str]]

    @cached_property
    def table_bytes(self) -> int:
        return sum(node.data.nbytes for node in walk(*self.outputs) if isinstance(node, Constant))

    @cached_property
    def widened(self) -> Format | None:
        """Float32, if an input with its range is worked on in float64."""
        formats = (FORMATS.get(each.dtype) for each in self.inputs if isinstance(each, Input))
        return (
            FLOAT32
            if self.working == FLOAT64 and any(each in (FLOAT32, BFLOAT16) for each in formats)
            else None
        )


def reverse_pass(
    definition: Callable[..., Any], arguments: Arguments, cotangents: Sequence[Ball], wrt: tuple[str, ...]
) -> Nested:
    outputs = [_unguarded(output) for output in leaves(definition(**arguments))]
    if isinstance(arguments[wrt[0]], Ball):
        outputs = outputs[: len(cotangents)]  # later results, such as a sum of weights, may go without
    if [each.shape for each in outputs] != [each.shape for each in cotangents]:
        shapes = [", ".join(str(each.shape) for each in group) for group in (cotangents, outputs)]
        raise ValueError(f"The cotangent has shape {shapes[0]}, but the result has shape {shapes[1]}.")
    inputs = tuple(arguments[name] for name in wrt)
    gradients = iter(backward(outputs, cotangents, list(leaves(inputs))))
    return mapped(lambda _: next(gradients), inputs)


def _unguarded(output: Ball) -> Ball:
    return output.operands[0] if isinstance(output, Guarded) else output


def _trace(call: Call, variants: Variants) -> Graph:
    operator = call.operator
    inputs: list[Ball] = [Input(array.shape, (), array.dtype) for array in call.flat]
    unused = iter(inputs)
    arguments = {name: mapped(lambda _: next(unused), value) for name, value in call.arrays.items()}
    arguments |= call.params
    typed = operator.typed or operator.differentiable or operator.inputs
    dtypes = [array.dtype for name in typed if name in call.arrays for array in leaves(call.arrays[name])]
    dtype = operator.dtype(dtypes, call.params)
    if "fill" in arguments and dtypes[0] not in FORMATS and not _holds(dtypes[0], arguments["fill"]):
        raise ValueError(f"fill={arguments['fill']} is not a value of {dtype}.")
    differentiate = reverse_pass
    for variant in variants:
        arguments |= variant.changes(arguments) if callable(variant.changes) else variant.changes
        differentiate = variant.differentiate or differentiate  # type: ignore[assignment]
        dtype = variant.dtype(dtypes[0] if dtypes else call.dtype) if variant.dtype else dtype
    results = list(dtype) if isinstance(dtype, tuple) else [dtype]
    # Beside arrays, a `dtype` parameter only converts the result, and says nothing of the work.
    is_converted = bool(dtypes and call.params.get("dtype"))
    floats = [FORMATS[each] for each in (*results * (not is_converted), *dtypes) if each in FORMATS]
    working = (
        max([FLOAT32, *floats], key=lambda each: each.precision)
        if floats or operator.rounds_to_integers
        else None
    )

    definition = operator.definition
    for variant in reversed(variants):  # readings come first, and wrap the other variant
        definition = variant.rewrite(definition) if variant.rewrite else definition
    structure = definition(**arguments)
    guards = [(each.operands[1], each.reason) for each in leaves(structure) if isinstance(each, Guarded)]
    if call.gradient:
        structure = differentiate(definition, arguments, list(unused), call.wrt)
        dtypes = [array.dtype for name in call.wrt for array in leaves(call.arrays[name])]
    else:
        dtypes = results if isinstance(dtype, tuple) else results * len(list(leaves(structure)))
    stores = iter(dtypes)
    structure = mapped(lambda output: storable(_unguarded(output), next(stores)), structure)
    outputs = list(leaves(structure))
    for output in outputs:
        _check_size(output, call)
    return Graph(inputs, structure, outputs, dtypes, working, guards)


def _check_size(output: Ball, call: Call) -> None:
    if output.size > max(_MOST_RESULTS, call.size):
        raise ValueError(f"The result, of shape {output.shape}, has more than {_MOST_RESULTS:,} elements.")
    if work(output) > _MOST_STEPS:
        raise ValueError(f"The result takes more than {_MOST_STEPS:,} steps. Pass the input in pieces.")


def _holds(dtype: DType, value: float) -> bool:
    limits = np.iinfo(dtype)
    return bool(limits.min <= value <= limits.max and value == int(value))


_graphs: OrderedDict[tuple[str, Variants], Graph | ValueError] = OrderedDict()


def forget_graphs() -> None:
    _graphs.clear()


def _make_room(table_bytes: int) -> None:
    """The oldest graphs with large tables go first. The newest of them stays: it is mostly in use still."""
    if table_bytes * _KEPT_GRAPHS > _KEPT_TABLES:
        sizes = {key: each.table_bytes for key, each in _graphs.copy().items() if isinstance(each, Graph)}
        excess = table_bytes + sum(sizes.values()) - _KEPT_TABLES
        for key in [key for key in sizes if sizes[key] * _KEPT_GRAPHS > _KEPT_TABLES][:-1]:
            if excess > 0:
                excess -= sizes[key]
                _graphs.pop(key, None)


def graph_of(call: Call, variants: Variants = ()) -> Graph:
    """Raises `Refused` by the definition's own rules, and `UsageError` for arguments that make no sense."""
    key = call.signature, variants
    graph = _graphs.pop(key, None)
    if graph is None:
        try:
            graph = _trace(call, variants)
            _make_room(graph.table_bytes)
        except Refused as refusal:
            graph = refusal
        except MemoryError as error:  # not remembered, since there may be room later
            raise OutOfMemoryError.of(call, error) from None
        except (OverflowError, ValueError) as error:
            graph = UsageError(f"{call.operator.name}: {error}")
    _graphs[key] = graph
    if len(_graphs) > _KEPT_GRAPHS:
        _graphs.popitem(last=False)
    if isinstance(graph, ValueError):
        raise type(graph)(str(graph))
    return graph
