"""The elementary functions against mpmath: enclosures in every tier, special values, spreads and slopes."""

import math
import zlib
from functools import cache, partial
from itertools import product

import mpmath as mp
import numpy as np
import pytest
from flint import ctx
from scipy import special

from conformance.references import functions
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Input, constant, loosen, settled
from conformance.references.cpu.host import HOST
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.exact import PRECISIONS, ExactEvaluation
from conformance.references.formats import FLOAT32, FLOAT64
from conformance.references.gpu.card import Card
from conformance.references.gpu.emulation import Emulator
from conformance.references.gradients import backward
from conformance.references.plain import PlainArrays
from conformance.references.tiers import DOUBLE_DOUBLE_TIER, FLOAT64_TIER, HASTY_TIER

COUNT = 60
ARB = None
TIERS = {"hasty": HASTY_TIER, "float64": FLOAT64_TIER, "double_double": DOUBLE_DOUBLE_TIER, "arb": ARB}
INF, NAN = math.inf, math.nan


def trigamma(x):
    return backward([functions.digamma(x)], [settled(x).equals(x)], [x])[0]


def saturating(function, growth):
    """By convention a result beyond exp(±2800) is infinite or zero."""

    def saturated(*operands):
        return function(*operands) if abs(growth(*operands)) <= 2800 else None

    return saturated


def exact_erfinv(x):
    if abs(x) < 0.5:
        return x * mp.findroot(lambda r: mp.erf(r * x) / x - 1, 0.9) if x else x
    start = mp.sqrt(-mp.log(1 - x * x))
    return (
        mp.sign(x) * mp.findroot(lambda y: mp.log(mp.erfc(y) / (1 - abs(x))), start) if abs(x) < 1 else None
    )


def exact_trigamma(x):
    return mp.psi(1, x) if x > 0 else (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x)


