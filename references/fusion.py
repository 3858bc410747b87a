"""Join kernels into one, so that values pass between them without touching memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from conformance.references.kernels import PLANES, Folding, Kernel, Kernels, Planes
from conformance.references.scalar import Term
from conformance.references.stages import Accumulate, Compute, Stage

Names = tuple[str, ...]  # of planes


@dataclass(eq=False, slots=True)
class Held:
    """Planes that a back end has at hand. Those that are not named are zero."""

    place: int
    planes: tuple[str, ...]
    uniform: bool = False  # one value serves all the lanes
    direct: str = ""  # the place holds only the address of elements of this type


@dataclass(frozen=True, eq=False)
class Deferred:
    kernel: Kernel
    operands: tuple[Held | Deferred, ...]

    @property
    def length(self) -> int:
        """In scalar operations."""
        return _length(fuse(self)[0])

    @cached_property
    def planes(self) -> Names:
        return _live(self.kernel, *(each.planes for each in self.operands))


@cache
def _length(kernel: Kernel) -> int:
    return len(kernel.traced()[0])


@cache
def _live(kernel: Kernel, *reads: Names) -> Names:
    """The planes of the result that are not always zero. The others need no room, and leave no code."""
    results = kernel.formula(*({plane: Term("read") for plane in planes} for planes in reads))
    return tuple(p for p in PLANES if p == "head" or type(results.get(p)) is Term or results.get(p))


def total_planes(folding: Folding, term: Names) -> Names:
    """Those that any number of such terms can make other than zero."""
    planes: Names = ("head",)
    while True:
        found = {*planes, *_live(folding.add_term, planes, term), *_live(folding.merge, planes, planes)}
        if len(found) == len(planes):
            return planes
        planes = tuple(plane for plane in PLANES if plane in found)


def result_planes(stage: Stage, kernels: Kernels, sources: Iterable[Names]) -> Names:
    """Those that must be stored of a stage's result."""

    def folded(folding: Folding, term: Names) -> Names:
        return _live(folding.close, total_planes(folding, term))

    loads = iter(sources)
    found: list[Names] = []
    for step in stage.steps:
        match step:
            case Compute(primitive, free_if_exact, operands):
                found.append(_live(kernels.step(primitive, free_if_exact), *(found[n] for n in operands)))
            case Accumulate(operand, fold):
                found.append(folded(kernels.folding(fold), found[operand]))
            case _:
                found.append(next(loads))
    return folded(kernels.folding(stage.fold), found[-1]) if stage.fold else found[-1]


# Each kernel with its operands: a negative number is ~(a position among the held values).
_Program = tuple[tuple[Kernel, tuple[int, ...]], ...]


def _flattened(result: Deferred) -> tuple[_Program, list[Held]]:
    program: list[tuple[Kernel, tuple[int, ...]]] = []
    held: list[Held] = []
    numbers: dict[Held | Deferred, int] = {}

    def number(value: Held | Deferred) -> int:
        if value not in numbers:
            if isinstance(value, Held):
                held.append(value)
                numbers[value] = ~(len(held) - 1)
            else:
                program.append((value.kernel, tuple(map(number, value.operands))))
                numbers[value] = len(program) - 1
        return numbers[value]

    number(result)
    return tuple(program), held


def fuse(result: Deferred) -> tuple[Kernel, list[Held]]:
    """One kernel for the whole expression, and its operands. A running total, if any, comes first."""
    program, held = _flattened(result)
    return _fused(program, tuple(each.planes for each in held)), held


@cache
def _fused(program: _Program, reads: tuple[tuple[str, ...], ...]) -> Kernel:
    def formula(*operands: Planes) -> Planes:
        values: list[Planes] = []
        for kernel, numbers in program:
            values.append(kernel.formula(*(values[n] if n >= 0 else operands[~n] for n in numbers)))
        return values[-1]

    last = program[-1][0]
    return Kernel(f"fused_{last.name}", reads, formula, last.accumulates)
