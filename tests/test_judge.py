"""`judge`, `reference` and `assert_conforms`, as users call them."""

import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import conformance
from conformance import UsageError, judge, reference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 50)).astype(np.float32)


def f32(*values):
    return np.array(values, np.float32)


def found(verdict):
    return verdict.grade, verdict.cause


def test_the_grades_in_order():
    true = reference("var", X, axis=1)
    assert found(judge("var", X, axis=1, output=true)) == ("exact", None)
    near = judge("var", X, axis=1, output=np.nextafter(true, 9))
    assert (near.grade, near.passed, near.conclusive) == ("accurate", True, True)
    assert 0.5 < near.ulps <= 1.5
    assert found(judge("var", X, axis=1, output=X.var(1, ddof=1))) == ("convention", "default-ddof-1")
    assert found(judge("var", X, axis=1, output=np.full(6, 42, np.float32))) == ("wrong", "unexplained")
    assert found(judge("var", X, axis=1, output=true[:, None])) == ("wrong", "wrong-shape")
    assert found(judge("var", X, axis=1, output=true.astype(float))) == ("wrong", "wrong-dtype")


def test_the_tight_budget_is_the_documented_formula():
    x, ulp = np.full(1024, 1 + 2.0**-23, np.float32), 2.0**-13

    def off_by(ulps):
        return judge("sum", x, output=np.float32(1024 + (1 + ulps) * ulp))

    assert off_by(18).grade == "accurate"  # 8 + 10 roundings of 2**-24 * 1024, doubled
    assert found(off_by(19)) == ("lossy", "summation-order")
    assert off_by(1023).passed
    assert not off_by(1026).passed


def test_strict_refuses_lossy():
    x = np.full(2**16, 0.1, np.float32)
    drifted = np.add.accumulate(x)[-1]
    assert judge("sum", x, output=drifted).passed
    assert not judge("sum", x, output=drifted, strict=True).passed


def test_a_wrong_ddof_does_not_hide_in_a_long_row():
    x = RNG.normal(size=(4, 20001)).astype(np.float32)
    assert found(judge("var", x, axis=1, ddof=1, output=x.var(1))) == ("convention", "ddof-ignored")


def test_the_final_store_is_never_doubled():
    x = RNG.normal(size=(300, 7)).astype(ml_dtypes.bfloat16)
    wide = x.astype(np.float32).mean(1)
    truncated = (wide.view(np.uint32) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)
    assert judge("mean", x, axis=1, output=wide.astype(ml_dtypes.bfloat16)).passed
    assert found(judge("mean", x, axis=1, output=truncated)) == ("wrong", "truncating-store")


def test_16_bit_intermediates_fail_until_they_are_declared():
    x = RNG.normal(3, 1, size=(300, 7)).astype(np.float16)
    verdict = judge("var", x, axis=1, output=x.var(1))
    assert (verdict.passed, verdict.cause, verdict.likely) == (False, "16-bit-intermediates", True)
    assert judge("var", x, axis=1, output=x.var(1), intermediates="float16").passed


def test_a_narrow_accumulator_fails_until_it_is_declared():
    x = np.ones(3000, np.float16)
    assert found(judge("sum", x, output=np.float16(2048))) == ("wrong", "narrow-accumulator")
    assert judge("sum", x, output=np.float16(2048), accumulator=np.float16).passed


def test_overflow_excuses_only_what_overflow_gives():
    x = f32(2e38, 2e38)
    verdict = judge("mean", x, output=np.float32(np.inf))
    assert (*found(verdict), verdict.conclusive) == ("lossy", "intermediate-overflow", False)
    assert not judge("mean", x, output=np.float32(42)).passed
    assert not judge("mean", f32(1, 2), output=np.float32(np.inf)).passed
    assert found(judge("normalize", f32(-1e20, 1e20), output=f32(0, 0))) == ("lossy", "intermediate-overflow")


