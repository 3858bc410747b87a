"""Rewrite large sums so that BLAS does their work. The value and the budget stay the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeGuard

from conformance.references.ball import (
    Apply,
    Ball,
    Constant,
    Sum,
    View,
    apply,
    constant,
    settled,
    square,
    walk,
    where,
)
from conformance.references.formats import FLOAT32, FORMATS
from conformance.references.primitives import (
    ADD,
    CLOSE_PRODUCTS,
    CLOSE_SQUARES,
    MULTIPLY,
    SELECT,
    SQUARE,
    SUBTRACT,
    Primitive,
)
from conformance.references.regions import exact_dtype, is_rounded_on_load
from conformance.references.tiers import TINY, Tier

Rewrite = Callable[[Sum], Ball | None]

LEAST_TERMS = 20_000  # where a fused pass and the calls of NumPy take as long
_LEAST_SQUARES = 2**19
_REUSE = 4  # BLAS gains only if it can use each element several times


@dataclass(eq=False, repr=False)
class Products(Ball):
    """The sums of the products of two operands, with their mass, and nothing charged yet."""

    along: tuple[int, ...]


def _is_step(node: Ball, primitive: Primitive) -> TypeGuard[Apply]:
    return isinstance(node, Apply) and node.primitive is primitive


def _pairs_matrices(terms: Ball, total: Sum, least: int) -> bool:
    return (
        total.primitive is ADD
        and terms.size >= least
        and all(each.size * _REUSE <= terms.size for each in terms.operands)
        and all(each.shape[axis] > 1 for each in terms.operands for axis in total.along)
        and not any(is_rounded_on_load(each, False) for each in terms.operands)
    )


def _is_narrow(factor: Ball) -> bool:
    dtype = exact_dtype(factor)
    return dtype is not None and dtype in FORMATS and FORMATS[dtype].precision <= FLOAT32.precision


def _mask_inside(terms: Ball) -> Ball:
    """where(m, a b, 0) as where(m, a, 0) b. They differ if b is not finite, which BLAS leaves open."""
    if _is_step(terms, SELECT):
        mask, product, rest = terms.operands
        zero = rest.operands[0] if isinstance(rest, View) else rest
        if _is_step(product, MULTIPLY) and isinstance(zero, Constant) and not zero.data.any():
            a, b = product.operands
            if exact_dtype(mask) is not None and (masked := where(mask, a, 0)).shape == a.shape:
                return masked * b
    return terms


def _products(total: Sum) -> Ball | None:
    terms = _mask_inside(total.operands[0])
    if not (_is_step(terms, MULTIPLY) and _pairs_matrices(terms, total, LEAST_TERMS)):
        return None
    count = float(terms.count(total.along))
    underflow = 0.0 if all(map(_is_narrow, terms.operands)) else count * TINY
    products = Products(total.shape, terms.operands, total.along)
    return apply(CLOSE_PRODUCTS, products, constant(count), constant(underflow))


def has_products(root: Ball) -> bool:
    if has_products not in root.memo:
        root.memo[has_products] = any(isinstance(n, Sum) and _products(n) is not None for n in walk(root))
    return bool(root.memo[has_products])


def _squared_distances(total: Sum) -> Ball | None:
    """As |x|² + |y|² - 2 x·y, whose cancellation shows in the radius."""
    (terms,) = total.operands
    if not (_is_step(terms, SQUARE) and _is_step(differences := terms.operands[0], SUBTRACT)):
        return None
    x, y = differences.operands
    count = terms.count(total.along)
    if not (_pairs_matrices(differences, total, _LEAST_SQUARES) and count > _REUSE):
        return None
    if exact_dtype(x) is None or exact_dtype(y) is None:  # their errors would be lost
        return None
    own_x, own_y, mixed = (each.sum(total.along, keepdims=True) for each in (square(x), square(y), x * y))
    return apply(CLOSE_SQUARES, settled(own_x + own_y - mixed * 2), constant(float(count)))


def rewrites(tier: Tier) -> tuple[Rewrite, ...]:
    """Close points are left in doubt, so the next tier must take their differences."""
    if "tail" in tier.parts:
        return ()
    return (_products,) if tier.careful else (_products, _squared_distances)
