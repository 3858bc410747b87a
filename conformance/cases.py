"""A case: the structure that was drawn, and the recipes that fill it with values. It is plain JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from conformance.calls import Call, mapped
from conformance.catalogue import operator_named
from conformance.declarations import Operator
from conformance.graphs import graph_of
from conformance.recipes import RECIPES, ROLES, VERSION, Source
from conformance.references.formats import DTYPES
from conformance.signatures import Layout, Operand, Signature


@dataclass(frozen=True)
class Sample:
    """A call with all that a rerun needs: the arrays' layouts, and the number of threads."""

    call: Call
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    threads: int = 1
    ordinariness: float = 1.0  # how likely such values are in practice, from 0 to 1

    def with_arrays(self, arrays: Mapping[str, Any], **changes: Any) -> Sample:
        laid = {name: mapped(self.layouts.get(name, Layout()).apply, value) for name, value in arrays.items()}
        if (cotangent := changes.get("cotangent", self.call.cotangent)) is not None:
            changes["cotangent"] = mapped(self.layouts.get("cotangent", Layout()).apply, cotangent)
        return replace(self, call=replace(self.call, arrays=laid, **changes))

    def relaid(self, layouts: Mapping[str, Layout]) -> Sample:
        return replace(self, layouts=layouts).with_arrays(self.call.arrays)

    @property
    def values(self) -> dict[str, Any]:
        call = self.call
        return {**call.arrays, **({"cotangent": call.cotangent} if call.gradient else {})}


@dataclass(frozen=True)
class Case:
    operator: str
    dtype: str
    gradient: bool
    operands: Mapping[str, Operand]
    params: Mapping[str, Any]
    recipes: tuple[str, ...]
    seed: int
    threads: int = 1
    version: int = VERSION

    def to_json(self) -> str:
        fields = asdict(self)
        fields["operands"] = {
            name: {"ragged": isinstance(each.shapes, list), **each._asdict()}
            for name, each in self.operands.items()
        }
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str) -> Case:
        fields = json.loads(text)
        fields["operands"] = {
            name: Operand(
                list(map(tuple, each["shapes"])) if each["ragged"] else tuple(each["shapes"]),
                each["role"],
                Layout(*tuples(each["layout"])),
                each["dtype"],
            )
            for name, each in fields["operands"].items()
        }
        fields["params"] = {name: tuples(value) for name, value in fields["params"].items()}
        return cls(**fields | {"recipes": tuple(fields["recipes"])})

    def samples(self) -> Iterator[Sample]:
        """One for each recipe. They share a signature, so a library that compiles does so once."""
        operator, signature = operator_named(self.operator), Signature(self.operands, self.params)
        for turn, recipe in enumerate(self.recipes):
            source = Source((self.seed, turn), DTYPES[self.dtype], RECIPES[recipe], self.params)
            yield replace(filled(operator, signature, source, self.gradient), threads=self.threads)


def filled(operator: Operator, signature: Signature, source: Source, gradient: bool) -> Sample:
    arrays = source.arrays
    for name, (shapes, role, layout, other) in signature.operands.items():
        own = source.in_dtype(DTYPES[other]) if other else source
        parts = [
            layout.apply(ROLES[role](own, shape))
            for shape in (shapes if isinstance(shapes, list) else [shapes])
        ]
        arrays[name] = parts if isinstance(shapes, list) else parts[0]
    call = Call(operator, arrays, signature.params)
    layouts = {name: operand.layout for name, operand in signature.operands.items()}
    return Sample(
        with_cotangent(call, source.cotangent) if gradient else call, layouts, 1, source.recipe.ordinariness
    )


def with_cotangent(call: Call, fill: Any) -> Call:
    """`fill(shape, dtype)` makes the cotangent of each result. Raises Refused as tracing does."""
    graph = graph_of(replace(call, cotangent=None))
    parts = (fill(output.shape, dtype) for output, dtype in zip(graph.outputs, graph.dtypes, strict=True))
    return replace(call, cotangent=mapped(lambda _: next(parts), graph.structure))


def tuples(value: Any) -> Any:
    """JSON has only lists."""
    return tuple(map(tuples, value)) if isinstance(value, list) else value
