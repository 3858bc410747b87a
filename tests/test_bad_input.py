"""Bad input gives an error that names its cause, and odd input that is valid gives the right value."""

from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

from conformance import Refused, UsageError, judge, reference
from conformance.calls import leaves
from conformance.catalogue import OPERATORS

f32, i8, NAN = np.float32, np.int8, np.nan
X, MATRIX, IMAGE = f32([1, 2, 3]), f32([[1, 2, 3], [4, 6, 5]]), np.ones((1, 1, 3, 3), f32)
COLUMN, LONG = np.broadcast_to(f32(1), (10**6, 1)), np.arange(10**5, dtype=f32)


def e4m3(values):
    return f32(values).astype(ml_dtypes.float8_e4m3fn)


@pytest.mark.parametrize(
    ("name", "inputs", "params", "message"),
    [
        ("var", [X], {"where": f32([2, 0, 1])}, "where must hold bool"),
        ("attention", [MATRIX] * 3, {"mask": np.tri(2, dtype=int)}, "mask must hold bool or floats"),
        ("batch_norm", [MATRIX], {"running_mean": X, "running_var": i8(X)}, "running_var must hold floats"),
        ("sum", [None], {}, "x must be an array, not None"),
        ("var", [np.ones((1,) * 40)], {}, "x has 40 axes"),
        ("normalize", [[X, i8(X)]], {"cotangent": [X, X]}, "no gradient"),
        ("remainder", [10**30, X], {}, "x is an integer of more than 64 bits"),
        ("vector_norm", [X], {"ord": NAN}, "ord must be a number"),
        ("hardtanh", [X], {"min_val": NAN}, "min_val must be a number"),
        ("group_norm", [MATRIX], {"groups": True}, "groups must be an integer"),
        ("linspace", [0, 1], {"endpoint": 2}, "endpoint must be True or False"),
        ("histogram", [X], {"range": 3}, "range must be a pair"),
        ("gelu", [X], {"approximate": True}, "approximate must be one of none, tanh"),
        ("crop", [X], {"shape": 1, "position": None}, "needs a position"),
        ("cast", [X], {"dtype": None}, "dtype must be a float or an integer"),
        ("arange", [0, 2, 1], {"dtype": bool}, "dtype must be a float or an integer"),
        ("arange", [0, X, 1], {}, "stop must be a finite number"),
        ("arange", [0, 10**9, 1], {}, "more than 268,435,456 elements"),
        ("linspace", [0, 1], {"num": 10**9}, "num must be at most"),
        ("histogram", [X], {"bins": 10**12}, "bins must be at most"),
        ("resize_linear", [X], {"size": 10**12}, "size must be at most"),
        ("conv2d", [IMAGE, IMAGE], {"padding": 10**12}, "padding must be at most"),
        ("resize_nearest", [MATRIX], {"size": (10**5, 10**5)}, "more than 2,147,483,648 elements"),
        ("cdist", [COLUMN, COLUMN], {}, "more than 2,147,483,648 elements"),
        ("matmul", [np.broadcast_to(f32(1), (2**15, 2**15))] * 2, {}, "steps"),
        ("interp", [LONG] * 3, {"cotangent": LONG}, "each of 100,000 points with each of 100,000 knots"),
    ],
)
def test_a_usage_error_names_its_cause(name, inputs, params, message):
    with pytest.raises(UsageError, match=message):
        reference(name, *inputs, **params)
    with pytest.raises(UsageError, match=message):
        judge(name, *inputs, output=X, **params)


@pytest.mark.parametrize(
    ("name", "inputs", "params", "output"),
    [
        ("interp", [X, f32([3, 1, 2]), X], {}, X),
        ("interp", [X, f32([1, 2, NAN]), X], {"cotangent": X}, (X, X)),
        ("searchsorted", [f32([3, 1, 2]), X], {}, np.arange(3)),
        ("searchsorted", [f32([NAN, 1]), X], {}, np.arange(3)),
        ("cross_entropy", [MATRIX, np.array([0, 2**40])], {}, f32(1)),
        ("cross_entropy", [MATRIX, np.array([-(2**63), 0])], {"cotangent": f32(1)}, MATRIX),
        ("batch_norm", [X[None]], {"running_mean": X, "running_var": X}, (X[None], X, X)),
    ],
)
def test_refused_input_has_no_result(name, inputs, params, output):
    with pytest.raises(Refused):
        reference(name, *inputs, **params)
    assert judge(name, *inputs, output=output, **params).cause == "accepts-refused-input"