def test_underflow_and_flushing_are_told_apart():
    assert found(judge("std", f32(-1e-30, 1e-30), output=np.float32(0))) == (
        "lossy",
        "intermediate-underflow",
    )
    assert found(judge("sum", f32(1e-40, 2e-40), output=np.float32(0))) == ("lossy", "flushed-subnormals")


def test_jumps():
    assert found(judge("round", f32(0.5, -0.5, 1.5), output=f32(1, 0, 2))) == ("convention", "ties-up")
    assert not judge("round", f32(0.49999997), output=f32(1)).passed
    for side in (2.67, 2.68):  # 2.675 * 100 rounds onto the tie
        assert judge("round", f32(2.675), decimals=2, output=f32(side)).passed
    assert not judge("round", f32(0.125), decimals=2, output=f32(0.13)).passed


def test_blemishes_are_lossy():
    assert found(judge("round", f32(-0.3), output=f32(0))) == ("lossy", "sign-of-zero")
    ones = np.ones(7, np.float32)
    assert found(judge("cosine_similarity", ones, ones, output=np.float32(1.0000002))) == (
        "lossy",
        "cosine-beyond-one",
    )
    assert found(judge("std", ones / 10, output=np.float32(8e-9))) == ("lossy", "constant-has-spread")
    assert found(judge("normalize", ones * 255, output=ones)) == ("lossy", "constant-becomes-one")


@pytest.mark.parametrize("gradient", [f32(0, 0), f32(np.nan, np.nan)])
def test_a_divisor_of_zero_is_inconclusive(gradient):
    verdict = judge("std", f32(2, 2), output=gradient, cotangent=np.float32(1))
    assert (verdict.passed, verdict.conclusive) == (True, False)


def test_a_budget_that_admits_zeros_is_inconclusive():
    assert not judge("sum", f32(1e8, 1, -1e8), output=np.float32(1)).conclusive


def test_gradients_of_two_inputs():
    x, y, dz = X, X[:1] + 1, X[:, 0]
    dx, dy = reference("cosine_similarity", x, y, cotangent=dz)
    assert dy.shape == y.shape
    assert judge("cosine_similarity", x, y, output=(dx, dy), cotangent=dz).grade == "exact"
    assert judge("cosine_similarity", x, y, output=(None, dy), cotangent=dz).grade == "exact"
    assert (
        judge("cosine_similarity", x, y, output=(dx, dy / 6), cotangent=dz).cause
        == "broadcast-gradient-not-summed"
    )


def test_several_outputs_and_ragged_batches():
    mean, total = reference("average", f32(1, 2), weights=f32(1, 3), returned=True)
    assert (mean, total) == (1.75, 4)
    assert not judge("average", f32(1, 2), weights=f32(1, 3), returned=True, output=(mean, total + 1)).passed
    batch = [f32(0, 2), f32(0, 2, 0, 2)]
    assert [each.tolist() for each in reference("normalize", batch, batch=True)] == [[-1, 1], [-1, 1, -1, 1]]


def test_refused_input():
    with pytest.raises(conformance.Refused, match="sum to zero"):
        reference("average", f32(1, 2), weights=f32(1, -1))
    assert judge("average", f32(1, 2), weights=f32(1, -1), output=np.float32(-np.inf)).grade == "convention"
    assert judge("slice", f32(1, 2), end=3, output=f32(1, 2)).cause == "accepts-refused-input"


def test_tensors_of_each_framework():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    x = torch.from_numpy(X).bfloat16().t().requires_grad_()
    assert judge("mean", x, axis=0, output=x.float().mean(0).bfloat16()).passed
    assert judge("var", jnp.asarray(X), axis=1, output=jnp.var(jnp.asarray(X), 1)).passed
    assert judge("sum", X.astype(">f4"), output=X.sum().item()).passed


