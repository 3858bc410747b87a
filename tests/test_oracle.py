"""The oracle judges the suite, so here it meets values worked out by hand."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import oracle
import pytest

INF, NAN = math.inf, math.nan
TWO = Fraction(2)
FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


def array(values, dtype=np.float64):
    return np.array(values, dtype)


def assert_same(got, expected):
    """Equal in structure, dtype, shape, value and the sign of zero."""
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape, str(got.tolist())) == (
            expected.dtype,
            expected.shape,
            str(expected.tolist()),
        )
    else:
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", FLOATS)
def test_round_to_at_ties_subnormals_and_overflow(dtype, sign):
    info = ml_dtypes.finfo(dtype)
    ulp, least, largest = (Fraction(float(v)) for v in (info.eps, info.smallest_subnormal, info.max))
    normal, threshold, nudge = TWO**info.minexp, (largest + TWO**info.maxexp) / 2, TWO**-1200
    for value, expected in [
        (1 + ulp / 2, 1),
        (1 + ulp / 2 + nudge, 1 + ulp),
        (1 + 3 * ulp / 2, 1 + 2 * ulp),
        (1 + 3 * ulp / 2 - nudge, 1 + ulp),
        (1 - ulp / 4, 1),
        (1 - ulp / 4 - nudge, 1 - ulp / 2),
        (least / 2, 0),
        (least / 2 + nudge, least),
        (3 * least / 2, 2 * least),
        (normal - least / 2, normal),
        (threshold - nudge, largest),
        (threshold, INF),
        (largest**2, INF),
    ]:
        assert_same(np.asarray(oracle.round_to(sign * value, dtype)), array(sign * float(expected), dtype))


def test_round_to_agrees_with_integer_division():
    for top, bottom in np.random.default_rng(0).integers(1, 2**62, (300, 2)).tolist():
        assert oracle.round_to(Fraction(top, bottom), np.float64) == top / bottom


def case(operator, x, expected, **arguments):
    x, expected = (v if isinstance(v, np.ndarray | tuple) else array(v) for v in (x, expected))
    return pytest.param(operator, {"x": x, **arguments}, expected, id=operator)


SQUARE = [[1, 2], [3, 4]]
TEN = range(10)


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        case("sum", [1e308, 1e308, 5e-324, -1e308, -1e308], 5e-324),
        case("sum", [[INF, -INF], [INF, -1], [-0.0, -0.0], [1, -1]], [NAN, INF, -0.0, 0], axis=1),
        case("sum", [], 0),
        case("sum", array([255, 255], "uint8"), array(510, "uint64")),
        case("sum", array([2**63 - 1, 1], "int64"), array(-(2**63), "int64")),
        case("mean", array(SQUARE, "int8"), [[2, 3]], axis=0, keepdims=True),
        case("mean", [], NAN),
        case("var", [1e15 + 1, 1e15 + 2, 1e15 + 3, 1e15 + 4], 2, ddof=1.5),
        case("var", [[1, 2], [1, 1]], [INF, NAN], axis=1, ddof=3),
        case("var", [1, 2], [0, 0], axis=()),
        case("var", 7, 0),
        case("std", [-1e308, 1e308], 1e308),
        case("std", [0, 2], math.sqrt(2), ddof=1),
        case("cumsum", [[1e16, 1], [1, -1e16]], [1e16, 1e16, 1e16 + 2, 2]),
        case("sort", [NAN, 0, INF, -0.0, -1], [-1, 0, -0.0, INF, NAN]),
        case("matmul", SQUARE, [17, 39], y=array([5, 6])),
        case("matmul", [INF, 1], [NAN, INF], y=array([[0, 5e-324], [1, 1]])),
        case("matmul", array([100], "int8"), array(44, "int8"), y=array([3], "int8")),
        case("round", [0.5, 1.5, 2.5, -0.5, -INF], [0, 2, 2, -0.0, -INF]),
        case("round", [0.125, 2.675, 1e308], [0.12, 2.67, 1e308], decimals=2),
        case("round", array([15, 25, 127], "int8"), array([20, 20, -126], "int8"), decimals=-1),
        case(
            "average",
            SQUARE,
            (array([1.75, 3.75]), array([4, 4])),
            axis=1,
            weights=array([1, 3]),
            returned=True,
        ),
        case("average", [SQUARE], [2], axis=(2, 1), weights=array([[0, 0], [1, 0]])),
        case("cosine_similarity", [[3, 4], [0, 0]], [0.96, NAN], y=array([4, 3])),
        case("cosine_similarity", [1, 1, 1, 1], 1, y=array([1])),
        case("cosine_similarity", [3, 4], 0.5, y=array([30, 40]), eps=10),
        case("normalize", [1, 2, 3], [8, 10, 12], ddof=1, scale=2, shift=10),
        case("normalize", [0, 6], [-0.6, 0.6], eps=16),
        case("normalize", [1, 7], [0.2, 1.4], mean=0),
        case("normalize", [5, 5], [3, 3], shift=3),
        case("normalize", [1, 2], [3, 3], ddof=2, eps=1, shift=3),
        case("normalize", [-1, 1], [2.0**-1001, 2], eps=2.0**-1000, shift=1),
        case("normalize", SQUARE, [[0.25, -0.25], [0, 0]], stddev=array([[-2], [0]])),
        case("normalize", [0, 10], [-1, 1], stddev=-3, eps=16, ddof=9),
        case(
            "normalize", [-5, 1, 900, -INF], array([-3, 1, 127, -128], "int8"), mean=0, stddev=2, dtype="int8"
        ),
        case("normalize", array([2**62, 2**62 + 1], "int64"), array([-1, 1], "float32")),
        case("slice", TEN, [3, 4, 5, 6], rel_start=0.35, rel_shape=0.35),
        case("slice", TEN, [9, 9, 9, 0, 1, 2], rel_start=-0.25, shape=5, out_of_bounds="pad", fill=9),
        case("slice", SQUARE, [[2]], start=(1, 0), end=(2, 1), axis=(1, 0)),
        case("crop", TEN, [3, 4, 5, 6, 7], shape=5),
        case("crop", TEN, [2, 3, 4, 5, 6], shape=5, rounding="truncate"),
        case("crop", SQUARE, [[2], [4]], shape=(0, 1), position=1),
    ],
)
def test_values(operator, arguments, expected):
    assert_same(oracle.forward(operator, arguments), expected)


def test_a_batch_pools_elements_not_samples():
    arguments = {"x": [array([4]), array([0, 0, 0])], "batch": True, "ddof": 1}
    assert_same(oracle.forward("normalize", arguments), [array([1.5]), array([-0.5] * 3)])


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("constant", [9, 9, 0, 1, 2, 3, 9, 9]),
        ("trim_to_shape", [0, 1, 2, 3]),
        ("edge", [0, 0, 0, 1, 2, 3, 3, 3]),
        ("reflect", [1, 0, 0, 1, 2, 3, 3, 2]),
        ("reflect_101", [2, 1, 0, 1, 2, 3, 2, 1]),
        ("wrap", [2, 3, 0, 1, 2, 3, 0, 1]),
    ],
)
def test_policies(policy, expected):
    arguments = {"x": array(range(4)), "start": -2, "end": 6, "out_of_bounds": policy, "fill": 9}
    assert_same(oracle.forward("slice", arguments), array(expected))


def test_refusals():
    with pytest.raises(ValueError, match="window"):
        oracle.forward("slice", {"x": array([1, 2]), "end": 3})
    with pytest.raises(ZeroDivisionError):
        oracle.forward("average", {"x": array([1, 2, 3, 4]), "weights": array([1e30, 1, -1e30, -1])})


def draw(*shape):
    """Distinct multiples of 1/8, so that a small step is exact and keeps their order."""
    return (np.random.default_rng(shape).permutation(40)[: math.prod(shape)].reshape(shape) - 12.0) / 8


def leaves(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        ("sum", {"x": draw(2, 3), "axis": 0}),
        ("mean", {"x": draw(2, 3), "axis": 1, "keepdims": True}),
        ("var", {"x": draw(2, 3), "axis": 1, "ddof": 0.5}),
        ("std", {"x": draw(2, 3), "ddof": 1}),
        ("cumsum", {"x": draw(2, 3), "axis": 1}),
        ("cumsum", {"x": draw(2, 3)}),
        ("sort", {"x": draw(4, 2), "axis": 0}),
        ("matmul", {"x": draw(2, 1, 2, 3), "y": draw(2, 3, 1)}),
        ("matmul", {"x": draw(3), "y": draw(3, 2)}),
        ("average", {"x": draw(2, 2, 3), "weights": draw(3, 2), "axis": (2, 0)}),
        ("average", {"x": draw(2, 3), "weights": draw(2, 3) + 2, "axis": 1}),
        ("cosine_similarity", {"x": draw(2, 3), "y": draw(3)}),
        ("cosine_similarity", {"x": draw(2, 3) / 16, "y": draw(2, 1) + 3, "eps": 1}),
        ("normalize", {"x": draw(2, 3), "axis": 1, "ddof": 1, "eps": 0.5, "scale": 3}),
        ("normalize", {"x": draw(2, 3), "mean": draw(2, 1)}),
        ("normalize", {"x": draw(2, 3), "stddev": draw(1, 3), "eps": 0.5}),
        ("normalize", {"x": [draw(2, 3), draw(2, 1)], "axis": 1, "batch": True}),
        ("normalize", {"x": [draw(3), draw(4)]}),
        ("slice", {"x": draw(3, 2), "start": (-4, 1), "shape": (9, 2), "out_of_bounds": "reflect"}),
        ("crop", {"x": draw(3, 2), "shape": (5, 1), "out_of_bounds": "pad"}),
    ],
)
def test_gradients_match_finite_differences(operator, arguments):
    step = 2.0**-17
    output = oracle.forward(operator, arguments)
    cotangents = [draw(*out.shape) for out in leaves(output)]
    gradients = oracle.backward(
        operator, arguments, cotangents if isinstance(output, list) else cotangents[0]
    )

    def loss(x, index, change):
        x[index] += change
        outputs = leaves(oracle.forward(operator, arguments))
        x[index] -= change
        pairs = zip(np.concatenate(outputs, None), np.concatenate(cotangents, None), strict=True)
        return sum(Fraction(out) * Fraction(g) for out, g in pairs)

    inputs = [x for name in ("x", "y", "weights") if name in arguments for x in leaves(arguments[name])]
    for x, dx in zip(inputs, [dx for gradient in gradients for dx in leaves(gradient)], strict=True):
        assert dx.shape == x.shape
        for index in np.ndindex(x.shape):
            slope = (loss(x, index, step) - loss(x, index, -step)) / Fraction(2 * step)
            # The outputs are rounded (2**-53 / step) and most are curved (step**2).
            assert dx[index] == pytest.approx(float(slope), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(
    ("operator", "arguments", "cotangent", "expected"),
    [
        ("std", {"x": array([2, 2])}, 1, [NAN, NAN]),
        ("normalize", {"x": array([2, 2])}, [1, 3], [NAN, NAN]),
        ("normalize", {"x": array([1, 3]), "ddof": 0.5}, [1, 7], [0, 0]),
        ("sort", {"x": array([5, NAN, 5, 1])}, [1, 2, 3, 4], [2, 4, 3, 1]),
        ("round", {"x": array([0.3])}, [1], [0]),
    ],
)
def test_gradients_that_differences_cannot_show(operator, arguments, cotangent, expected):
    assert_same(oracle.backward(operator, arguments, array(cotangent)), (array(expected),))
