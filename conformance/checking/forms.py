"""Signatures within a kernel's limits: the operator's own draws, with their axes resized in step."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.catalogue.statistics import reduced_count
from conformance.checking.limits import Limits
from conformance.checking.sizes import Lengths, nearest
from conformance.declarations import FLOATS, Operator
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.profiles import PROFILES
from conformance.references.ball import Refused, Shape
from conformance.references.formats import DTYPES
from conformance.signatures import OWN_DTYPE, Draw, Layout, Operand, Signature

Labels = dict[str, list[Hashable | None]]  # for each array's axes. None is an axis of 1 that broadcasts


class Axis(NamedTuple):
    """The axes of a call that have one length."""

    length: int
    allowed: list[Lengths]
    is_batch: bool


Resize = Callable[[Sequence[Axis]], Sequence[int]]  # to the lengths that are wanted


def _words(operator: Operator, name: str) -> list[str] | None:
    pattern = operator.dims.get(name, "..." if operator.elementwise else None)
    return None if pattern is None else pattern.split()


def _declared_labels(operator: Operator, shapes: Mapping[str, Shape]) -> Labels | None:
    """Batch axes are numbered from the right."""
    labels: Labels = {}
    for name, shape in shapes.items():
        words = _words(operator, name)
        if words is None or len(shape) < len(words) - ("..." in words):
            return None
        batch = range(len(shape) - len(words) + 1, 0, -1)
        labels[name] = [label for word in words for label in (batch if word == "..." else [word])]
    return labels


def broadcasts(operator: Operator, shapes: Mapping[str, Shape]) -> bool:
    if (labels := _declared_labels(operator, shapes)) is None:
        return bool(operator.dims) and shapes.keys() <= operator.dims.keys()  # a vector for a matrix
    pairs = {pair for name, shape in shapes.items() for pair in zip(labels[name], shape, strict=True)}
    batch_ranks = {
        sum(isinstance(label, int) for label in labels[name])
        for name in shapes
        if "..." in (_words(operator, name) or ())
    }
    return len(batch_ranks) > 1 or len(pairs) > len({label for label, _ in pairs})


def _labels_by_length(shapes: Mapping[str, Shape]) -> Labels:
    """Axes of one array are apart even if they are equal by chance. The last goes with other arrays' axes."""

    def label(shape: Shape, axis: int) -> Hashable:
        return (1, axis - len(shape)) if shape[axis] == 1 else (shape[axis], shape[axis:].count(shape[axis]))

    return {name: [label(shape, axis) for axis in range(len(shape))] for name, shape in shapes.items()}


def _labels(operator: Operator, shapes: Mapping[str, Shape]) -> Labels:
    if (labels := _declared_labels(operator, shapes)) is None:
        return _labels_by_length(shapes)
    longest: dict[Hashable, int] = defaultdict(int)
    for name, shape in shapes.items():
        for label, n in zip(labels[name], shape, strict=True):
            longest[label] = max(longest[label], n)
    return {
        name: [label if n == longest[label] else None for label, n in zip(labels[name], shape, strict=True)]
        for name, shape in shapes.items()
    }


def _resized(limits: Limits, shapes: Mapping[str, Shape], resize: Resize | None) -> dict[str, Shape] | None:
    labels = _labels(limits.operator, shapes)
    stated = [
        (name, place, entry)
        for name, pattern in limits.shapes
        if name in shapes
        for place, entry in enumerate(pattern.entries(len(shapes[name])) or ())
    ]
    for name, place, entry in stated:
        if isinstance(entry, str) and (old := labels[name][place]) is not None:
            for own in labels.values():
                own[:] = [("tied", entry) if label == old else label for label in own]
    axes: dict[Hashable, Axis] = {}
    for name, shape in shapes.items():
        for label, n in zip(labels[name], shape, strict=True):
            if label is not None:
                axes.setdefault(label, Axis(n, [], isinstance(label, int)))
    for name, place, entry in stated:
        if not isinstance(entry, str | None) and labels[name][place] is not None:
            axes[labels[name][place]].allowed.append(entry)
    for word in {
        word for words in limits.operator.dims.values() for word in words.split() if word.isdigit()
    } & axes.keys():
        axes[word].allowed.append([int(str(word))])
    wanted = resize(list(axes.values())) if resize else [each.length for each in axes.values()]
    lengths: dict[Hashable, Any] = {None: 1}
    for (label, axis), n in zip(axes.items(), wanted, strict=True):
        lengths[label] = nearest(n, axis.allowed)
        if lengths[label] is None or not (lengths[label] or axis.allowed):  # empty only where that is stated
            return None
    return {name: tuple(lengths[label] for label in own) for name, own in labels.items()}