def exact_digamma(x):
    return mp.psi(0, x) if x > 0 else mp.psi(0, 1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def exact_gammaln(x):
    return mp.loggamma(x) if x > 0 else mp.log(mp.pi / abs(mp.sinpi(x))) - mp.loggamma(1 - x)


def exact_logaddexp(x, y):
    return max(x, y) + (mp.log1p(mp.exp(-abs(x - y))) if abs(x - y) <= 2800 else 0)


# Each function's truth, the range of its ordinary operands, and its hard points.
UNARY = {
    "exp": (saturating(mp.exp, abs), (-90, 90), [0.3466, -277.26, -708.4, -745, 709, 709.78]),
    "exp2": (saturating(lambda x: 2**x, abs), (-99, 99), [0.5, 3, -400, -1022, -1074, 1023, 1023.5]),
    "expm1": (saturating(mp.expm1, abs), (-40, 40), [0.3466, -0.3466, -100, 709]),
    "sinh": (saturating(mp.sinh, abs), (-20, 20), [0.3466, 709, 710.4]),
    "cosh": (saturating(mp.cosh, abs), (-20, 20), [0.3466, 709, -710.4]),
    "tanh": (saturating(mp.tanh, lambda x: 2 * x), (-6, 6), [0.1733, 19, 50]),
    "log": (mp.log, (0, 9), [1, 0.5**0.5, 2**0.5, 2.0**-1022]),
    "log2": (lambda x: mp.log(x) / mp.ln2, (0, 9), [1, 0.5**0.5, 2**0.5, 8]),
    "log10": (mp.log10, (0, 9), [1, 0.5**0.5, 2**0.5, 1000]),
    "log1p": (mp.log1p, (-1, 4), [-1, -0.2929, 0.4142, 1]),
    "arcsinh": (mp.asinh, (-9, 9), [0.35355, 2.0**100, 2.0**512]),
    "arccosh": (mp.acosh, (1, 9), [1, 1.06066, 2.0**100]),
    "arctanh": (mp.atanh, (-1, 1), [1, -1, 0.17157]),
    "sin": (mp.sin, (-99, 99), [math.pi, math.pi / 2, 355, 1e6 * math.pi, 2.0**45]),
    "cos": (mp.cos, (-99, 99), [math.pi, math.pi / 2, 355 / 2, 1000000.5 * math.pi, 2.0**45]),
    "tan": (mp.tan, (-99, 99), [math.pi, math.pi / 2, 355 / 2, 1000000.5 * math.pi, 2.0**45]),
    "sinpi": (mp.sinpi, (-9, 9), [0.5, 1, -2, 1e6, 2.0**52, 2.0**54]),
    "cospi": (mp.cospi, (-9, 9), [0.5, 1, -1.5, 1e6, 2.0**52, 2.0**54]),
    "arcsin": (mp.asin, (-1, 1), [1, -1, 0.38268, 0.92388]),
    "arccos": (mp.acos, (-1, 1), [1, -1, 0.38268, -0.92388]),
    "arctan": (mp.atan, (-9, 9), [1, 0.41421356, 2.41421356]),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), (-99, 99), [1, -27, 2**1.5]),
    "erf": (saturating(mp.erf, lambda x: x * x), (-4, 4), [0.5, 6, 27]),
    "erfc": (saturating(mp.erfc, lambda x: x * x), (-3, 12), [0.5, -6, 16.6, 26.5, 27]),
    "erfinv": (exact_erfinv, (-1, 1), [1, -1, 2.0**-100]),
    "gammaln": (exact_gammaln, (-12, 30), [1, 2, 8, -1, -7, -2.4570247382208, -100]),
    "digamma": (exact_digamma, (-12, 30), [1.4616321449683623, 8, -1, -7, -0.5040830082644554, -100]),
    "trigamma": (exact_trigamma, (-12, 30), [8, -1, -7, -0.5, -100]),
}
BINARY = {
    "power": (saturating(mp.power, lambda x, y: y * mp.log(abs(x)) if x else 0), (0, 9), [1, -1, 2, -3, 300]),
    "hypot": (mp.hypot, (-9, 9), [1, 2.0**-1022, 2.0**1023]),
    "arctan2": (mp.atan2, (-9, 9), [1, -1, 0.41421356, 2.0**-1022, 2.0**1023]),
    "logaddexp": (exact_logaddexp, (-9, 9), [-math.log(2), 40, -700]),
}
FUNCTIONS = UNARY | BINARY
CROSSING = {"gammaln": 4, "digamma": 1, "logaddexp": 1}  # the size of the terms that cancel at a zero


def definition(name):
    return trigamma if name == "trigamma" else getattr(functions, name)


def sample(name, count, ordinary=False):
    """Per operand: ordinary values, all magnitudes, values near the hard points, and whole numbers."""
    rng = np.random.default_rng(zlib.crc32(name.encode()) + count)
    _, span, hard = FUNCTIONS[name]
    shape = (2 if name in BINARY else 1, count)
    signs = rng.choice([-1.0, 1.0], shape)
    kinds = [
        rng.uniform(*span, shape),
        np.ldexp(signs * rng.uniform(1, 2, shape), rng.integers(-1074, 1024, shape)),
        np.ldexp(signs * rng.uniform(1, 2, shape), rng.integers(-60, 60, shape)),
        rng.choice(hard, shape) * (1 + signs * np.exp2(rng.uniform(-64, -3, shape))),
        rng.integers(-9, 10, shape),
    ]
    return kinds[0] if ordinary else np.choose(rng.integers(0, len(kinds), shape), kinds)


def truth(name, *operands):
    """None where there is no finite real value to hold a tier to."""
    try:
        value = FUNCTIONS[name][0](*operands)
    except (ValueError, ZeroDivisionError):
        return None
    return value if isinstance(value, mp.mpf) and mp.isfinite(value) else None


def from_flint(x):
    if isinstance(x, float) or not x.is_finite():
        return mp.mpf(float(x))
    return mp.ldexp(*map(int, x.man_exp()))


