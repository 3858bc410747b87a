"""Resizing, pooling, grids and searches: values worked out on paper, and faults that must be named."""

import math
from fractions import Fraction

import numpy as np
import pytest

from conformance import judge, reference
from conformance.catalogue.resampling import short_falls
from conformance.references.ball import Refused

INF, NAN = math.inf, math.nan


def f32(values):
    return np.array(values, np.float32)


SQUARE = f32([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
KNOTS, VALUES = f32([0, 2, 6]), f32([1, 5, 3])


@pytest.mark.parametrize(
    ("operator", "inputs", "params", "expected"),
    [
        ("resize_nearest", [f32([1, 2])], {"size": (3,)}, f32([1, 2, 2])),
        ("resize_nearest", [SQUARE], {"size": (1, 2)}, f32([[4, 6]])),
        ("resize_linear", [f32([0, 4])], {"size": (4,)}, f32([0, 1, 3, 4])),
        ("resize_linear", [f32([0, 6])], {"size": (4,), "align_corners": True}, f32([0, 2, 4, 6])),
        ("resize_linear", [f32([0, 7, 14, 21])], {"size": (2,), "antialias": True}, f32([5, 16])),
        ("resize_linear", [f32([NAN, 2, INF])], {"size": (1,)}, f32([2])),
        ("avg_pool2d", [SQUARE], {"kernel_size": 2, "ceil_mode": True}, f32([[3, 4.5], [7.5, 9]])),
        ("avg_pool2d", [SQUARE], {"kernel_size": 2, "padding": 1}, f32([[0.25, 1.25], [2.75, 7]])),
        (
            "avg_pool2d",
            [SQUARE],
            {"kernel_size": 2, "padding": 1, "count_include_pad": False},
            f32([[1, 2.5], [5.5, 7]]),
        ),
        ("linspace", [f32(-3e38), f32(3e38)], {"num": 3}, f32([-3e38, 0, 3e38])),
        ("linspace", [0, 1], {"num": 4, "endpoint": False}, np.array([0, 0.25, 0.5, 0.75])),
        ("linspace", [-3, 3], {"num": 5, "dtype": "int8"}, np.int8([-3, -2, 0, 1, 3])),
        ("linspace", [2, 5], {"num": 1}, np.array([2.0])),
        ("arange", [2**60, 2**60 + 3, 2], {}, np.array([2**60, 2**60 + 2])),
        ("arange", [-1, 1.25, 0.75], {"dtype": "int32"}, np.int32([-1, 0, 0])),
        ("arange", [1, 0, 1], {}, np.array([], np.int64)),
        ("interp", [f32([-INF, 1, 2, 5, 7, NAN]), KNOTS, VALUES], {}, f32([1, 3, 5, 3.5, 3, NAN])),
        ("interp", [f32([0, 1]), KNOTS, f32([1, INF, 3])], {}, f32([1, INF])),
        ("searchsorted", [f32([1, 2, 2, NAN]), f32([2, INF, NAN])], {}, np.array([1, 3, 3])),
        ("searchsorted", [f32([1, 2, 2, NAN]), f32([2, 0, NAN])], {"side": "right"}, np.array([3, 0, 4])),
        ("searchsorted", [f32([]), f32(1)], {}, np.array(0)),
    ],
)
def test_values(operator, inputs, params, expected):
    np.testing.assert_array_equal(reference(operator, *inputs, **params), expected, strict=True)


def test_gradients():
    assert reference("resize_linear", f32([0, 0]), size=(4,), cotangent=f32([1, 4, 8, 0])).tolist() == [6, 7]
    pooled = reference("avg_pool2d", SQUARE[:2], kernel_size=2, stride=1, cotangent=f32([[4, 8]]))
    assert pooled.tolist() == [[1, 3, 2]] * 2
    assert reference("linspace", f32(0), f32(1), num=3, cotangent=f32([1, 4, 8])) == (3, 10)
    to_x, to_fp = reference("interp", f32([1, 5, 9]), KNOTS, VALUES, cotangent=f32([2, 4, 8]))
    assert (to_x.tolist(), to_fp.tolist()) == ([4, -2, 0], [1, 2, 11])


@pytest.mark.parametrize(
    ("operator", "inputs", "params"),
    [
        ("arange", [0, 1, 0], {}),
        ("linspace", [0, 1], {"num": -1}),
        ("resize_linear", [SQUARE], {"size": (0,)}),
        ("avg_pool2d", [SQUARE], {"kernel_size": 2, "padding": 2}),
        ("interp", [KNOTS, f32([]), f32([])], {}),
    ],
)
def test_refusals(operator, inputs, params):
    with pytest.raises(Refused):
        reference(operator, *inputs, **params)


def test_a_repeated_knot_proves_nothing():
    assert not judge("interp", f32([4]), f32([0, 4, 4]), KNOTS, output=f32([99])).conclusive


def test_every_generated_pair_has_a_position_on_a_boundary():
    for n, m in {pair for pairs in short_falls() for pair in pairs}:
        assert any(Fraction((2 * i + 1) * n, 2 * m).denominator == 1 for i in range(m))


def test_a_position_that_falls_short_is_named():
    n, m = short_falls()[0][-1]
    x = np.arange(1, n + 1, dtype=np.float32)
    positions = (np.arange(m, dtype=np.float32) + 0.5) * np.float32(n / m)
    verdict = judge("resize_nearest", x, size=(m,), output=x[positions.astype(int)])
    assert (verdict.grade, verdict.cause) == ("wrong", "source-position-rounded")


def test_a_linear_resize_may_round_its_positions_but_not_shift_them():
    x = f32(np.sin(np.arange(300.0) ** 2))
    positions = (np.arange(700, dtype=np.float32) + 0.5) * np.float32(3 / 7) - 0.5
    honest, shifted = (f32(np.interp(positions + shift, np.arange(300), x)) for shift in (0, 1e-3))
    assert judge("resize_linear", x, size=(700,), output=honest).grade == "accurate"
    assert not judge("resize_linear", x, size=(700,), output=shifted).passed


def test_an_accumulated_step_is_named():
    summed = np.cumsum(f32([0] + [0.3] * 999))
    verdict = judge("arange", 0, 299.9, 0.3, dtype="float32", output=summed)
    assert (verdict.grade, verdict.cause) == ("wrong", "step-accumulated")


def test_a_search_that_ignores_nan_is_named():
    verdict = judge("searchsorted", f32([1, NAN, NAN]), f32([0, 2]), output=np.array([3, 3]))
    assert (verdict.grade, verdict.cause) == ("convention", "nan-not-ordered")


@pytest.mark.parametrize(
    ("operator", "params", "side", "share"),
    [
        ("avg_pool2d", {"kernel_size": 3, "stride": 1, "padding": 1}, 1, 1 / 9),
        ("resize_linear", {"size": (400, 400)}, 2, 1),
    ],
)
def test_ties_do_not_leave_a_large_gradient_undecided(operator, params, side, share):
    x = np.zeros((8, 200, 200), np.float32)
    cotangent = f32(np.random.default_rng(0).standard_normal((8, 200 * side, 200 * side)))
    cotangent[:, :3, :3] = 9
    assert reference(operator, x, cotangent=cotangent, **params)[0, 0, 0] == f32(4 * 9 * share)
