"""Elementary functions and activations: values worked out by hand, limits, and the causes of shortcuts."""

import math

import numpy as np
import pytest

import conformance
from conformance.calls import Call
from conformance.catalogue import OPERATORS
from conformance.diagnosis import applicable
from conformance.graphs import graph_of
from conformance.references.exact import ExactEvaluation

INF, NAN = math.inf, math.nan


def f32(*values):
    return np.array(values, np.float32)


def gradient(operator, x, **params):
    return conformance.reference(operator, x, cotangent=np.ones_like(x), **params)


@pytest.mark.parametrize(
    ("operator", "params", "x", "expected"),
    [
        ("rsqrt", {}, [4, -0.0, INF, -1], [0.5, -INF, 0, NAN]),
        ("exp2", {}, [10, -149, -150, 128, -0.0], [1024, 2.0**-149, 0, INF, 1]),
        ("expm1", {}, [-0.0, 2.0**-100, -500, 500], [-0.0, 2.0**-100, -1, INF]),
        ("sinh", {}, [-0.0, -1000, INF], [-0.0, -INF, INF]),
        ("sinc", {}, [0, 0.5, 700.5, -INF], [1, 2 / math.pi, 1 / (700.5 * math.pi), 0]),
        ("ndtr", {}, [0, -INF, 50, NAN], [0.5, 0, 1, NAN]),
        ("logit", {}, [0, 0.5, 0.5 + 2**-24, 1, 2, -1], [-INF, 0, 2**-22, INF, NAN, NAN]),
        ("leaky_relu", {"negative_slope": 0}, [-INF, 2], [0, 2]),
        ("elu", {"alpha": 2}, [-INF, -(2.0**-60), 3], [-2, -(2.0**-59), 3]),
        ("selu", {}, [1, -INF], [1.0507009873554805, -1.7580993408473768]),
        ("gelu", {}, [-INF, -10, 0, INF], [-0.0, -7.619853024160526e-23, 0, INF]),
        ("gelu", {"approximate": "tanh"}, [-1e30, 1, 1e30], [-0.0, 0.8411919906082767, 1e30]),
        ("silu", {}, [-INF, -50, INF], [-0.0, -50 * math.exp(-50), INF]),
        ("mish", {}, [-INF, 2.0**-60, 1000], [-0.0, 0.6 * 2.0**-60, 1000]),
        ("softplus", {"beta": -2}, [-INF, 0, 30], [-INF, -math.log(2) / 2, -math.exp(-60) / 2]),
        ("log_sigmoid", {}, [-1000, 50, INF], [-1000, -math.exp(-50), -0.0]),
        ("hardswish", {}, [-INF, -1.5, 1, 4], [-0.0, -0.375, 2 / 3, 4]),
        ("hardtanh", {"min_val": 0.5, "max_val": INF}, [-1, 7, NAN], [0.5, 7, NAN]),
    ],
)
def test_values(operator, params, x, expected):
    assert str(conformance.reference(operator, f32(*x), **params).tolist()) == str(f32(*expected).tolist())


@pytest.mark.parametrize(
    ("operator", "x", "expected"),
    [
        ("tanh", [0, 20, INF], [1, 4 * math.exp(-40), 0]),
        ("sigmoid", [0, 40, -INF], [0.25, math.exp(-40), 0]),
        ("sinc", [0, 2.0**-40, 1, INF], [0, -(math.pi**2) / 3 * 2.0**-40, -1, 0]),
        ("gelu", [-INF, 0, INF], [0, 0.5, 1]),
        ("mish", [-INF, 0, INF], [0, 0.6, 1]),
        ("hardswish", [-4, 0, 1.5, INF], [0, 0.5, 1, 1]),
    ],
)
def test_slopes(operator, x, expected):
    np.testing.assert_array_equal(gradient(operator, f32(*x)), f32(*expected))


def test_xlogy_keeps_nan_and_the_slope_at_zero():
    x, y = f32(0, 0, 0), f32(0, NAN, 4)
    np.testing.assert_array_equal(conformance.reference("xlogy", x, y), f32(0, NAN, 0))
    assert conformance.reference("xlogy", x, y, cotangent=f32(1, 1, 1))[0][2] == np.float32(math.log(4))


