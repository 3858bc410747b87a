"""Scalar operations that a formula may use, so that one formula serves every back end.

On `Term`s they record an expression, which a back end prints as LLVM IR or CUDA. On plain
numbers (floats and FLINT's `arf`, whose exponent is unbounded) they compute at once.

A formula must not compare with <= or >= where NaN can occur: `arf` holds NaN equal to itself.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, TypeAlias

from flint import arb, arf

INF = math.inf

# A Term, a float or an arf; and a Term or a bool. Which one is known only when the formula runs.
Scalar: TypeAlias = Any
Condition: TypeAlias = Any


_COMPARISONS = {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}


def _is_choice_of_numbers(term: Term) -> bool:
    return term.operation == "where" and type(term.operands[1]) is type(term.operands[2]) is float


def _recorder(operation: str, *, reflected: bool = False) -> Callable[[Term, Scalar], Any]:
    def record(self: Term, other: Scalar) -> Scalar:
        # Planes that are known to be zero, and conditions that are known, leave no code behind.
        if type(other) is bool and operation in "&|":
            return other if other == (operation == "|") else self
        if type(other) is not Term and other == 0:
            if operation == "*" or (operation == "/" and reflected):
                return 0.0
            if operation == "+" or (operation == "-" and not reflected):
                return self
        if type(other) is float or type(other) is int:
            if other == 1 and (operation == "*" or (operation == "/" and not reflected)):
                return self
            if operation in _COMPARISONS and _is_choice_of_numbers(self):
                condition, a, b = self.operands
                chosen, otherwise = (_COMPARISONS[operation](each, other) for each in (a, b))
                return chosen if chosen == otherwise else condition if chosen else negation(condition)
        return Term(operation, other, self) if reflected else Term(operation, self, other)

    return record


class Term:
    """One float64 or boolean operation on earlier terms and literals."""

    __slots__ = ("operands", "operation")

    def __init__(self, operation: str, *operands: Any) -> None:
        self.operation = operation
        self.operands = operands

    __add__, __radd__ = _recorder("+"), _recorder("+", reflected=True)
    __sub__, __rsub__ = _recorder("-"), _recorder("-", reflected=True)
    __mul__, __rmul__ = _recorder("*"), _recorder("*", reflected=True)
    __truediv__, __rtruediv__ = _recorder("/"), _recorder("/", reflected=True)
    __and__ = __rand__ = _recorder("&")
    __or__ = __ror__ = _recorder("|")
    __lt__, __gt__ = _recorder("<"), _recorder(">")
    __eq__, __ne__ = _recorder("=="), _recorder("!=")

    def __neg__(self) -> Term:
        return Term("negative", self)

    def __abs__(self) -> Term:
        return self if self.operation == "fabs" else Term("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a value. Use where().")


def assignments(results: Iterable[Scalar], names: dict[int, str]) -> Iterator[tuple[str, str, list[str]]]:
    """(name, operation, operands) for each term that the results need, operands first.

    `names` holds the names of the given terms by `id`, and gains those of the rest.
    """
    seen: dict[tuple[str, ...], str] = {}
    pending = [*results][::-1]  # no recursion: a formula may be thousands of steps deep
    while pending:
        term = pending.pop()
        if type(term) is not Term or id(term) in names:
            continue
        if missing := [each for each in term.operands if type(each) is Term and id(each) not in names]:
            pending += [term, *missing[::-1]]
            continue
        operands = [spelling(operand, names) for operand in term.operands]
        key = (term.operation, *operands)
        if key not in seen:
            seen[key] = f"t{len(names)}"
            yield seen[key], term.operation, operands
        names[id(term)] = seen[key]


def spelling(value: Scalar, names: dict[int, str]) -> str:
    if isinstance(value, Term):
        return names[id(value)]
    return repr(value if isinstance(value, bool) else float(value))


def _recordable(compute: Callable[..., Scalar]) -> Callable[..., Scalar]:
    @wraps(compute)
    def operation(*operands: Scalar) -> Scalar:
        if Term in map(type, operands):
            return Term(compute.__name__, *operands)
        result = compute(*operands)
        return result if arf in map(type, operands) else float(result)

    return operation


def where(condition: Condition, chosen: Scalar, otherwise: Scalar) -> Scalar:
    if chosen is otherwise:
        return chosen
    if type(condition) is Term and not (type(chosen) is type(otherwise) is float and chosen == otherwise):
        return Term("where", condition, chosen, otherwise)
    return chosen if type(condition) is Term or condition else otherwise


def smaller(a: Scalar, b: Scalar) -> Scalar:
    """b where either is NaN."""
    return where(a < b, a, b)


def larger(a: Scalar, b: Scalar) -> Scalar:
    """b where either is NaN."""
    return where(a > b, a, b)


def is_finite(x: Scalar) -> Condition:
    return abs(x) < INF


def is_nan(x: Scalar) -> Condition:
    return x.is_nan() if type(x) is arf else x != x


def negation(condition: Condition) -> Condition:
    return Term("negation", condition) if type(condition) is Term else not condition


def fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """a * b + c, rounded once. Only the compiled tiers have a use for it."""
    return Term("fma", a, b, c)


def copysign(magnitude: Scalar, sign: Scalar) -> Scalar:
    return Term("copysign", magnitude, sign)


def to_arf(x: arb) -> arf:
    """The midpoint of x, exactly."""
    return arf(tuple(int(part) for part in x.mid().man_exp()))


def _is_ordinary(x: arf) -> bool:
    return bool(x.is_finite() and not x.is_zero())


@_recordable
def sqrt(x: Scalar) -> Scalar:
    x = arf(x)
    if x < 0:
        return arf(math.nan)
    return to_arf(arb(x).sqrt()) if _is_ordinary(x) else x


@_recordable
def floor(x: Scalar) -> Scalar:
    x = arf(x)
    if not _is_ordinary(x):
        return x
    mantissa, scale = (int(part) for part in x.man_exp())
    return x if scale >= 0 else arf((mantissa >> -scale, 0))


@_recordable
def rint(x: Scalar) -> Scalar:
    """The nearest integer, ties to even."""
    return arf((round(float(x)), 0)) if abs(x) < 2.0**52 else x


@_recordable
def binade(x: Scalar) -> Scalar:
    """The largest power of two that |x| reaches. In float64 it is zero for a subnormal."""
    x = arf(x)
    if not _is_ordinary(x):
        return abs(x)
    mantissa, scale = x.man_exp()
    return arf((1, int(scale) + mantissa.bit_length() - 1))


@_recordable
def exponent(x: Scalar) -> Scalar:
    """The base-2 logarithm of `binade(x)`, for x of at least 1."""
    return arf(int(binade(arf(x)).man_exp()[1]))


@_recordable
def powtwo(n: Scalar) -> Scalar:
    """2**n, for a whole n from -1022 to 1023. Compiled, it is an arbitrary number for any other n."""
    return arf((1, int(float(n))))
