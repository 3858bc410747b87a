"""Folds, selections and gathers of the engine, on both back ends, against plain NumPy on whole numbers."""

import numpy as np
import pytest

import conformance
from conformance.references.ball import Input, choose, sqrt, with_slopes
from conformance.references.cpu.host import HOST
from conformance.references.formats import DTYPES
from conformance.references.gpu.card import Card
from conformance.references.gpu.emulation import Emulator
from conformance.references.gradients import backward
from conformance.references.truth import Truth

FOLDS = {
    "max": (lambda x, axis: x.max(axis), np.max),
    "min": (lambda x, axis: x.min(axis), np.min),
    "prod": (lambda x, axis: x.prod(axis), np.prod),
    "cummax": (lambda x, axis: x.cummax(axis), np.maximum.accumulate),
    "cumprod": (lambda x, axis: x.cumprod(axis), np.cumprod),
}


def evaluate(formula, *arrays, device=HOST, dtype="float64"):
    inputs = [Input(each.shape, (), each.dtype) for each in arrays]
    truth = Truth(dict(zip(inputs, arrays, strict=True)), device=device)
    return np.asarray(truth.rounded(formula(*inputs), DTYPES[dtype]))


def gradient(formula):
    return lambda g, x, *rest: backward([formula(x, *rest)], [g], [x])[0]


@pytest.fixture(scope="module", params=["cpu", "emulated"])
def device(request):
    return HOST if request.param == "cpu" else Card(Emulator())


@pytest.mark.parametrize("name", FOLDS)
def test_folds(name, device):
    ours, theirs = FOLDS[name]
    x = np.random.default_rng(0).choice([-2.0, -1, -0.5, -1, -0.5, -2], (70, 300))
    x[3, 5], x[9, 250] = np.nan, -np.inf
    for axis in (0, 1):
        got = evaluate(lambda x, axis=axis: ours(x, axis), x, device=device)
        assert np.array_equal(got, theirs(x, axis), equal_nan=True)


def test_a_product_may_leave_the_range_and_return():
    assert evaluate(lambda x: x.prod(), np.repeat([2.0**900, 2.0**-900, 3], 2)) == 9
    assert evaluate(lambda x: x.prod(), np.zeros(0)) == 1


def test_gradients_of_folds():
    x, one = np.array([2.0, 5, 3]), np.ones(())
    assert evaluate(gradient(lambda x: x.max()), one, x).tolist() == [0, 1, 0]
    assert evaluate(gradient(lambda x: x.prod()), one, x).tolist() == [15, 6, 10]
    assert evaluate(gradient(lambda x: x.cumprod(0)), np.ones(3), x).tolist() == [21, 8, 10]


def test_the_branch_not_taken_stays_out_of_the_gradient():
    def formula(x):
        return choose(x > 0, sqrt(x), choose(x < -2, with_slopes(x, (x, 1 / (x + 1))), 3 * x))

    assert evaluate(gradient(formula), np.ones(4), np.array([4.0, 0, -1, -3])).tolist() == [0.25, 3, 3, -0.5]


def test_computed_indices_have_a_gradient():
    picks, g = np.array([[2, 2, 0], [1, 3, 1]]), np.array([[1.0, 2, 4], [8, 16, 32]])
    got = evaluate(gradient(lambda x, picks: x.take({1: picks * 1 + 0})), g, np.zeros((2, 4)), picks)
    assert got.tolist() == [[4, 0, 3, 0], [0, 40, 0, 16]]


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3fn"])
def test_every_8_bit_float_is_read_and_written(dtype, device):
    x = np.arange(256, dtype=np.uint8).view(DTYPES[dtype])
    for result in ("float64", dtype):
        got = evaluate(lambda x: -x, x, device=device, dtype=result)
        assert np.array_equal(got.astype(float), -x.astype(float), equal_nan=True)


def test_a_large_broadcast_is_stored_in_every_lane():
    x = np.zeros(2**19, np.float32)
    got = conformance.reference("trapezoid", x, cotangent=np.array(2, np.float32))
    assert np.all(got[1:-1] == 2)
