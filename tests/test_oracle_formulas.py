"""The oracle's formulas on single numbers, against values worked out by hand and finite differences."""

import math

import ml_dtypes
import numpy as np
import oracle
import pytest
from test_oracle import INF, NAN, array, assert_same, case

from conformance.catalogue import OPERATORS

LEAST = 5e-324


def test_it_covers_the_catalogue():
    assert OPERATORS.keys() <= oracle.FORMULAS.keys() | oracle.ON_ARRAYS.keys()


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        case("sum", [1e308, NAN, LEAST, -1e308], LEAST, where=np.array([True, False, True, True])),
        case("prod", [2.0**1000, 2.0**1000, 3, 2.0**-1000, 2.0**-1000], 3),
        case("prod", array([2**32 + 1, 2**32], "int64"), array(2**32, "int64")),
        case("ptp", array([-128, 127], "int8"), array(-1, "int8")),
        case("argmax", [1, NAN, INF, NAN], array(1, "int64")),
        case("nanvar", [[1, NAN, 3], [NAN, NAN, 3]], [2, NAN], axis=1, ddof=1),
        case("quantile", [3, 1, INF], 3, q=0.5),
        case("quantile", [1, 2, 4, 8], 1.25, q=0.25, method="weibull"),
        case("corrcoef", [[1, 2, 3], [1, 3, 2]], [[1, 0.5], [0.5, 1]]),
        case("vector_norm", [3e300, 4e300, 5e300], 6e300, ord=3),
        case("histogram", [0, 0.1, 0.3, 1], array([1, 1, 1, 0, 0, 0, 0, 0, 0, 1], "int64")),
        case("logsumexp", [0, -700], math.exp(-700)),
        # 1 - 1 / sqrt(1 + eps), which is 0 at any precision below 1,000 bits
        case("layer_norm", [-1, 1], [2.0**-1001, 2], eps=2.0**-1000, bias=array([1, 1])),
        # x / 2 is a tie, which the next term of the series breaks upward
        case("gelu", [LEAST, -LEAST, -3 * LEAST, -INF], [LEAST, -0.0, -LEAST, -0.0]),
        case("power", [3.0**34, -8, -0.0], [3.0**17, NAN, 0], y=0.5),
        case("power", [4], [0], y=-537.5),  # half of the least float: a tie, reached through a logarithm
        case("remainder", [-1, 2, -1e-300], [1, 0, 2], y=2),
        case("maximum", [-0.0, 0, NAN], [0, 0, NAN], y=array([0, -0.0, 1])),
        case("add", array([1], "float16"), array([1 + 2.0**-10], "float16"), y=2.0**-11 + 2.0**-60),
        case(
            "cast", [464, 465, 2.0**-10], array([448, NAN, 0], ml_dtypes.float8_e4m3fn), dtype="float8_e4m3fn"
        ),
        case("cast", [61439, 61440], array([57344, INF], ml_dtypes.float8_e5m2), dtype="float8_e5m2"),
        case("cast", array([2**60 + 2**36 + 1], "int64"), array([2**60 + 2**37], "float32"), dtype="float32"),
        case("frexp", [LEAST, -3, INF], (array([0.5, -0.75, INF]), array([-1073, 2, 0], "int32"))),
        case("nextafter", [0, 1, -LEAST], [LEAST, 1 + 2.0**-52, -0.0], y=array([2])),
        case("sinc", [1e300, 0, 0.5], [0, 1, 2 / math.pi]),
        case("erfinv", [1, 2, -LEAST], [INF, NAN, -LEAST]),
        case("digamma", [1, -1, -0.0], [-np.euler_gamma, NAN, INF]),
        case("resize_linear", [0, 4], [0, 1, 3, 4], size=(4,)),
        case("resize_linear", [0, 7, 14, 21], [5, 16], size=(2,), antialias=True),
    ],
)
def test_values(operator, arguments, expected):
    assert_same(oracle.forward(operator, arguments), expected)


def test_gradients_cancel_exactly_and_lean_either_way():
    x, huge = array([1e-300, 3e-300, 8e-300]), np.full(3, 1e300)
    assert not oracle.backward("layer_norm", {"x": x, "eps": 0}, huge)[0].any()
    assert not oracle.backward("softmax", {"x": x * 1e300}, huge)[0].any()
    slopes = [oracle.backward("relu", {"x": array([-1, 0, 1])}, np.ones(3), lean)[0] for lean in (-1, 1)]
    assert np.array_equal(slopes, [[0, 0, 1], [0, 1, 1]])


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.1, 0.9, shape)


X, Y = draw(2, 3), draw(2, 3, seed=1)
ARGUMENTS = {
    **{name: {"x": X, "y": Y} for name, each in oracle.FORMULAS.items() if "y" in each.gradients},
    **{name: {"x": X, "target": Y} for name in ("kl_div", "mse_loss", "binary_cross_entropy")},
    **{name: {"x": X - 0.5} for name in ("elu", "selu", "leaky_relu", "cbrt", "gammaln", "digamma")},
    "binary_cross_entropy_with_logits": {"x": X, "target": Y, "pos_weight": draw(3)},
    "huber_loss": {"x": X, "target": Y, "delta": 0.2},
    "cross_entropy": {"x": X, "target": np.array([1, 2]), "weight": draw(3), "label_smoothing": 0.1},
    "arccosh": {"x": X + 1},
    "vector_norm": {"x": X - 0.5, "ord": 2.5},
    "trapezoid": {"y": X, "x": draw(3)},
    "group_norm": {"x": draw(1, 4, 2), "groups": 2, "weight": draw(4), "bias": draw(4)},
    "instance_norm": {"x": draw(1, 2, 3)},
    "dot": {"x": X, "y": draw(3)},
    "conv2d": {"x": draw(1, 2, 2, 2), "weight": draw(2, 1, 2, 2), "groups": 2, "padding": 1},
    "attention": {"query": X, "key": Y, "value": draw(2, 2), "causal": True},
    "lerp": {"x": X, "y": Y, "weight": draw(3)},
    "ldexp": {"x": X, "y": 3},
    "resize_nearest": {"x": X, "size": (5,)},
    "resize_linear": {"x": X, "size": (3, 2), "antialias": True},
    "avg_pool2d": {"x": draw(1, 3, 4), "kernel_size": 3, "padding": 1, "ceil_mode": True},
    "linspace": {"start": draw(), "stop": 3, "num": 4},
    "interp": {"x": X, "xp": array([0, 0.5, 0.8]), "fp": draw(3)},
}


@pytest.mark.parametrize("operator", [name for name, each in oracle.FORMULAS.items() if each.gradients])
def test_gradients_match_finite_differences(operator):
    arguments, step = ARGUMENTS.get(operator, {"x": X}), 2.0**-24
    cotangent = draw(*oracle.forward(operator, arguments).shape, seed=2)
    names = [
        name
        for name in oracle.FORMULAS[operator].gradients
        if np.ndim(arguments.get(name)) or name == "start"
    ]
    for name, gradient in zip(names, oracle.backward(operator, arguments, cotangent), strict=True):
        direction = draw(*gradient.shape, seed=3)
        ahead, behind = (
            oracle.forward(
                operator, arguments | {name: np.asarray(arguments[name] + side * step * direction)}
            )
            for side in (1, -1)
        )
        slope = np.sum((ahead - behind) * cotangent) / (2 * step)
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-7)