def test_the_message_of_a_failed_assertion():
    x = f32(3000, 3001, 3002)
    with pytest.raises(AssertionError) as failure:
        conformance.assert_conforms("var", x, output=np.float32(2))
    assert str(failure.value) == (
        "WRONG  var(x)\n"
        "  x        [3000.0, 3001.0, 3002.0]  float32 (3,)\n"
        "  got      2.0\n"
        "  true     0.6666667\n"
        "  error    2.24e+07 ulp; 19.5 allowed\n"
        "  likely   one-pass-variance: The variance is computed as E[x²] - E[x]², which cancels when the mean"
        " is large.\n"
        "  remedy   Subtract the mean before squaring (algorithm='stable' in jax.nn.standardize)."
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reference("variance", X), "No operator is named 'variance'. Did you mean 'var'?"),
        (lambda: reference("var", X, dof=1), "Did you mean 'ddof'?"),
        (lambda: reference("var", X, _moments=None), "No parameter of var"),
        (lambda: reference("var", X, axis=2), "axis 2 is out of bounds"),
        (lambda: reference("var", X, axis=(0, 0)), "repeated axis"),
        (lambda: reference("var", X, axis=0.5), "axis must be an integer"),
        (lambda: reference("var", X, ddof=np.nan), "ddof must be a finite number"),
        (lambda: reference("var", X, 0), "by position"),
        (lambda: reference("var", X.astype(complex)), "complex128"),
        (lambda: reference("var", np.ma.masked_array(X)), "masked"),
        (lambda: reference("var", X, cotangent=X), "cotangent has shape"),
        (lambda: reference("var", X, device="cpuu"), "Did you mean 'cpu'?"),
        (lambda: reference("crop", X), "needs the parameter shape"),
        (lambda: reference("slice", X, out_of_bounds="warp"), "Did you mean 'wrap'?"),
        (lambda: reference("normalize", X, dtype="unit8"), "Did you mean 'uint8'?"),
        (lambda: reference("matmul", X, X), "no matrix product"),
        (lambda: judge("var", X, output=None), "nothing to judge"),
        (lambda: judge("matmul", X, X.T, output=X, cotangent=X[:, :6]), "as a tuple"),
    ],
)
def test_bad_input_gets_one_clear_line(call, message):
    with pytest.raises(UsageError) as error:
        call()
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("shape", "scale"), [((4096, 4096), 1), ((2**23, 2), 1), ((4096, 4096), 1.5)])
def test_memory_beyond_the_arrays_is_bounded(shape, scale):
    x = np.random.default_rng(1).random(shape, np.float32)
    y = (
        (x - x.mean(1, keepdims=True))
        / np.sqrt(x.var(1, keepdims=True) + np.float32(1e-5))
        * np.float32(scale)
    )
    tracemalloc.start()
    verdict = judge("normalize", x, axis=1, eps=1e-5, output=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict.passed == (scale == 1)
    assert peak < 256 * 2**20


def test_one_bad_element_among_millions_is_found():
    x = np.random.default_rng(2).normal(size=(2048, 1024)).astype(np.float32)
    y = reference("normalize", x, axis=1)
    assert judge("normalize", x, axis=1, output=y).grade == "exact"
    y[2047, 1023] *= 1.001
    with pytest.raises(AssertionError, match=r"result\[2047, 1023\]"):
        conformance.assert_conforms("normalize", x, axis=1, output=y)


def test_importing_and_asking_for_help_load_nothing_heavy():
    script = "import sys, conformance.cli; assert not {'numpy', 'numba', 'hypothesis'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_beside_a_tie_only_the_two_neighbours_pass(dtype):
    x = np.array([2.675], dtype)
    passed = [
        each
        for each in (2.65, 2.66, 2.67, 2.6731, 2.675, 2.68, 2.69)
        if judge("round", x, decimals=2, output=np.array([each], dtype))
    ]
    assert passed == [2.67, 2.68]


def test_an_offset_does_not_widen_the_budget_of_a_variance():
    x = (RNG.normal(size=(64, 1024)) + 1000).astype(np.float32)
    assert judge("var", x, axis=1, output=x.var(1)).grade == "accurate"
    assert judge("var", x, axis=1, output=x.var(1, ddof=1)).cause == "default-ddof-1"
    assert found(judge("var", x, axis=1, output=(x * x).mean(1) - x.mean(1) ** 2)) == (
        "wrong",
        "one-pass-variance",
    )


def test_order_excuses_nothing_where_every_partial_sum_is_exact():
    ones = np.ones(5000, np.float32)
    assert not judge("sum", ones, output=np.float32(4999)).passed
    assert not judge("matmul", ones, ones, output=np.float32(4999)).passed
    assert judge("sum", ones * np.float32(1.001), output=np.float32(5004)).passed


def test_a_backward_pass_may_not_swallow_nan():
    assert not judge("sum", f32(1, 2), cotangent=np.float32(np.nan), output=f32(0, 0)).passed
    x = np.array([[2, 2], [1, np.nan]], np.float32)
    assert judge("std", x, axis=1, cotangent=f32(1, 1), output=f32([0, 0], [np.nan, np.inf])).passed
    assert not judge("std", x, axis=1, cotangent=f32(1, 1), output=f32([0, 0], [0, 0])).passed


def test_wide_variants_are_not_named_for_unrelated_faults():
    x = (RNG.normal(size=768) + 100).astype(np.float32)
    assert judge("normalize", x, output=-reference("normalize", x)).cause == "unexplained"
    assert judge("sum", np.ones(3000, np.float16), output=np.float16(-3000)).cause == "unexplained"


def test_a_bad_call_leaves_no_trace():
    for bad in ({"cotangent": []}, {"ddof": 10**400, "cotangent": 1.0, "axis": 3}):
        with pytest.raises(UsageError):
            reference("var", f32(1, 2, 3), **bad)
    assert reference("var", f32(1, 2, 3)) == np.float32(2 / 3)
    with pytest.raises(conformance.Refused):
        reference("slice", X, end=10**11)
    for window in ({"end": 10**11, "out_of_bounds": "wrap"}, {"rel_start": 1e39}):
        with pytest.raises(UsageError):
            reference("slice", X, **window)


def test_one_value_between_the_neighbours_is_found_in_a_large_array():
    x = np.random.default_rng(3).normal(size=(500, 300)).astype(np.float32)
    x[400, 7] = 2.675
    y = x.round(2)
    assert judge("round", x, decimals=2, output=y).passed
    y[400, 7] = 2.675
    with pytest.raises(AssertionError, match=r"result\[400, 7\]"):
        conformance.assert_conforms("round", x, decimals=2, output=y)


def test_a_variant_whose_budget_admits_anything_displaces_no_honest_explanation():
    x = f32(6e-38, 7e-38)
    y, dz = np.tile(x, (65537, 1)), f32(1, 2)
    dx, _ = reference("cosine_similarity", x, y, axis=0, eps=1e-8, cotangent=dz)
    drifted = dx * np.float32(0.9993)
    verdict = judge("cosine_similarity", x, y, axis=0, eps=1e-8, cotangent=dz, output=(drifted, None))
    assert found(verdict) == ("lossy", "summation-order")


def test_a_gradient_beyond_the_range_may_be_any_value_that_is_not_finite():
    call = {"cotangent": np.array([-0.1]), "y": np.array([2**20], np.int32)}

    def passes(value):
        output = np.array([value])
        return conformance.judge(
            "ldexp", np.ones(1), call["y"], cotangent=call["cotangent"], output=output
        ).passed

    assert [passes(each) for each in (-np.inf, np.nan, -1e308)] == [True, True, False]


def test_a_saturated_gradient_is_not_taken_for_a_missing_one():
    def grade_of_zeros(*values):
        x = np.float16(values)
        verdict = conformance.judge("tanh", x, output=np.zeros_like(x), cotangent=np.ones_like(x))
        return verdict.grade, verdict.cause

    assert grade_of_zeros(5) == ("lossy", "gradient-from-output")
    assert grade_of_zeros(5, 1) == ("wrong", "zero-gradient")