def evaluate(tier, formula, arrays, steps=FLOAT32, device=HOST):
    """The value, the radius and the budget of each element."""
    inputs = [Input(array.shape, (), array.dtype) for array in arrays]
    plain, arithmetic = PlainArrays(dict(zip(inputs, arrays, strict=True)), device), Arithmetic(steps, steps)
    root = formula(*inputs)
    if tier is ARB:
        evaluation = ExactEvaluation(PRECISIONS[0], arithmetic, plain)
        with np.errstate(all="ignore"), ctx.workprec(64):
            evaluation._evaluate(root)
        cells = [evaluation.cells[root].distinct[each] for each in evaluation.cells[root].which]
        return [
            (x if isinstance(x := c.value.exact, float) else from_flint(x), *map(from_flint, c[1:3]))
            for c in cells
        ]
    planes = CompiledEvaluation(tier, arithmetic, plain, fuses=False).planes(root)
    tails = planes.get("tail", np.zeros_like(planes["head"]))
    return [
        (mp.fadd(head, tail, exact=True) if tail else float(head), float(radius), float(error))
        for head, tail, radius, error in zip(
            planes["head"], tails, planes["radius"], planes["error"], strict=True
        )
    ]


@pytest.fixture(autouse=True)
def _precision():
    with mp.workprec(200):
        yield


@cache
def inexact_cases(name, count):
    """Operands as head + tail, half of them with no tail, and the true results."""
    heads = sample(name, count)
    rng = np.random.default_rng(count)
    tails = np.ldexp(heads * rng.uniform(-1, 1, heads.shape), -rng.integers(53, 90, count)) * (
        rng.random(count) < 0.5
    )
    sums = [
        [mp.fadd(*parts, exact=True) for parts in zip(h, t, strict=True)]
        for h, t in zip(heads.T, tails.T, strict=True)
    ]
    return heads, tails, [truth(name, *operands) for operands in sums]


def error_ratios(name, tier, count):
    """Error over radius, wherever the tier claims to know a finite value."""
    heads, tails, truths = inexact_cases(name, count)
    arity = len(heads)

    def on_sums(*parts):
        return definition(name)(*(parts[n] + parts[arity + n] for n in range(arity)))

    for (value, radius, _), true, operands in zip(
        evaluate(tier, on_sums, [*heads, *tails]), truths, heads.T, strict=True
    ):
        if true is not None and radius < INF:
            error = abs(value - true) - (abs(true) + CROSSING.get(name, 0)) * 2.0**-170
            yield (0 if error <= 0 else error / radius if radius else INF), operands


@pytest.mark.parametrize("name", FUNCTIONS)
class TestEveryFunction:
    @pytest.mark.parametrize("tier", TIERS)
    def test_encloses_the_truth(self, name, tier):
        found = list(error_ratios(name, TIERS[tier], COUNT))
        assert len(found) > COUNT // 5
        for ratio, operands in found:
            assert ratio < 1 + 2.0**-10, operands

    @pytest.mark.parametrize(("tier", "bits"), [("hasty", 40), ("float64", 40), ("double_double", 68)])
    def test_radii_are_fine(self, name, tier, bits):
        for value, radius, _ in evaluate(
            TIERS[tier], definition(name), list(sample(name, COUNT, ordinary=True))
        ):
            assert radius < (abs(value) + CROSSING.get(name, 0)) * 2.0**-bits

    @pytest.mark.parametrize("tier", ["float64", "arb"])
    def test_spreads_are_true_bounds(self, name, tier):
        found = list(spread_ratios(name, TIERS[tier], COUNT))
        assert max(ratio for ratio, _ in found) > 0.1  # nor are they idle ones
        for ratio, case in found:
            assert ratio < 1 + 2.0**-10, case


