"""Normalisation layers, softmax, attention, distances, convolution and losses."""

import math

import ml_dtypes
import numpy as np
import pytest

import conformance
from conformance.errors import UsageError
from conformance.references.ball import Refused

F32, BF16, INF = np.float32, ml_dtypes.bfloat16, math.inf
LOG2E = F32(math.log2(math.e))


def f32(values):
    return np.array(values, F32)


def normal(*shape, seed=0, dtype=F32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


IMAGE = f32([[[[1, 2, 3], [4, 5, 6]]]])
HEAD = f32([[0, 0]] * 2), f32([[1, 2], [3, 4], [5, 6]]), f32([[3], [6], [12]])


@pytest.mark.parametrize(
    ("name", "inputs", "params", "expected"),
    [
        ("l2_normalize", [[3, 4]], {}, [0.6, 0.8]),
        ("l2_normalize", [[3, 4]], {"eps": 8}, [0.375, 0.5]),
        ("rms_norm", [[1e20, -1e20]], {"weight": f32([2, 3])}, [2, -3]),
        ("layer_norm", [[1, 7]], {"eps": 7, "weight": f32([4, 8]), "bias": f32([1, 1])}, [-2, 7]),
        ("group_norm", [[[0, 2, 10, 30]]], {"groups": 2, "eps": 0}, [[-1, 1, -1, 1]]),
        ("instance_norm", [[[[0, 2], [30, 10]]]], {"eps": 0}, [[[-1, 1], [1, -1]]]),
        ("softmax", [[1000, -INF, 1000]], {}, [0.5, 0, 0.5]),
        ("softmax", [[-INF, -INF]], {}, [math.nan] * 2),
        ("log_softmax", [[0, -60]], {}, [-math.exp(-60), -60]),
        ("cdist", [[[1e7, 0]], [[1e7 + 3, 4], [1e7, 0]]], {}, [[5, 0]]),
        ("pairwise_distance", [[1, 2], [0, 4]], {"p": 1, "eps": 0.5}, 3),
        ("dot", [[[1, 2]], [[[1], [1]], [[3], [4]]]], {}, [[[3], [11]]]),
        ("conv2d", [IMAGE, [[[[1, 10]]]]], {"padding": (0, 1), "stride": (1, 2)}, [[[[10, 32], [40, 65]]]]),
        ("conv2d", [IMAGE, [[[[1, 10]]]]], {"dilation": 2, "bias": f32([0.5])}, [[[[31.5], [64.5]]]]),
        ("attention", HEAD, {}, [[7], [7]]),
        ("attention", HEAD, {"causal": True}, [[3], [4.5]]),
        ("attention", HEAD, {"mask": np.array([[0, 1, 1], [0, 0, 0]], bool)}, [[9], [0]]),
        ("binary_cross_entropy", [[0, 1, 1], [1, 1, 0.25]], {"reduction": "none"}, [100, 0, 75]),
        ("binary_cross_entropy_with_logits", [[-60, INF], [0, 1]], {"reduction": "sum"}, math.exp(-60)),
        ("kl_div", [[[-INF, -3]], [[0, 1]]], {"reduction": "batchmean"}, 3),
        ("mse_loss", [[1, 5], [0, 2]], {}, 5),
        ("huber_loss", [[1, -5], [0, 0]], {"delta": 2, "reduction": "none"}, [0.5, 8]),
    ],
)
def test_values_worked_out_on_paper(name, inputs, params, expected):
    got = conformance.reference(name, *map(f32, inputs), **params)
    np.testing.assert_array_equal(got, f32(expected), strict=True)


def test_running_statistics_take_the_unbiased_variance():
    running = {"running_mean": f32([10]), "running_var": f32([4])}
    y, mean, var = conformance.reference("batch_norm", f32([[0], [4]]), **running, momentum=0.25, eps=0)
    assert (y.tolist(), mean.tolist(), var.tolist()) == ([[-1], [1]], [8], [5])


def test_cross_entropy_divides_by_the_weights_that_count():
    x, target = f32([[0, -200], [-100, 0], [math.nan, 0]]), np.array([1, 0, -100])
    assert conformance.reference("cross_entropy", x, target, weight=f32([1, 3])) == (3 * 200 + 100) / 4


@pytest.mark.parametrize(
    ("name", "inputs", "params", "error"),
    [
        ("batch_norm", [f32([[1, 2]])], {}, Refused),
        ("binary_cross_entropy", [f32([1.5]), f32([1])], {}, Refused),
        ("cross_entropy", [f32([[1, 2]]), np.array([2])], {}, Refused),
        ("batch_norm", [f32([[1], [2]])], {"training": False}, UsageError),
        ("layer_norm", [f32([1, 2])], {"weight": f32([1])}, UsageError),
        ("group_norm", [f32([[1, 2, 3]])], {"groups": 2}, UsageError),
        ("conv2d", [IMAGE, np.ones((1, 1, 3, 3), F32)], {}, UsageError),
        ("attention", HEAD, {"mask": np.ones((3, 3), bool)}, UsageError),
    ],
)
def test_calls_without_a_result(name, inputs, params, error):
    with pytest.raises(error):
        conformance.reference(name, *inputs, **params)


def flash(query, key, value, g, *, block=16, rescales=True, blocks=None):
    """Causal attention by blocks of keys, with exp2, and its backward pass from the saved logsumexp."""
    dtype = query.dtype
    q, k, v, g = (each.astype(F32) for each in (query, key, value, g))
    scale = F32(q.shape[-1] ** -0.5)
    scores = np.where(np.tri(len(q), len(k), dtype=bool), q @ k.T * (scale * LOG2E), -INF)

    def stored(x):
        return x.astype(dtype).astype(F32)

    peak, total, out = np.full((len(q), 1), -INF, F32), F32(0), F32(0)
    for start in range(0, len(k), block)[:blocks]:
        tile = scores[:, start : start + block]
        top = np.maximum(peak, tile.max(1, keepdims=True))
        terms, decay, peak = np.exp2(tile - top), np.exp2(peak - top), top
        total = total * decay + terms.sum(1, keepdims=True)
        out = out * (decay if rescales else 1) + stored(terms) @ v[start : start + block]
    out = stored(out / total)
    weights = np.exp2(scores - (peak + np.log2(total)))
    slopes = stored(weights * (g @ v.T - (g * out).sum(1, keepdims=True)))
    gradients = slopes @ k * scale, slopes.T @ q * scale, stored(weights).T @ g
    return out.astype(dtype), tuple(each.astype(dtype) for each in gradients)


def head(dtype, spread=1):
    return [(normal(49, 16, seed=seed) * (spread if seed < 2 else 1)).astype(dtype) for seed in range(4)]


@pytest.mark.parametrize("spread", [1, 4])
@pytest.mark.parametrize("dtype", [F32, BF16, np.float16])
def test_blockwise_attention_passes(dtype, spread):
    *inputs, g = head(dtype, spread)
    out, gradients = flash(*inputs, g)
    for verdict in (
        conformance.judge("attention", *inputs, causal=True, output=out),
        conformance.judge("attention", *inputs, causal=True, output=gradients, cotangent=g),
    ):
        assert verdict.passed and verdict.conclusive
        assert verdict.grade == ("accurate" if dtype is F32 else "lossy")


@pytest.mark.parametrize("fault", [{"rescales": False}, {"blocks": 3}])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_faults_of_blockwise_attention_fail(dtype, fault):
    *inputs, g = head(dtype)
    assert not conformance.judge("attention", *inputs, causal=True, output=flash(*inputs, g, **fault)[0])


def test_float32_attention_on_ten_bit_products_fails():
    *inputs, g = head(F32)
    out, _ = flash(*(each.astype(np.float16).astype(F32) for each in inputs), g)
    assert not conformance.judge("attention", *inputs, causal=True, output=out)


def test_online_softmax_passes_and_an_unshifted_one_is_named():
    x = np.sort(normal(4, 200)) * 3 + 86  # every element is a new peak
    peak, total = x[:, 0], np.zeros(4, F32)
    for column in x.T:
        total, peak = total * np.exp(peak - column) + 1, column
    assert conformance.judge("softmax", x, output=np.exp(x - peak[:, None]) / total[:, None])
    shifted_late = np.exp(x - (peak + np.log(total))[:, None])
    assert conformance.judge("softmax", x, output=shifted_late)
    with np.errstate(all="ignore"):
        verdict = conformance.judge("softmax", x, output=np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert (verdict.grade, verdict.cause) == ("wrong", "no-max-subtraction")


@pytest.mark.parametrize("offset", [0, 300])
def test_fused_layer_norm_backward(offset):
    x, g, weight = normal(6, 40) + offset, normal(6, 40, seed=1), normal(40)
    gain = 1 / np.sqrt(x.var(1, keepdims=True) + F32(1e-5))
    unit, pull = (x - x.mean(1, keepdims=True)) * gain, g * weight

    def verdict(count):
        dx = (pull - (pull.sum(1, keepdims=True) + unit * (pull * unit).sum(1, keepdims=True)) / count) * gain
        output = dx, (g * unit).sum(0), g.sum(0)
        return conformance.judge("layer_norm", x, weight=weight, bias=weight, output=output, cotangent=g)

    assert verdict(40).grade == "accurate"
    assert not verdict(39)


def test_distances_by_matrix_product_are_named():
    x, y = normal(5, 8) + 1000, normal(3, 8) + 1000
    squares = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
    assert conformance.judge("cdist", x, y, output=np.sqrt(squares)).cause == "distance-by-matrix-product"


def test_equal_weights_on_a_masked_row_are_named_in_the_gradient():
    query, key, value, g = (normal(2, 3, seed=seed) for seed in range(4))
    output = np.zeros_like(query), np.zeros_like(key), np.tile(g.sum(0) / 2, (2, 1))
    verdict = conformance.judge(
        "attention", query, key, value, mask=np.zeros((2, 2), bool), output=output, cotangent=g
    )
    assert verdict.cause == "masked-row-gives-equal-weights"


def test_a_row_with_nan_and_no_cotangent_may_have_either_gradient():
    x, target = np.float32([[1, np.nan], [0, 0]]), np.array([0, 1])

    def passes(first, weight):
        options = {"reduction": "none", "cotangent": np.float32([weight, 1])}
        output = np.float32([[first, first], [0.5, -0.5]])
        return conformance.judge("cross_entropy", x, target, output=output, **options).passed

    assert [passes(0, 0), passes(np.nan, 0), passes(np.nan, 1), passes(0, 1)] == [True, True, True, False]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_mean_loss_whose_weights_are_all_zero_demands_no_gradient(smoothing):
    x, nans = np.float32([[-2, 5], [1, 7]]), np.full((2, 2), np.nan, np.float32)

    def verdict(target, weight, **params):
        params |= {"weight": np.float32(weight), "label_smoothing": smoothing, "cotangent": np.float32(1)}
        return conformance.judge("cross_entropy", x, np.array(target), output=nans, **params)

    assert verdict([1, 1], [0, 0]).passed and not verdict([1, 1], [0, 0]).conclusive
    assert not verdict([1, 1], [0, 1]).passed
    assert not verdict([1, 1], [0, 0], reduction="sum").passed
    assert not verdict([-100, -100], [1, 1]).passed
