"""Arithmetic, rounding and casts: values that can be checked by hand, and mistakes that must be named."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import conformance
from conformance.errors import UsageError
from conformance.references.ball import Refused

INF, NAN = math.inf, math.nan
BFLOAT16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def maker(dtype):
    return lambda *values: np.array(values, dtype)


f16, f32, f64, bf16 = map(maker, (np.float16, np.float32, np.float64, BFLOAT16))
i8, i32, i64 = map(maker, (np.int8, np.int32, np.int64))


def spelt(array):
    """It tells zeros apart, and NaNs alike."""
    return array.dtype, [repr(each) for each in array.tolist()]


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "expected"),
    [
        ("add", (f32(-0.0), 0), {}, f32(0.0)),
        ("add", (i8(127), 1), {}, i8(-128)),
        ("add", (f32(0.5), i32(2**24 + 1)), {}, f64(2**24 + 1.5)),
        ("multiply", (i32(3), 0.5), {}, f64(1.5)),
        ("multiply", (i64(2**62 + 1, -1), i64(2**62 + 3, -(2**63))), {}, i64(3, -(2**63))),
        ("multiply", (f16(0.5), 70000), {}, f16(35008)),
        (
            "floor_divide",
            (f32(2**24 + 6, 1, -1, 0, 1), f32(3, 0.1, INF, -2, 0)),
            {},
            f32(5592407, 9, -1, -0.0, INF),
        ),
        ("floor_divide", (i64(-7, -(2**63), 2**63 - 1), i64(2, -1, 2**62 + 1)), {}, i64(-4, -(2**63), 1)),
        (
            "remainder",
            (f32(-7, 7, -6, 6, -1, 1), f32(3, -3, 3, -3, INF, INF)),
            {},
            f32(2, -2, 0, -0.0, INF, 1),
        ),
        (
            "fmod",
            (f32(-7, 7, -6, 2.0**127, INF, 1), f32(3, -3, 3, 3, 1, 0)),
            {},
            f32(-1, 1, -0.0, 2, NAN, NAN),
        ),
        ("power", (bf16(-1, -0.0), 257), {}, bf16(-1, -0.0)),
        ("power", (f32(-INF, -0.0), 0.5), {}, f32(INF, 0)),
        ("power", (i64(2, 2, 0, -1, 3), i64(63, 64, 0, 2**62 + 1, 2**62)), {}, i64(-(2**63), 0, 1, -1, 1)),
        ("maximum", (f32(-0.0, 0, NAN, 1), f32(0, -0.0, 1, NAN)), {}, f32(0, 0, NAN, NAN)),
        ("minimum", (f32(-0.0, 0), f32(0, -0.0)), {}, f32(-0.0, -0.0)),
        ("clip", (f32(0, 9, NAN),), {"min": 5, "max": 2}, f32(2, 2, NAN)),
        ("lerp", (f32(1e30, INF, INF), f32(1, 2, 2), f32(1, 0.5, 1)), {}, f32(1, INF, 2)),
        ("ceil", (f32(-0.5, 1e-45, -INF),), {}, f32(-0.0, 1, -INF)),
        ("floor", (i64(2**63 - 1),), {}, i64(2**63 - 1)),
        (
            "cast",
            (f64(1 + 2**-11 + 2**-40, 65520 - 2**-30, 65520),),
            {"dtype": "float16"},
            f16(1 + 2**-10, 65504, INF),
        ),
        (
            "cast",
            (f32(464, 465, -INF, 2**-10),),
            {"dtype": "float8_e4m3fn"},
            np.array([448, NAN, NAN, 0], E4M3),
        ),
        ("cast", (f32(61439, 61440, 1.125),), {"dtype": "float8_e5m2"}, np.array([57344, INF, 1], E5M2)),
        ("cast", (i64(2**60 + 2**36 + 1),), {"dtype": "float32"}, f32(2**60 + 2**37)),
        ("cast", (f32(-128.9, 127.9),), {"dtype": "int8"}, i8(-128, 127)),
        ("cast", (i32(300, -129),), {"dtype": "int8"}, i8(44, 127)),
        ("quantize", (f32(0.25, 0.75, 100, -INF),), {"scale": 0.5, "zero_point": 1}, i8(1, 3, 127, -128)),
        (
            "ldexp",
            (f32(2.0**-149, 3, 1, -1), i32(276, -150, 2**31 - 1, -(2**31))),
            {},
            f32(2.0**127, 2.0**-148, INF, -0.0),
        ),
        (
            "nextafter",
            (f16(1, 0, 65504, INF, -(2.0**-24), 0), f16(0, -1, INF, 0, 1, -0.0)),
            {},
            f16(1 - 2**-11, -(2.0**-24), INF, 65504, -0.0, -0.0),
        ),
    ],
)
def test_values(operator, inputs, params, expected):
    assert spelt(conformance.reference(operator, *inputs, **params)) == spelt(expected)


def test_frexp():
    mantissa, exponent = conformance.reference("frexp", f64(8, -5e-324, -0.0, INF, 1.5 * 2.0**1023))
    assert spelt(mantissa) == spelt(f64(0.5, -0.5, -0.0, INF, 0.75))
    assert spelt(exponent) == spelt(i32(4, -1073, 0, 0, 1024))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_for_any_quotient(dtype):
    bits = np.random.default_rng(0).bytes(400 * np.dtype(dtype).itemsize)
    x, y = np.nan_to_num(np.frombuffer(bits, dtype), nan=1.0).reshape(2, -1)
    pairs = zip(map(Fraction, x.tolist()), map(Fraction, y.tolist()), strict=True)
    assert conformance.reference("fmod", x, y).tolist() == [a - b * math.trunc(a / b) for a, b in pairs]


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [("fmod", (i32(1, 2), i32(1, 0))), ("floor_divide", (i32(1), 0)), ("power", (i32(2), -1))],
)
def test_refusals(operator, inputs):
    with pytest.raises(Refused):
        conformance.reference(operator, *inputs)


@pytest.mark.parametrize(
    ("operator", "inputs", "params"),
    [
        ("quantize", (f32(1),), {"scale": 0}),
        ("quantize", (f32(1),), {"scale": 1, "dtype": "float16"}),
        ("ldexp", (f32(1), f32(1)), {}),
        ("nextafter", (i32(1), i32(2)), {}),
    ],
)
def test_arguments_that_make_no_sense(operator, inputs, params):
    with pytest.raises(UsageError):
        conformance.reference(operator, *inputs, **params)


@pytest.mark.parametrize(
    ("operator", "inputs", "params"),
    [
        ("fmod", (f32(7.3), f32(2)), {}),
        ("floor_divide", (f32(2**25 + 8), f32(3)), {}),
        ("ldexp", (f32(1.3), 5), {}),
        ("nextafter", (f32(1.3), f32(2)), {}),
        ("cast", (f64(1.3),), {"dtype": "float32"}),
        ("maximum", (f32(0), 0.1), {}),
    ],
)
def test_one_ulp_fails_where_there_is_no_budget(operator, inputs, params):
    right = conformance.reference(operator, *inputs, **params)
    assert conformance.judge(operator, *inputs, output=right, **params).grade == "exact"
    assert conformance.judge(operator, *inputs, output=np.nextafter(right, f32(0)), **params).grade not in (
        "exact",
        "accurate",
    )


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "output", "cause"),
    [
        ("remainder", (f32(-7), f32(3)), {}, f32(-1), "quotient-toward-zero"),
        ("floor_divide", (i32(-7), i32(3)), {}, i32(-2), "quotient-toward-zero"),
        ("floor_divide", (f64(1), 0.1), {}, f64(10), "floor-of-rounded-quotient"),
        ("power", (bf16(-1), 259), {}, bf16(1), "python-number-rounded"),
        ("power", (f32(-INF, 4), 0.5), {}, f32(NAN, 2), "power-as-square-root"),
        ("power", (i32(2), i32(65)), {}, i32(2), "exponent-modulo-64"),
        ("hypot", (f32(3e30, 3), f32(4e30, 4)), {}, f32(INF, 5), "squares-overflow"),
        ("logaddexp", (f32(100), f32(100)), {}, f32(INF), "log-of-exponentials"),
        ("maximum", (f32(NAN), f32(1)), {}, f32(1), "nan-skipped"),
        ("clip", (f32(3),), {"min": 5, "max": 2}, f32(5), "lower-bound-wins"),
        ("floor", (f32(3e9),), {}, f32(-(2**31)), "through-int32"),
        ("rint", (f32(0.49999997, 2.5),), {}, f32(1, 3), "floor-of-sum"),
        ("cast", (f64(2 + 2**-10 + 2**-40),), {"dtype": "float16"}, f16(2), "rounds-twice-through-float32"),
        ("cast", (i32(300),), {"dtype": "int8"}, i8(127), "cast-saturates"),
        ("ldexp", (f32(2.0**-100), 200), {}, f32(INF), "power-of-two-leaves-range"),
    ],
)
def test_mistakes_are_named(operator, inputs, params, output, cause):
    verdict = conformance.judge(operator, *inputs, output=output, **params)
    assert verdict.cause == cause


def test_a_gradient_is_free_only_at_a_tie():
    def passes(gradient):
        x, cotangent = f32(-1, 0, 1), f32(2, 2, 2)
        return conformance.judge("clip", x, min=0, output=gradient, cotangent=cotangent).passed

    assert passes(f32(0, 0, 2)) and passes(f32(0, 1, 2))
    assert not passes(f32(2, 2, 2))


def divisor_gradient(operator, x, y, slope):
    one = np.ones_like(x)
    return conformance.judge(operator, x, y, cotangent=one, output=(one, slope * one))


@pytest.mark.parametrize("slope", [0, 1, math.nan])
def test_an_infinite_remainder_has_no_gradient_to_demand(slope):
    verdict = divisor_gradient("remainder", f32(-1), f32(math.inf), slope)
    assert verdict.passed and not verdict.conclusive
    assert not divisor_gradient("remainder", f32(1), f32(math.inf), 1).passed


@pytest.mark.parametrize(("operator", "whole"), [("fmod", np.trunc), ("remainder", np.floor)])
def test_a_gradient_beside_a_jump_may_count_with_a_rounded_quotient(operator, whole):
    random = np.random.default_rng(0)
    y = random.uniform(-9, 9, 2000).astype(np.float32)
    x = np.nextafter(y * random.integers(-99, 99, y.size).astype(np.float32), np.float32(0))
    assert divisor_gradient(operator, x, y, -whole(x / y)).grade == "accurate"
    assert divisor_gradient(operator, x, y, -whole(x * (1 / y))).cause == "slope-from-rounded-quotient"
    assert not divisor_gradient(operator, f32(7.5), f32(2), -4).passed


@pytest.mark.parametrize(("x", "y"), [(f32(-6e-38), f32(2e38)), (np.array([1e-154]), np.array([-1e308]))])
def test_a_quotient_that_underflows_before_its_floor_is_lossy_in_any_dtype(x, y):
    assert divisor_gradient("remainder", x, y, 0).grade == "lossy"
    assert conformance.judge("floor_divide", x, y, output=np.floor(x / y)).grade == "lossy"
