"""The last tier: Arb, one element at a time, with any precision and an unbounded exponent.

It runs the same formulas as the compiled tiers. Bounds are `arf`s, which do not overflow either.
"""

from __future__ import annotations

import math
import operator
import threading
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arf, ctx

from conformance.references import budgets, primitives, rounding
from conformance.references.arithmetic import Arithmetic, Settings
from conformance.references.ball import Apply, Ball, Reshape, Scan, Sum, Take, View, walk
from conformance.references.budgets import Cell, Context
from conformance.references.formats import Array
from conformance.references.plain import PlainArrays, rearranged
from conformance.references.questions import Answer, Question
from conformance.references.regions import exact_dtype, is_rounded_on_load
from conformance.references.scalar import Condition, Scalar, floor, to_arf
from conformance.references.stages import exact_steps, is_free_if_exact
from conformance.references.tiers import Number, Rounded, Tier

PRECISIONS = (384, 2560, 20480)
_BOUND_PRECISION = 64
FLINT_LOCK = threading.RLock()  # FLINT's working precision is global


class Wide(NamedTuple):
    exact: arb | float  # a float for what Arb cannot hold: signed zeros, infinities and NaN
    head: arf


def wide(x: arb | float) -> Wide:
    if isinstance(x, float):
        return Wide(arb(x) if x and math.isfinite(x) else x, arf(x))
    if x.is_zero():
        return wide(0.0)
    mantissa, exponent = map(int, x.man_exp())
    # Keep 64 bits. The mantissa is odd, so whatever is dropped is non-zero: the low bit says so.
    dropped = max(mantissa.bit_length() - 64, 0)
    nearest = int(float((abs(mantissa) >> dropped) | 1))
    return Wide(x, arf((nearest if mantissa > 0 else -nearest, exponent + dropped)))


def _stand_in(x: Wide) -> np.float64:
    """Beside a zero, an infinity or NaN, only the sign of an ordinary number matters."""
    return np.float64(x.exact if isinstance(x.exact, float) else 1.0 if x.head > 0 else -1.0)


