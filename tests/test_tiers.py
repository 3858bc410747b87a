"""Every tier's result lies within its own error bound of the exact fraction."""

import math
from fractions import Fraction

import numpy as np
import pytest

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Input, rsqrt, sqrt, square
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.formats import FLOAT32
from conformance.references.plain import PlainArrays
from conformance.references.tiers import (
    COMPENSATED_TIER,
    DOUBLE_DOUBLE_TIER,
    FINITE_TIER,
    FLOAT64_TIER,
    HASTY_TIER,
)

COUNT = 1500

# Operands are themselves inexact, so that tails and radii take part.
FORMULAS = {
    "add": lambda a, b, c: a / c + b,
    "multiply": lambda a, b, c: (a / c) * (b + c),
    "divide": lambda a, b, c: (a + b) / (a * c),
    "cancel": lambda a, b, c: (a + b) * c - a * c,
}


def operands(reach):
    rng = np.random.default_rng(reach)
    digits = np.where(
        rng.random((3, COUNT)) < 0.3, rng.integers(1, 9, (3, COUNT)), rng.normal(size=(3, COUNT))
    )
    return np.ldexp(digits, rng.integers(-reach, reach + 1, (3, COUNT)))


def enclosures(tier, formula, arrays):
    inputs = [Input((COUNT,), (), np.dtype(float)) for _ in arrays]
    plain = PlainArrays(dict(zip(inputs, arrays, strict=True)))
    planes = CompiledEvaluation(tier, Arithmetic(FLOAT32, FLOAT32), plain, fuses=False).planes(
        formula(*inputs)
    )
    for position in np.flatnonzero(planes["radius"] < math.inf):
        centre = sum(Fraction(planes[part][position]) for part in tier.parts)
        radius = Fraction(planes["radius"][position]) * Fraction(1025, 1024)
        yield [Fraction(each) for each in arrays[:, position]], centre - radius, centre + radius


@pytest.mark.parametrize("reach", [2, 60, 560, 1020])
@pytest.mark.parametrize(
    "tier", [HASTY_TIER, FINITE_TIER, FLOAT64_TIER, DOUBLE_DOUBLE_TIER], ids=lambda tier: tier.name
)
class TestEnclosures:
    @pytest.mark.parametrize("name", FORMULAS)
    def test_rational_steps(self, tier, reach, name):
        found = list(enclosures(tier, FORMULAS[name], operands(reach)))
        assert len(found) > COUNT // 5
        for values, low, high in found:
            assert low <= FORMULAS[name](*values) <= high

    @pytest.mark.parametrize(("root", "power"), [(sqrt, 1), (rsqrt, -1)])
    def test_roots(self, tier, reach, root, power):
        found = list(enclosures(tier, lambda a, b, c: root(square(a) + abs(b / c)), operands(reach)))
        assert len(found) > COUNT // 5
        for (a, b, c), low, high in found:
            assert max(low, 0) ** 2 <= (a * a + abs(b / c)) ** power <= high**2


@pytest.mark.parametrize(("tier", "bits"), [(FLOAT64_TIER, 48), (DOUBLE_DOUBLE_TIER, 98)])
def test_radii_are_as_fine_as_the_tier(tier, bits):
    for _, low, high in enclosures(tier, lambda a, b, c: sqrt(abs(a * b / c)), operands(60)):
        assert high - low < high * Fraction(1, 2**bits)


@pytest.mark.parametrize("reach", [2, 60, 500])
@pytest.mark.parametrize("fuses", [False, True])
def test_compensated_sums_enclose_the_true_ones(reach, fuses):
    a, b, _ = arrays = operands(reach)
    x, y, _ = inputs = [Input((COUNT,), (), np.dtype(float)) for _ in arrays]
    plain = PlainArrays(dict(zip(inputs, arrays, strict=True)))
    evaluation = CompiledEvaluation(COMPENSATED_TIER, Arithmetic(FLOAT32, FLOAT32), plain, fuses=fuses)
    products = np.array([Fraction(each) * Fraction(other) for each, other in zip(a, b, strict=True)])
    for terms, true in ((x, np.array([*map(Fraction, a)])), (x * y, products)):
        for node, totals in ((terms.cumsum(0), true.cumsum()), (terms.sum(keepdims=True), [true.sum()])):
            planes = evaluation.planes(node)
            assert np.array_equal(planes["head"] + planes["tail"], planes["head"])
            assert np.all(planes["radius"] < 2.0**-85 * float(abs(true).sum()))
            for total, head, tail, radius in zip(
                totals, *map(planes.get, ("head", "tail", "radius")), strict=True
            ):
                assert abs(Fraction(head) + Fraction(tail) - total) <= Fraction(radius) * Fraction(1025, 1024)