@pytest.mark.parametrize(
    ("name", "inputs", "true"),
    [
        ("nextafter", [f32([1]), np.inf], f32([1 + 2**-23])),
        ("xlogy", [0, X], f32([0, 0, 0])),
        ("arctan2", [f32([1]), 0], f32([np.pi / 2])),
        ("remainder", [np.uint64([2**64 - 1]), 2**63 + 1], np.uint64([2**63 - 2])),
        ("arange", [np.int64(1), f32(2), 0.5], np.array([1, 1.5])),
        ("interp", [f32([0, 1.5, 2, 3]), f32([1, 1, 2, 2]), f32([4, 5, 6, 7])], f32([4, 5.5, 7, 7])),
        ("interp", [f32([0, 3, NAN]), f32([1]), f32([4])], f32([4, 4, NAN])),
        ("exp", [e4m3([0, 10])], e4m3([1, NAN])),
        ("add", [e4m3([448, 448]), e4m3([16, 18])], e4m3([448, NAN])),
    ],
)
def test_odd_input_gives_the_right_value(name, inputs, true):
    result = reference(name, *inputs)
    assert result.dtype == true.dtype
    np.testing.assert_array_equal(result.astype(float), true.astype(float))
    assert judge(name, *inputs, output=true).grade == "exact"


@pytest.mark.parametrize(("name", "limit"), [("softmax", [1, 0]), ("log_softmax", [0, -np.inf])])
def test_an_infinite_logit_may_give_nan_or_the_limit(name, limit):
    for output in (limit, [NAN, NAN]):
        verdict = judge(name, f32([np.inf, 0]), output=f32(output))
        assert verdict.passed
        assert not verdict.conclusive


PROBABILITIES = MATRIX / 8
VALID = {
    "quantile": {"q": 0.3},
    "nanquantile": {"q": 0.3},
    "group_norm": {"groups": 1},
    "instance_norm": {"x": IMAGE},
    "matmul": {"y": X},
    "dot": {"y": X},
    "conv2d": {"x": IMAGE, "weight": IMAGE},
    "cross_entropy": {"target": np.array([0, 2])},
    "cast": {"dtype": "float16"},
    "quantize": {"scale": 0.1},
    "ldexp": {"y": i8(X)},
    "crop": {"shape": 1},
    "resize_nearest": {"size": (3, 4)},
    "resize_linear": {"size": (3, 4)},
    "avg_pool2d": {"kernel_size": 2},
    "linspace": {"start": f32(0), "stop": f32(1)},
    "arange": {"start": 0, "stop": 4, "step": 1},
    "interp": {"xp": X, "fp": X},
    "searchsorted": {"x": X},
}
ODD = (None, "?", 0, -1, NAN, 10**12, True, (), (1, 1), X[:0], X[0], i8(X), MATRIX[:, :0], IMAGE)


@pytest.mark.parametrize("name", OPERATORS)
def test_any_argument_gives_a_result_or_an_error_of_the_suite(name):
    operator = OPERATORS[name]

    def use(arguments):
        inputs = [arguments.pop(each) for each in operator.inputs]
        result = next(leaves(reference(name, *inputs, **arguments)))
        if operator.differentiable:
            reference(name, *inputs, cotangent=np.ones(result.shape, f32), **arguments)

    valid = dict.fromkeys(operator.inputs, PROBABILITIES) | VALID.get(name, {})
    use(dict(valid))
    for argument in (*operator.inputs, *operator.parameters):
        for value in ODD:
            with suppress(UsageError, Refused):
                use(valid | {argument: value})