@cache
def widened_cases(name, count):
    """Operands, widths of up to twice their size, and how far the function really moves within those."""
    operands = sample(name, count)
    rng = np.random.default_rng(count)
    widths = np.minimum(abs(operands), 1e300) * np.exp2(1 - 30 * rng.random(operands.shape) ** 2)
    widths[1:] *= rng.random(count) < 0.5
    moves = []
    for centre, width in zip(operands.T, widths.T, strict=True):
        ways = [(1, 1), (-1, -1), (0.4, -0.7)] + [(1, -1), (-1, 1)] * (len(centre) - 1)
        points = [
            [mp.mpf(c) + s * mp.mpf(w) for c, w, s in zip(centre, width, way, strict=False)] for way in ways
        ]
        middle, others = truth(name, *map(mp.mpf, centre)), [truth(name, *point) for point in points]
        known = [] if middle is None else [abs(each - middle) for each in others if each is not None]
        moves.append(max(known, default=None))
    return operands, widths, moves


def spread_ratios(name, tier, count):
    """The true movement over the budget, which for float64 steps is all but the spread alone."""
    operands, widths, moves = widened_cases(name, count)
    arity = len(operands)

    def on_intervals(*parts):
        return definition(name)(
            *(loosen(parts[n], settled(parts[arity + n] * 2.0**53)) for n in range(arity))
        )

    cells = evaluate(tier, on_intervals, [*operands, *widths], FLOAT64)
    for (_, radius, budget), move, *case in zip(cells, moves, operands.T, widths.T, strict=True):
        if move is not None and radius < INF and budget < INF:
            yield (move / (budget + radius) if move else 0), case


EDGES = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 2.0, -2.0, -3.0, 0.5, -0.5, 1e6, -1e6]
# NumPy and SciPy follow C99's tables. Entries that they lack or spell differently:
TABLES = {
    "sinpi": lambda x: np.where(x % 1 == 0, np.copysign(0, x), np.sin(np.pi * (x % 2))),
    "cospi": lambda x: np.where(x % 1 == 0.5, 0, np.cos(np.pi * (x % 2))),
    "erfinv": lambda x: np.copysign(special.erfinv(x), x),
    "gammaln": lambda x: np.where(x == -INF, INF, special.gammaln(x)),
}


def tabled(name):
    """Operands from among the edges, and what C99 gives for them."""
    arrays = list(np.array(list(product(EDGES, repeat=2 if name in BINARY else 1))).T)
    with np.errstate(all="ignore"):
        return arrays, (TABLES.get(name) or getattr(np, name, None) or getattr(special, name))(*arrays)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "trigamma"])
def test_special_values(name, tier):
    """A careful tier settles every zero, infinity and NaN. The hasty one may pass, but not err."""
    arrays, expected = tabled(name)
    cells = evaluate(TIERS[tier], definition(name), arrays)
    for (value, radius, _), wanted, *operands in zip(cells, expected, *arrays, strict=True):
        if wanted and math.isfinite(wanted):
            assert abs(value - wanted) < 1e-12 * max(abs(wanted), 1) or (tier == "hasty" and radius == INF)
        elif tier != "hasty" or radius < INF:
            assert repr(float(value)) == repr(float(wanted)), operands
            assert radius == 0 or tier == "hasty", operands


@pytest.mark.parametrize("tier", ["float64", "arb"])
@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("log", 0.004),
        ("log", -0.004),
        ("log1p", -1.004),
        ("arcsin", 0.996),
        ("arccos", 1.004),
        ("arccosh", 0.996),
        ("arctanh", 1.0),
        ("erfinv", -1.004),
        ("tan", 1.567),
        ("gammaln", -3.004),
        ("digamma", -2.0),
        ("exp", 2800.004),
    ],
)
def test_an_interval_across_a_pole_or_an_edge_has_no_bound(name, x, tier):
    def widened(x):
        return definition(name)(loosen(x, 2.0**17))  # by 2**-7

    assert evaluate(TIERS[tier], widened, [np.array([x])])[0][2] == INF


