"""The formulas that back ends compile, each as planes in and planes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from conformance.references import budgets, rounding
from conformance.references.arithmetic import Settings
from conformance.references.budgets import Cell, Context
from conformance.references.formats import DType
from conformance.references.primitives import CLOSE_PRODUCTS, Primitive
from conformance.references.scalar import Scalar, Term, assignments, spelling
from conformance.references.tiers import Tier

PLANES = ("head", "radius", "error", "tail", "risk", "mass", "count")
SETTINGS = Settings(*(Term("setting", position) for position in range(len(Settings._fields))))

Planes = dict[str, Scalar]


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    reads: tuple[tuple[str, ...], ...]  # per operand, the planes that it has
    formula: Callable[..., Planes]
    accumulates: bool = False  # the first operand is a running total, which the result replaces

    def traced(self) -> tuple[list[tuple[str, str, list[str]]], dict[str, str]]:
        """Its steps, and the names of its results. It reads names such as setting2 and head0."""
        names = {id(term): f"setting{position}" for position, term in enumerate(SETTINGS)}
        operands = [{plane: Term("read") for plane in planes} for planes in self.reads]
        names |= {id(term): f"{p}{n}" for n, planes in enumerate(operands) for p, term in planes.items()}
        results = self.formula(*operands)
        if self.accumulates:
            results = {plane: results[plane] for plane in self.reads[0]}
        steps = list(assignments(results.values(), names))
        return steps, {plane: spelling(term, names) for plane, term in results.items()}


class Folding(NamedTuple):
    add_term: Kernel
    merge: Kernel
    close: Kernel


class Kernels:
    """The kernels of one tier, with or without the limits of the working format's range."""

    def __init__(self, tier: Tier, limited: bool, fuses: bool) -> None:
        self.tier, self.fuses = tier, fuses
        self.context = Context(tier, SETTINGS, limited)
        self.planes = (*tier.parts, "radius", "error", *(["risk"] if limited else []))
        self.total_planes = (*self.planes, "mass", "count")
        self._made: dict[tuple[Primitive | str, bool], Kernel] = {}
        self._foldings: dict[Primitive, Folding] = {}

    def folding(self, fold: Primitive) -> Folding:
        if fold not in self._foldings:
            cell, total, merge = self.planes, self.total_planes, partial(budgets.merge, self.context, fold)

            def add_term(total: Cell, term: Cell) -> Cell:
                return merge(total, budgets.as_term(self.context, fold, term))

            self._foldings[fold] = Folding(
                self._kernel("add_term", (total, cell), total, add_term, accumulates=True),
                self._kernel("merge", (total, total), total, merge, accumulates=True),
                self._kernel("close", (total,), cell, partial(budgets.close, self.context, fold)),
            )
        return self._foldings[fold]

    def step(self, primitive: Primitive, free_if_exact: bool) -> Kernel:
        if (primitive, free_if_exact) not in self._made:
            first = self.total_planes if primitive is CLOSE_PRODUCTS else self.planes
            self._made[primitive, free_if_exact] = self._kernel(
                primitive.name,
                (first, *[self.planes] * (primitive.arity - 1)),
                self.planes,
                lambda *cells: budgets.step(self.context, primitive, cells, free_if_exact=free_if_exact),
            )
        return self._made[primitive, free_if_exact]

    def cell(self, planes: Planes) -> Cell:
        rest = {name: value for name, value in planes.items() if name not in ("head", "tail")}
        return Cell(self.tier.number(planes["head"], planes.get("tail", 0.0)), **rest)

    def _kernel(
        self,
        name: str,
        reads: tuple[tuple[str, ...], ...],
        writes: tuple[str, ...],
        compute: Callable[..., Cell],
        accumulates: bool = False,
    ) -> Kernel:
        def formula(*operands: Planes) -> Planes:
            result = compute(*map(self.cell, operands))
            planes = {
                "head": self.tier.head(result.value),
                "tail": self.tier.tail(result.value),
            } | result._asdict()
            return {plane: planes[plane] for plane in writes}

        return Kernel(name, reads, formula, accumulates)

    def answer(self, kind: str, integer: bool) -> Kernel:
        """Its head and tail are the values of an `Answer`, and its error plane holds the flags."""

        def formula(planes: Planes, got: Planes | None = None) -> Planes:
            given = self.cell(got).value if got else None
            value, flags = rounding.answer(self.context, kind, self.cell(planes), given, integer=integer)
            if integer and kind == "round":
                return {"head": self.tier.head(value), "tail": self.tier.tail(value), "error": flags}
            return {"head": value, "error": flags}

        if (kind, integer) not in self._made:
            reads = (self.planes, self.tier.parts) if kind == "compare" else (self.planes,)
            self._made[kind, integer] = Kernel(kind, reads, formula)
        return self._made[kind, integer]


def planes_read(dtype: DType, planes: tuple[str, ...], tier: Tier) -> tuple[str, ...]:
    """What float64 cannot hold of a 64-bit integer goes in the tail, or else in the radius."""
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return *planes, "tail" if "tail" in tier.parts else "radius"
    return planes


@cache
def kernels(tier: Tier, limited: bool, fuses: bool) -> Kernels:
    return Kernels(tier, limited, fuses)
