"""Statistics on values worked out by hand, and verdicts on answers that are known to be right or wrong."""

import math

import numpy as np
import pytest

import conformance
from conformance.references.operators.quantiles import METHODS

INF, NAN = math.inf, math.nan


def f32(*values):
    return np.array(values, np.float32)


def same(got, expected):
    return np.array_equal(got, np.array(expected, got.dtype), equal_nan=got.dtype.kind == "f")


@pytest.mark.parametrize(
    ("name", "x", "params", "expected"),
    [
        ("sum", f32(1, NAN, 4), {"where": np.array([True, False, True])}, 5),
        ("mean", f32([1, 2], [3, 8]), {"where": np.array([False, True])}, 5),
        ("var", f32(1, 3, INF), {"where": np.array([True, True, False]), "ddof": 1}, 2),
        ("nanmean", f32([1, NAN, 2], [NAN, NAN, NAN]), {"axis": 1}, [1.5, NAN]),
        ("nanvar", f32(1, NAN, 3), {"ddof": 2}, NAN),
        ("nanmin", f32([NAN, 2], [NAN, INF], [NAN, NAN]), {"axis": 1}, [2, INF, NAN]),
        ("ptp", np.int8([-100, 100]), {}, -56),
        ("argmax", f32([1, 3, 3], [9, NAN, NAN]), {"axis": 1}, [1, 1]),
        ("argmin", np.int64([2**60 + 1, 2**60]), {}, 1),
        ("prod", np.array([1e300, 1e300, 2.0**-1000]), {}, 1e300 * 2.0**-1000 * 1e300),
        ("prod", np.full(5000, 3, np.uint8), {}, pow(3, 5000, 2**64)),
        ("cumprod", np.int8([-100, 100, 100]), {}, [-100, -(10**4), -(10**6)]),
        ("cummax", f32(1, 0, 2, NAN, 3), {}, [1, 1, 2, NAN, NAN]),
        ("logcumsumexp", f32(-INF, -5000, 0, 0), {}, [-INF, -5000, 0, math.log(2)]),
        ("logsumexp", f32([1e4, 1e4], [-INF, -INF], [INF, 0]), {"axis": 1}, [1e4 + math.log(2), -INF, INF]),
        ("median", f32(3e38, 3e38), {}, 3e38),
        ("nanmedian", f32([4, NAN, 1], [7, 9, 8]), {"axis": 1}, [2.5, 8]),
        ("quantile", np.int8([-100, 100]), {"q": 0.25}, -50),
        ("quantile", f32([1, 2, INF], [1, INF, INF], [-INF, -INF, 0]), {"q": 0.5, "axis": 1}, [2, INF, -INF]),
        ("quantile", np.arange(11), {"q": 0.1, "method": "higher"}, 2),  # the float 0.1 is above a tenth
        ("cov", np.int64([2**60, 2**60 + 1]), {}, 0.5),
        ("corrcoef", f32([1, 2, 3], [3, 1, 2]), {}, [[1, -0.5], [-0.5, 1]]),
        ("vector_norm", np.array([3 * 2.0**1000, 4 * 2.0**1000, 5 * 2.0**1000]), {"ord": 3}, 6 * 2.0**1000),
        ("vector_norm", np.array([2.0**-1000, 0]), {"ord": 10}, 2.0**-1000),
        ("vector_norm", f32(3, -6), {"ord": -1}, 2),
        ("vector_norm", f32(0, NAN, 2), {"ord": 0}, 2),
        ("histogram", f32(0, 1, 2, 3, 4), {"bins": 2}, [2, 3]),
        ("histogram", f32(-1, 0.5, NAN, 1, INF), {"bins": 2, "range": (0, 1)}, [0, 2]),
        ("histogram", f32(7, 7), {"bins": 3}, [0, 2, 0]),
        ("trapezoid", np.uint8([200, 200, 100]), {"x": np.uint8([3, 1, 0])}, -550),
    ],
)
def test_values(name, x, params, expected):
    assert same(conformance.reference(name, x, **params), expected)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_agrees_with_numpy_where_its_arithmetic_is_exact(method):
    x = np.array([48.0, 0, 480, 96, 1920, 960])
    for q in (0.0, 0.125, 0.25, 0.5, 0.75, 1.0):
        got = conformance.reference("quantile", x, q=q, method=method)
        assert got == pytest.approx(np.quantile(x, q, method=method), rel=1e-14)


