"""The cases of a user's operator, drawn from the names of its axes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from conformance.declarations import Definition
from conformance.errors import UsageError, unknown_name
from conformance.references.ball import Shape
from conformance.signatures import Draw, Operand, Signature

BATCH = "..."
MASKS = ("mask", "where")  # arrays of these names hold bools
_RESERVED = {
    "accumulator",
    "cotangent",
    "device",
    "differentiable",
    "dtype",
    "intermediates",
    "output",
    "returns",
    "strict",
}
_EPSILONS = (1e-3, 0.25)  # large enough to show where eps goes


def _check_axes(name: str, axes: str) -> None:
    words = axes.split()
    if BATCH in words[1:] or not all(re.fullmatch(r"\.\.\.|[A-Za-z_]\w*|[1-9]\d*", word) for word in words):
        raise UsageError(
            f"{name}={axes!r} does not name axes. Write names or lengths with spaces between them, "
            'and "..." only first: "... n", "m k" or "n 2".'
        )


@dataclass(frozen=True)
class Cases:
    dims: Mapping[str, str]
    optional: Collection[str]  # arrays that may be left out
    params: Mapping[str, Sequence[Any]]  # the values to try

    @property
    def names(self) -> list[str]:
        words = (word for axes in self.dims.values() for word in axes.split())
        return [word for word in dict.fromkeys(words) if word.isidentifier()]

    def shapes(self, lengths: Mapping[str, int], batch: Shape) -> dict[str, Shape]:
        def extents(word: str) -> Shape:
            return batch if word == BATCH else (int(lengths.get(word, word)),)

        return {name: sum(map(extents, axes.split()), ()) for name, axes in self.dims.items()}

    def role(self, name: str) -> str:
        first = next(iter(self.dims))
        if name in MASKS:
            return "kept_keys"
        if name == first:
            return "values"
        return "learned" if BATCH in self.dims[first] and BATCH not in self.dims[name] else "partner"

    def __call__(self, draw: Draw) -> Signature:
        """One axis has the length of the size class. In a gradient it is often the batch, which is summed."""
        has_batch = any(BATCH in axes for axes in self.dims.values())
        main = draw.choice(
            *self.names[::-1] * (3 - draw.gradient), *[BATCH] * has_batch, *[""] * (not self.names)
        )
        lengths = {name: max(draw.length(), 1) if name == main else 1 + draw.side() for name in self.names}
        batch = tuple(draw.side() for _ in range(draw.choice(1, 2, 1, 0)))
        if main == BATCH or not self.names:
            batch = (*batch[1:], max(draw.length(), 1))
        elif not batch and BATCH in map(str.strip, self.dims.values()):  # a mask needs an axis
            batch = (draw.side(),)
        operands: dict[str, Operand] = {
            name: draw.operand(shape, self.role(name), "bool" if name in MASKS else None)
            for name, shape in self.shapes(lengths, batch).items()
            if name not in self.optional or not draw.one_in(4)
        }
        return draw.signature(operands, **{name: draw.choice(*each) for name, each in self.params.items()})


def _values_to_try(parameter: Parameter, given: Any) -> list[Any]:
    name, default = parameter.name, parameter.default
    if given is not Parameter.empty:
        values = list(given) if isinstance(given, list | range) else [given]
        if not values or isinstance(given, tuple):
            raise UsageError(f"{name}={given!r} must be a list of the values to try.")
        return values
    if default is None or default is Parameter.empty:
        raise UsageError(
            f'Say what {name} is: its axes if it is an array, as in {name}="n", '
            f"or else the values to try, as in {name}=[1.0, 0.5]."
        )
    if isinstance(default, bool):
        return [default, not default]
    return [default, default, *_EPSILONS] if name in ("eps", "epsilon") else [default]


def cases_of(function: Definition, described: Mapping[str, Any]) -> Cases:
    declared = inspect.signature(function).parameters
    for name in described.keys() - declared.keys():
        raise unknown_name("argument", name, declared)
    for name, each in declared.items():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise UsageError(f"Name each argument, in place of {each}.")
        if name in _RESERVED or name.startswith("_"):
            raise UsageError(f"An argument cannot be named {name}, which has another meaning. Rename it.")
    dims = {name: described[name] for name in declared if isinstance(described.get(name), str)}
    dims = dims or {
        name: "... n"
        for name, each in declared.items()
        if each.default is each.empty and name not in described
    }
    for name, axes in dims.items():
        if declared[name].default is not None and declared[name].default is not Parameter.empty:
            raise UsageError(f"{name} has a default, so it is no array. List its values: {name}=[{axes!r}].")
        _check_axes(name, axes)
    optional = [name for name in dims if declared[name].default is None]
    if not dims.keys() - {*optional, *MASKS}:
        raise UsageError('It needs an array that has no default. Name its axes, as in x="... n".')
    params = {
        name: _values_to_try(each, described.get(name, Parameter.empty))
        for name, each in declared.items()
        if name not in dims
    }
    return Cases(dims, optional, params)