@pytest.mark.parametrize("tier", ["float64", "arb"])
def test_a_wide_interval_far_below_zero_has_no_exponential(tier):
    """What a masked score of softmax comes to."""
    cells = evaluate(TIERS[tier], lambda x: functions.exp(x - 1.5), [np.array([-1e30, -INF])])
    assert cells == [(0, 0, 0)] * 2


@pytest.mark.parametrize("tier", ["float64", "double_double", "arb"])
@pytest.mark.parametrize(
    ("name", "operands", "result"),
    [
        ("exp", [0], 1),
        ("exp2", [-150], 2.0**-150),
        ("cos", [0], 1),
        ("cospi", [3], -1),
        ("erfc", [0], 1),
        ("hypot", [-3, 0], 3),
        ("power", [-1, 7], -1),
        ("logaddexp", [-INF, 3], 3),
    ],
)
def test_exact_results_have_no_radius(name, operands, result, tier):
    arrays = [np.array([each], float) for each in operands]
    assert evaluate(TIERS[tier], definition(name), arrays)[0][:2] == (result, 0)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_double_double_reduces_any_angle(name):
    angles = np.ldexp(np.random.default_rng(0).uniform(1, 2, 990), np.arange(34, 1024))
    cells = evaluate(DOUBLE_DOUBLE_TIER, definition(name), [angles])
    for (value, radius, _), angle in zip(cells, angles, strict=True):
        assert abs(value - truth(name, mp.mpf(angle))) < radius < abs(value) * 2.0**-70


@pytest.mark.parametrize(("name", "tier"), [("power", "hasty"), ("tan", "double_double")])
def test_cuda_prints_the_same_arithmetic(name, tier):
    arrays, devices = list(sample(name, 500)), (HOST, Card(Emulator()))
    on_host, on_card = (evaluate(TIERS[tier], definition(name), arrays, device=each) for each in devices)
    assert repr(on_host) == repr(on_card)


def slopes(name, arrays):
    """Per operand, its cells."""

    def by(position, *inputs):
        return backward([definition(name)(*inputs)], [constant(np.ones(inputs[0].shape))], inputs)[position]

    return [evaluate(DOUBLE_DOUBLE_TIER, partial(by, position), arrays) for position in range(len(arrays))]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "trigamma"])
def test_slopes(name):
    arrays = sample(name, 4, ordinary=True)
    for position, cells in enumerate(slopes(name, list(arrays))):
        for (slope, _, _), point in zip(cells, arrays.T, strict=True):
            step = np.eye(len(point))[position] * 2.0**-60
            above, below = (truth(name, *map(mp.fadd, point, way * step)) for way in (1, -1))
            assert abs(slope / ((above - below) * 2**59) - 1) < 1e-18


def test_the_slopes_of_a_power_at_zero():
    by_base, by_exponent = slopes("power", [np.array([0.0, 0, 3, 0, 0]), np.array([2.0, 1, 0, 0, 0.5])])
    assert [(value, budget < INF) for value, _, budget in by_base[:3]] == [(0, True), (1, True), (0, True)]
    assert by_exponent[:2] == [(0, 0, 0)] * 2
    assert [budget for _, _, budget in (by_base[3], by_base[4], by_exponent[3])] == [INF] * 3


def test_a_power_has_no_slope_outside_its_domain():
    by_base, _ = slopes("power", [np.array([NAN, -2.0]), np.array([0, 1e-20])])
    assert [budget for _, _, budget in by_base] == [INF] * 2


@pytest.mark.parametrize("tier", ["float64", "double_double", "arb"])
def test_logaddexp_merges_a_scan(tier):
    terms = np.array([-INF, -INF, -700, 3, -INF, 2.5, 800])
    cells = evaluate(TIERS[tier], lambda x: x.scan(functions.LOGADDEXP, 0), [terms])
    assert cells[:2] == [(-INF, 0, 0)] * 2
    for count, (value, radius, _) in enumerate(cells[2:], 3):
        assert abs(value - mp.log(sum(map(mp.exp, terms[:count])))) <= radius + 2.0**-170 < 1e-12