@pytest.mark.parametrize(
    ("name", "x", "params", "cotangent", "expected"),
    [
        ("var", f32(1, 3, NAN), {"where": np.array([True, True, False])}, 1, [-1, 1, 0]),
        ("nanmean", f32(1, NAN, 3), {}, 1, [0.5, 0, 0.5]),
        (
            "prod",
            f32([2, 0, 3], [0, 0, 3], [-INF, 2, -3]),
            {"axis": 1},
            [1, 1, 1],
            [[0, 6, 0], [0] * 3, [-6, INF, -INF]],
        ),
        ("cumprod", f32(2, 0, 3, 0), {}, [1, 1, 1, 1], [1, 8, 0, 0]),
        ("cummax", f32(1, 0, 2, 1, 1), {}, [1, 2, 4, 8, 16], [3, 0, 28, 0, 0]),
        ("cummax", f32(1, 0, 2), {}, [1, 2, INF], [3, 0, INF]),
        ("logcumsumexp", f32(-INF, 5, 5), {}, [0, 1, -4], [0, -1, -2]),
        ("quantile", f32(9, 0, 4), {"q": 0.625}, 4, [1, 0, 3]),
        ("trapezoid", f32(5, 6, 7), {"dx": 2}, 1, [1, 2, 1]),
    ],
)
def test_gradients(name, x, params, cotangent, expected):
    got = conformance.reference(name, x, cotangent=np.array(cotangent, np.float32), **params)
    assert same(np.asarray(got).reshape(x.shape), expected)


@pytest.mark.parametrize(
    ("name", "x", "params", "output", "grade", "cause"),
    [
        # Rounding q may move the position across a whole number, but only if the position is inexact.
        ("quantile", f32(*range(11)), {"q": 0.1, "method": "higher"}, f32(1)[0], "accurate", None),
        ("quantile", f32(*range(11)), {"q": 0.5, "method": "higher"}, f32(6)[0], "wrong", "unexplained"),
        (
            "quantile",
            np.int8([-90, 90]),
            {"q": 0.25},
            np.float64(-109),
            "wrong",
            "integer-intermediate-wraps",
        ),
        ("quantile", f32(1, 2, INF), {"q": 0.5}, f32(NAN)[0], "wrong", "interpolation-meets-infinity"),
        ("median", f32(1, 4), {}, f32(1)[0], "convention", "lower-median"),
        ("median", f32(3e38), {}, f32(INF)[0], "wrong", "middle-added-to-itself"),
        ("histogram", f32(0, 0.3, 1), {}, np.int64([1, 0, 1, *[0] * 6, 1]), "accurate", None),
        ("histogram", f32(0, 0.35, 1), {}, np.int64([1, 0, 1, *[0] * 6, 1]), "wrong", "unexplained"),
        ("corrcoef", f32([3, 3, 3], [1, 2, 4]), {}, f32([1, 0], [0, 1]), "lossy", "constant-has-correlation"),
        ("argmax", f32(1, 1), {}, np.int64(1), "convention", "last-of-ties"),
    ],
)
def test_verdicts(name, x, params, output, grade, cause):
    verdict = conformance.judge(name, x, output=output, **params)
    assert (verdict.grade, verdict.cause) == (grade, cause)


def test_a_gradient_that_is_all_on_one_side_is_reported():
    verdict = conformance.judge("var", f32(2**25, 2**25 + 4), output=f32(0, 4), cotangent=np.float32(1))
    assert (verdict.grade, verdict.cause) == ("lossy", "gradient-does-not-sum-to-zero")


@pytest.mark.parametrize(
    ("name", "x", "params", "message"),
    [
        ("max", f32(), {}, "empty"),
        ("nanmin", f32(), {}, "empty"),
        ("histogram", f32(1, INF), {}, "not finite"),
        ("histogram", f32(1), {"range": (2, 1)}, "low end"),
        ("histogram", f32(1), {"bins": 0}, "at least 1"),
        ("quantile", f32(1), {"q": 1.5}, "from 0 to 1"),
        ("cov", np.ones((2, 2, 2)), {}, "one or two axes"),
        ("trapezoid", f32(1, 2), {"x": f32(1, 2, 3)}, "fits neither"),
        ("sum", f32(1, 2), {"where": np.ones((2, 2), bool)}, "broadcast"),
    ],
)
def test_bad_input_is_named(name, x, params, message):
    with pytest.raises(ValueError, match=message):
        conformance.reference(name, x, **params)
