"""The reference against an oracle in fractions and mpmath that shares no code with it."""

import contextlib
import os
from dataclasses import replace

import numpy as np
import oracle
import pytest
from disagreements import disagreements
from sampling import drawn, in_rotation, kinds_of

import conformance
from conformance.catalogue import OPERATORS
from conformance.fits import Answer
from conformance.references import blocks, ladder
from conformance.references.ball import Refused
from conformance.references.truth import Effort
from conformance.running.examination import prepared
from conformance.truths import Reference

BFLOAT16 = np.dtype("bfloat16")
# Each fused kernel is compiled anew, so only some are tried. FUSED_TURN=1, 2, ... takes the others, or "all".
TURN, TURNS = os.environ.get("FUSED_TURN", "0"), 6
FUSED = [
    (name, gradient)
    for name, operator in OPERATORS.items()
    for gradient in (False, True)[: 1 + bool(operator.differentiable)]
    if TURN == "all" or in_rotation(range(TURNS), name, gradient) == int(TURN) % TURNS
]


@pytest.mark.parametrize("name", OPERATORS)
def test_generated_cases_are_correctly_rounded(name):
    """The recipes reach overflow, cancellation, ties, NaN and infinities. `disagreements.py` tries more."""
    checked = 0
    for seed in range(11, 15):
        for kind in kinds_of(name) if checked < 10 else ():
            found, calls = disagreements(drawn(name, *kind, "tiny", seed), most_elements=150)
            assert not found, min(found, key=len)
            checked += calls
    assert checked >= 10


@pytest.mark.parametrize(("name", "gradient"), FUSED)
def test_fused_kernels_and_blocks_give_the_same(name, gradient, monkeypatch):
    monkeypatch.setattr(ladder, "_WORTH_FUSING", 1)
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 4)
    found, _ = disagreements(drawn(name, "float32", gradient, "medium", 12), most_elements=400)
    assert not found, min(found, key=len)


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
@pytest.mark.parametrize("name", ["var", "sum"])
def test_long_axes_on_several_threads(name, axis):
    x = np.random.default_rng(0).normal(3, 1, (67, 5, 1031)).astype(np.float32).transpose(2, 1, 0)[::-1]
    assert np.array_equal(
        conformance.reference(name, x, axis=axis), oracle.forward(name, {"x": x, "axis": axis})
    )


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("name", ["cumsum", "sort"])
def test_long_scans_and_orderings(name, axis):
    x = np.random.default_rng(1).normal(0, 1, (1031, 19)).astype(np.float32)
    arguments = {"x": x, "axis": axis}
    true = oracle.forward(name, arguments)
    assert np.array_equal(conformance.reference(name, x, axis=axis), true)
    assert np.array_equal(
        conformance.reference(name, x, axis=axis, cotangent=true), *oracle.backward(name, arguments, true)
    )


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_products_through_blas(dtype):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(2, 33, 70)).astype(dtype), rng.normal(size=(70, 40)).astype(dtype)
    x[0, 0, 0], x[1, 2, 3] = np.nan, np.inf
    mine, true = conformance.reference("matmul", x, y), oracle.forward("matmul", {"x": x, "y": y})
    assert np.array_equal(mine.astype(float), true.astype(float), equal_nan=True)


@pytest.mark.parametrize(
    ("name", "values", "true"),
    [
        ("mean", [1.7e308, 1.7e308], 1.7e308),
        ("sum", [1e308, 1e308, -1e308, 5e-324, -1e308], 5e-324),
        ("sum", [1.0, 2.0**-53, 2.0**-1074], 1 + 2.0**-52),  # a tie, broken a thousand bits down
        ("sum", [1.0, 2.0**-53], 1.0),
        ("std", [-1e-200, 1e-200], 1e-200),
        ("std", [-1e300, 1e300], 1e300),
        ("var", [1e300, 1e300, 1e300], 0.0),
        ("var", [-1e200, 1e200], np.inf),
        ("var", [2.0**52 + 1, 2.0**52 + 2], 0.25),
        ("mean", [5e-324, 0.0], 0.0),
        ("mean", [1.5e-323, 0.0], 1e-323),
    ],
)
def test_float64_at_the_ends_of_its_range(name, values, true):
    assert conformance.reference(name, np.array(values)) == true


def test_a_tie_that_is_reached_through_irrational_numbers():
    x = np.ones(2048, BFLOAT16)
    y = np.where(np.arange(2048) < 1281, 1, -1).astype(BFLOAT16)  # the cosine is 257/1024
    assert conformance.reference("cosine_similarity", x, y) == 0.25


def test_64_bit_integers_keep_every_digit():
    x = np.array([2**63 - 1, -(2**63), 2**53 + 1])
    assert conformance.reference("sort", x).tolist() == [-(2**63), 2**53 + 1, 2**63 - 1]
    assert conformance.reference("sum", x) == 2**53
    assert conformance.reference("var", x[2] + np.array([0, 1])) == 0.25
    assert conformance.reference("sum", np.array([2**64 - 2, 1], np.uint64)) == 2**64 - 1


def test_work_beyond_the_limit_is_undecided_and_never_guessed():
    x = np.random.default_rng(3).normal(size=2**21) * 1e200
    with pytest.raises(conformance.Undecided, match="smaller pieces"):
        conformance.reference("std", x)
    verdict = conformance.judge("std", x, output=np.float64(1e200))
    assert (verdict.grade, verdict.passed, verdict.conclusive) == ("undecided", False, False)


def test_flushing_subnormals_in_this_thread_is_refused():
    torch = pytest.importorskip("torch")
    x = np.ones(3)
    assert torch.set_flush_denormal(True)
    try:
        with pytest.raises(conformance.Undecided, match="flushes"):
            conformance.reference("sum", x)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("policy", ["wrap", "pad"])
def test_windows_of_large_arrays_along_each_axis(axis, policy):
    x = np.random.default_rng(4).normal(size=(5, 700, 600)).astype(np.float32)
    window = {"start": -1, "end": x.shape[axis] - 2, "axis": axis, "out_of_bounds": policy}
    true = np.take(x, range(-1, x.shape[axis] - 2), axis)
    if policy == "pad":
        np.moveaxis(true, axis, 0)[0] = 0
    assert np.array_equal(conformance.reference("slice", x, **window), true)
    assert conformance.judge("slice", x, output=true, **window).grade == "exact"


@pytest.mark.parametrize(("name", "gradient"), FUSED)
def test_fused_kernels_agree_with_single_steps_across_many_tiles(name, gradient, monkeypatch):
    cases = [
        replace(drawn(name, "float32", gradient, "long", seed), recipes=("ordinary",)) for seed in (13, 14)
    ]
    calls = [sample.call for samples, _ in prepared(cases) for sample in samples]
    answers = []
    for call in calls:
        with contextlib.suppress(Refused, conformance.Undecided):
            answers.append((call, Reference(call, Effort(last_digits=2**12)).rounded()))
    monkeypatch.setattr(ladder, "_WORTH_FUSING", 1)
    assert answers
    for call, true in answers:
        assert Answer(Reference(call, Effort(last_digits=2**12)), true).fit.passed, call


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float16, 1e-4), (np.float32, 1e-30), (np.float64, 1e-200)])
def test_a_sum_that_underflows_gives_plus_zero_whatever_its_radius(dtype, tiny):
    x, y = np.array([[tiny, 0], [tiny, 1]], dtype), np.array([[-tiny], [0]], dtype)
    assert conformance.reference("matmul", x, y).tobytes() == np.zeros(2, dtype).tobytes()
    assert np.signbit(conformance.reference("multiply", x[0, :1], y[0]))