def test_a_cotangent_can_bring_a_slope_back_into_range():
    got = conformance.reference("exp", f32(150, -150, 5000), cotangent=f32(2.0**-120, 2.0**120, 0))
    np.testing.assert_array_equal(got, f32(math.exp(150) * 2.0**-120, math.exp(-150) * 2.0**120, 0))


@pytest.mark.parametrize("operator", ["exp", "cosh", "erfc", "gelu", "silu", "softplus", "sigmoid"])
def test_far_tails_stay_out_of_arb(operator, monkeypatch):
    monkeypatch.setattr(ExactEvaluation, "answer", lambda *_: pytest.fail("It reached Arb."))
    x = np.linspace(800, 2700, 50, dtype=np.float32) * np.resize(f32(1, -1), 50)
    conformance.reference(operator, x)
    gradient(operator, x)


def test_a_kink_admits_either_slope_and_nothing_beside_it_does():
    assert conformance.judge("relu", f32(0), output=f32(1), cotangent=f32(1)).passed
    assert not conformance.judge("relu", f32(-1e-30), output=f32(1), cotangent=f32(1)).passed


def test_hardswish_may_round_onto_its_kink():
    assert conformance.judge("hardswish", np.nextafter(f32(3), 0), output=f32(1), cotangent=f32(1)).passed
    assert not conformance.judge("hardswish", f32(2.999), output=f32(1), cotangent=f32(1)).passed


def _sinc_slope(x):
    t = np.float32(math.pi) * x
    return (t * np.cos(t) - np.sin(t)) / (t * x)


@pytest.mark.parametrize(
    ("operator", "x", "shortcut", "is_slope", "cause"),
    [
        ("tanh", [3, 6, 10], lambda x: 1 - np.tanh(x) ** 2, True, "gradient-from-output"),
        ("sinc", [1e-4, 3e-3], _sinc_slope, True, "quotient-rule-cancels"),
        ("arcsin", [0.9997, -0.99993], lambda x: 1 / np.sqrt(1 - x * x), True, "one-minus-square"),
        ("sinc", [700.3, 12], np.sinc, False, "rounded-phase"),
        (
            "exp2",
            [90.3, 101.7, 77.1],
            lambda x: np.exp(x * np.float32(math.log(2))),
            False,
            "rounded-exponent",
        ),
        ("expm1", [1e-3, 3e-5], lambda x: np.exp(x) - 1, False, "exp-minus-one"),
        ("log1p", [1e-3, 3e-5], lambda x: np.log(1 + x), False, "log-of-one-plus"),
        ("arcsin", [2e-38, 0.0], lambda x: 0 * x, False, "flushed-subnormals"),
        ("softplus", [100, 1], lambda x: np.log1p(np.exp(x)), False, "unguarded-exponential"),
        ("silu", [-INF, 1], lambda x: x / (1 + np.exp(-x)), False, "infinity-times-zero"),
        ("log2", [8192], lambda x: np.nextafter(np.log2(x), 0), False, "inexact-whole-result"),
    ],
)
def test_shortcuts_are_named(operator, x, shortcut, is_slope, cause):
    x = f32(*x)
    with np.errstate(all="ignore"):
        output = shortcut(x)
    cotangent = np.ones_like(x) if is_slope else None
    assert conformance.judge(operator, x, output=output, cotangent=cotangent).cause == cause


@pytest.mark.parametrize("name", [name for name, each in OPERATORS.items() if "near_zero" in each.recipes])
def test_every_variant_can_join_every_reading(name):
    operator, x = OPERATORS[name], f32(1, 2)
    for cotangent in (None, x):
        call = Call(operator, dict.fromkeys(operator.inputs, x), {}, cotangent)
        variants = applicable(call)
        for other in variants:
            readings = [each for each in variants if each.combines and each is not other]
            assert graph_of(call, (*readings, other)).outputs[0].shape == x.shape