def _with_rank(limits: Limits, shapes: dict[str, Shape], extra: int) -> dict[str, Shape]:
    """More batch axes in front than the operator's own cases have."""
    operator = limits.operator
    grown = [name for name in shapes if (_words(operator, name) or [""])[0] == "..."] or list(shapes)[:1]
    return {name: (2, 3, 2, 2, 2, 2)[: extra * (name in grown)] + shape for name, shape in shapes.items()}


def _is_plain(name: str, value: Any) -> bool:
    """Whether every kernel that names this parameter can be expected to take the value."""
    if name == "axis":
        return not isinstance(value, tuple)
    return value in (0, 1) if name == "ddof" else bool(value) if name == "eps" else True


def _params(limits: Limits, drawn: Signature, dtype: str) -> dict[str, Any] | None:
    operator = limits.operator
    params = {name: value for name, value in drawn.params.items() if name in operator.inputs}
    if params and operator.elementwise and not params.keys() <= limits.fixed.keys():
        return None
    for name, need in limits.named.items():
        if name in drawn.operands:
            continue
        value = drawn.params.get(name, operator.parameters[name].default)
        if value is None and need == "required":
            return None
        if name in drawn.params and not _is_plain(name, value):
            return None
        if value is not None or name not in operator.tensors:
            params[name] = dtype if value == OWN_DTYPE else value
    fixed = limits.fixed.items()
    return params | {
        name: value for name, value in fixed if value is not None or name not in operator.tensors
    }


def _is_of_its_kind(limits: Limits, name: str, operand: Operand) -> bool:
    is_data = name in (limits.operator.differentiable or limits.operator.inputs)
    if (
        isinstance(operand.shapes, list) or operand.dtype in FLOATS or (operand.dtype and is_data)
    ):  # ragged, or mixed
        return False
    has_two_kinds = name == "mask" or (limits.operator.name, name) == ("cross_entropy", "target")
    return not has_two_kinds or (operand.dtype is None) == (name in limits.as_floats)


def objection_to(call: Call) -> str | None:
    """Why the definition takes no call of this signature, if so."""
    try:
        graph_of(call)
    except (Refused, UsageError) as error:
        return str(error)
    return None


def _is_valid(operator: Operator, signature: Signature, dtype: str, objects: Callable[[str], None]) -> bool:
    arrays = {
        name: np.broadcast_to(np.zeros((), DTYPES[each.dtype or dtype]), each.shapes)  # type: ignore[arg-type]
        for name, each in signature.operands.items()
    }
    params = signature.params
    if objection := objection_to(Call(operator, arrays, params)):
        objects(objection)
        return False
    if not params.get("ddof") or "axis" not in operator.parameters:
        return True
    return reduced_count(next(iter(arrays.values())).shape, params.get("axis")) > params["ddof"]


def signature_within(
    limits: Limits,
    index_below: Callable[[int], int],
    size: str = "tiny",
    gradient: bool = False,
    *,
    dtype: str | None = None,
    resize: Resize | None = None,
    wanted: Callable[[Signature], bool] = lambda signature: True,
    objects: Callable[[str], None] = lambda message: None,
) -> Signature | None:
    """One draw, with contiguous arrays. None if it cannot be made to fit, or is not `wanted`.

    `objects` is told why the definition refuses a draw.
    """
    operator, dtype = limits.operator, dtype or limits.dtypes[0]
    draw = Draw(index_below, size, PROFILES["quick"], integer=dtype not in FLOATS, gradient=gradient)
    drawn = operator.cases(draw)
    operands = {
        name: each
        for name, each in drawn.operands.items()
        if name in (*operator.inputs, *limits.named) and name not in limits.fixed
    }
    params = _params(limits, drawn, dtype)
    if params is None or not all(_is_of_its_kind(limits, *each) for each in operands.items()):
        return None
    drawn_shapes: dict[str, Shape] = {name: tuple(each.shapes) for name, each in operands.items()}  # type: ignore[arg-type]
    if drawn_shapes:
        rank = len(next(iter(drawn_shapes.values())))
        first = next(iter(drawn_shapes))
        stated = [len(p.first + p.last) for name, p in limits.shapes if name == first]
        least = max([min(limits.ranks, default=1), *stated])
        if rank < least:
            if not rank or rank < min(least, 2):
                return None
            drawn_shapes = _with_rank(limits, drawn_shapes, least - rank)
    shapes = _resized(limits, drawn_shapes, resize)
    if shapes is None or not limits.fits_shapes(shapes):
        return None
    if not limits.broadcasts and broadcasts(operator, shapes):
        return None
    laid = {name: each._replace(shapes=shapes[name], layout=Layout()) for name, each in operands.items()}
    signature = Signature(laid, params)
    return signature if wanted(signature) and _is_valid(operator, signature, dtype, objects) else None


def shapes_of(signature: Signature) -> dict[str, Shape]:
    return {name: tuple(each.shapes) for name, each in signature.operands.items()}  # type: ignore[arg-type]


def elements(signature: Signature) -> int:
    return sum(map(math.prod, shapes_of(signature).values()))