class ArbTier(Tier):
    name = "arb"
    parts = ("head", "tail")
    tiny = 0.0

    def __init__(self, precision: int) -> None:
        self.precision = precision

    def _compute(self, operation: Callable[..., Any], *operands: Wide) -> Rounded:
        if any(isinstance(x.exact, float) for x in operands):
            return wide(float(operation(*map(_stand_in, operands)))), 0.0
        outer, ctx.prec = ctx.prec, self.precision
        ball = operation(*(x.exact for x in operands))
        ctx.prec = outer
        return wide(ball.mid()), 0.0 if ball.is_exact() else to_arf(ball.rad())

    def number(self, head: Scalar, tail: Scalar = 0.0) -> Number:
        is_ordinary = isinstance(head, int) or (isinstance(head, arf) and head.is_finite())
        return wide(arb(head) if is_ordinary else float(head))

    def head(self, x: Number) -> Scalar:
        return x.head

    def tail(self, x: Number) -> Scalar:
        if isinstance(x.exact, float):
            return 0.0
        with ctx.workprec(self.precision):
            return to_arf(x.exact - arb(x.head))

    def add(self, a: Number, b: Number) -> Rounded:
        for zero, other in ((a, b), (b, a)):
            if zero.head == 0 and other.head != 0:
                return other, 0.0
        return self._compute(operator.add, a, b)

    def multiply(self, a: Number, b: Number) -> Rounded:
        return self._compute(operator.mul, a, b)

    def divide(self, a: Number, b: Number) -> Rounded:
        return self._compute(operator.truediv, a, b)

    def sqrt(self, x: Number) -> Rounded:
        if x.head < 0:
            return wide(math.nan), 0.0
        return (x, 0.0) if isinstance(x.exact, float) else self._compute(arb.sqrt, x)

    def floor(self, x: Number) -> Number:
        return x if isinstance(x.exact, float) else wide(arb(floor(to_arf(x.exact))))

    def negate(self, x: Number) -> Number:
        return Wide(-x.exact if isinstance(x.exact, float) else x.exact.neg(exact=True), -x.head)

    def is_negative(self, x: Number) -> Condition:
        return math.copysign(1, _stand_in(x)) < 0

    def select(self, condition: Condition, a: Number, b: Number) -> Number:
        return a if condition else b

    def settled(self, cell: Cell) -> Cell:
        """No precision proves that 3 * (1/3) is 1, and a tie or a zero hangs on such identities.

        So the last precision takes a value for a number of half as many bits, or for zero, if it
        cannot tell them apart. Chance would do that once in 2**10000 times.
        """
        if self.precision < PRECISIONS[-1] or not 0 < cell.radius < math.inf:
            return cell
        size, half = abs(cell.value.head), self.precision // 2
        if not size > cell.radius:
            return cell._replace(value=wide(0.0), radius=0.0) if cell.radius < arf((1, -half)) else cell
        mantissa, exponent = map(int, cell.value.exact.man_exp())
        dropped = max(mantissa.bit_length() - half, 0)
        short = (mantissa + (1 << dropped >> 1)) >> dropped
        is_near = arf((abs(mantissa - (short << dropped)), exponent)) < cell.radius * primitives.MARGIN
        if is_near and cell.radius < size * arf((1, -half * 3 // 2)):
            return cell._replace(value=wide(arb(arf((short, exponent + dropped)))), radius=0.0)
        return cell


class _Cells(NamedTuple):
    """An array of cells: the distinct ones, and which of them each element is."""

    distinct: list[Cell]
    which: Array


def _each_distinct(compute: Callable[..., Any], *keys: Array) -> tuple[list[Any], Array]:
    keys = np.broadcast_arrays(*keys)
    positions: dict[tuple[int, ...], int] = {}
    which = [
        positions.setdefault(key, len(positions))
        for key in zip(*(k.ravel().tolist() for k in keys), strict=True)
    ]
    return [compute(*key) for key in positions], np.array(which, np.intp).reshape(keys[0].shape)


class ExactEvaluation:
    def __init__(self, precision: int, arithmetic: Arithmetic, plain: PlainArrays) -> None:
        self.tier, self.arithmetic, self.plain = ArbTier(precision), arithmetic, plain
        self.context = self._context(np.dtype(np.float64))
        self.cells: dict[Ball, _Cells] = {}

    def _context(self, dtype: np.dtype[Any]) -> Context:
        return Context(
            self.tier, Settings(*map(arf, self.arithmetic.settings(dtype))), self.arithmetic.limited
        )

    def answer(self, root: Ball, question: Question, got: Array | None) -> Answer:
        context = self._context(question.dtype)
        with FLINT_LOCK, np.errstate(all="ignore"), ctx.workprec(_BOUND_PRECISION):
            self._evaluate(root)
            cells, given = self.cells[root], self._read(np.zeros(()) if got is None else got)
            ctx.prec = self.tier.precision + _BOUND_PRECISION  # so that a tail counts to its last bit
            answers, which = _each_distinct(
                lambda c, g: self._answer(context, question, cells.distinct[c], given.distinct[g].value),
                cells.which,
                given.which,
            )
            values = np.array([value for value, _ in answers], question.value_dtype(self.plain.device))
        return Answer(
            np.asarray(values[which]), np.asarray(np.array([f for _, f in answers], np.uint8)[which])
        )

    def _answer(self, context: Context, question: Question, cell: Cell, got: Wide) -> tuple[float, int]:
        value, flags = rounding.answer(context, question.kind, cell, got, integer=question.integer)
        if question.kind != "round":
            return float(value), int(flags)
        if question.integer:
            return (0 if isinstance(value.exact, float) else int(value.exact.unique_fmpz())), int(flags)
        is_unsigned = question.arithmetic.unsigned_zero and float(value) == 0
        sign = -1 if self.tier.is_negative(cell.value) and not is_unsigned else 1
        return math.nan if math.isnan(value) else math.copysign(float(value), sign), int(flags)

    def _read(self, array: Array) -> _Cells:
        array = np.asarray(array)
        is_integer = array.dtype.kind in "iu"
        keys = array if is_integer else np.asarray(array, np.float64).view(np.int64)

        def read(key: int) -> Cell:
            return Cell(
                self.tier.number(key if is_integer else np.int64(key).view(np.float64)), arf(0), arf(0)
            )

        return _Cells(*_each_distinct(read, keys))

    def _evaluate(self, root: Ball) -> None:
        before_jumps = exact_steps(root)
        for node in walk(root, into=lambda node: node not in self.cells and exact_dtype(node) is None):
            if node not in self.cells:
                self.cells[node] = self._compute(node, before_jumps)

    def _step(self, primitive: primitives.Primitive, free_if_exact: bool, *operands: _Cells) -> _Cells:
        def compute(*which: int) -> Cell:
            cells = [operand.distinct[each] for operand, each in zip(operands, which, strict=True)]
            return self._kept(budgets.step(self.context, primitive, cells, free_if_exact=free_if_exact))

        return _Cells(*_each_distinct(compute, *(operand.which for operand in operands)))

    def _kept(self, cell: Cell) -> Cell:
        # A formula may hand back a literal, and arithmetic on Python's floats underflows or raises.
        return self.tier.settled(Cell(cell.value, arf(cell.radius), arf(cell.error), cell.risk))

    def _compute(self, node: Ball, before_jumps: set[Ball]) -> _Cells:
        if exact_dtype(node) is not None:
            cells = self._read(self.plain[node])
            rounds = is_rounded_on_load(node, self.arithmetic.limited)
            return self._step(primitives.STORED, True, cells) if rounds else cells
        first, *others = operands = [self.cells[operand] for operand in node.operands]
        match node:
            case Apply(primitive=primitive):
                return self._step(primitive, is_free_if_exact(node, before_jumps), *operands)
            case View() | Reshape():
                return _Cells(first.distinct, rearranged(node, first.which))
            case Take(along=along):
                index: list[Array] = list(np.indices(first.which.shape, sparse=True))
                for axis, picks in zip(along, others, strict=True):
                    index[axis] = np.array([float(cell.value.head) for cell in picks.distinct], np.intp)[
                        picks.which
                    ]
                return _Cells(first.distinct, first.which[tuple(index)])
            case Sum() | Scan():
                return self._sum(node, first)
        raise TypeError(f"{type(node).__name__} can only be an output.")

    def _sum(self, node: Sum | Scan, operand: _Cells) -> _Cells:
        terms = [budgets.as_term(self.context, node.primitive, cell) for cell in operand.distinct]
        nothing = Cell(wide(0.0), arf(0), arf(0), mass=arf(0))

        def merge(a: Cell, b: Cell) -> Cell:
            both = budgets.merge(self.context, node.primitive, a, b)
            return both._replace(radius=arf(both.radius), error=arf(both.error))

        def add(total: Cell, term: int) -> Cell:
            return merge(total, terms[term])

        def add_copies(total: Cell, copies: tuple[int, int]) -> Cell:
            """By doubling, since long sums that come this far are mostly of a few values."""
            term, count = terms[copies[0]], copies[1]
            while count:
                total = merge(total, term) if count % 2 else total
                count //= 2
                term = merge(term, term) if count else term
            return total

        ends = range(node.ndim - len(node.along), node.ndim)
        moved = np.moveaxis(operand.which, node.along, ends)
        rows = moved.reshape(math.prod(moved.shape[: ends.start]), math.prod(moved.shape[ends.start :]))
        if isinstance(node, Sum):
            totals = [reduce(add_copies, Counter(row).items(), nothing) for row in rows.tolist()]
            which = np.arange(len(totals)).reshape(node.shape)
        else:
            way = -1 if node.reverse else 1
            totals = [
                t
                for row in rows.tolist()
                for t in list(accumulate(row[::way], add, initial=nothing))[1:][::way]
            ]
            which = np.moveaxis(np.arange(len(totals)).reshape(moved.shape), ends, node.along)
        return _Cells(
            [self._kept(budgets.close(self.context, node.primitive, total)) for total in totals], which
        )
