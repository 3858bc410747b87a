"""Join kernels into one, so that values pass between them without touching memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from conformance.references.kernels import Kernel, Planes


@dataclass(frozen=True, eq=False)
class Held:
    """Planes that a back end has at hand. Those that are not named are zero."""

    place: int
    planes: tuple[str, ...]
    uniform: bool = False  # one value serves all the lanes


@dataclass(frozen=True, eq=False)
class Deferred:
    kernel: Kernel
    operands: tuple[Held | Deferred, ...]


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
