import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from conformance.catalogue import OPERATORS
from conformance.cli import main
from conformance.references.rounding import INEXACT
from conformance.references.truth import Effort
from conformance.reports.sweeps import percent
from conformance.sweeping import elementwise, reductions
from conformance.sweeping.elementwise import Plan
from conformance.sweeping.functions import function_of
from conformance.sweeping.measuring import Bound, Meter
from conformance.sweeping.streaming import BLOCK
from conformance.sweeping.stretches import is_right_throughout
from conformance.sweeping.surveys import Survey
from conformance.sweeping.tallies import Tally
from conformance.targets import Target
from conformance.trials import Subject, subject_for
from conformance.truths import Reference
from conformance.workers import Outcome, Worker

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

F16, F32, F64 = map(np.dtype, ("float16", "float32", "float64"))
NUMPY = Target("numpy")
ADAPTER = """
from conformance.adapters.binding import Binding
from conformance.adapters.for_numpy import NumPy

class Planted(NumPy):
    def bind(self, call):
        return Binding({!r}, imports="import os")

ADAPTER = Planted()
"""


def subject_of(implementation):
    def outcome(call):
        if call.operator.name == "multiply":
            return Outcome("skipped")
        return Outcome("returned", np.asarray(implementation(*call.inputs)))

    return Subject("planted", lambda samples, _: [outcome(each.call) for each in samples], lambda _: ("", ""))


def swept(name, dtype, implementation, seed=0, **fixed):
    survey, function = Survey(), function_of(OPERATORS[name], dtype, fixed)
    elementwise.sweep(function, subject_of(implementation), NUMPY, [], Plan(1, seed), survey)
    return survey


def well(function):
    return lambda *arrays: function(*(each.astype(np.float64) for each in arrays)).astype(arrays[0].dtype)


def causes_of(sweep):
    return {share.cause: (share.grade, share.count) for share in sweep.causes}


def block_of(value):
    return int(np.float32(value).view(np.uint32)) // BLOCK


def exhausted(source, blocks, tmp_path, name="exp"):
    (adapter := tmp_path / "adapter.py").write_text(ADAPTER.format(source))
    survey, plan = Survey(), Plan(1, exhaustive=True, blocks=blocks)
    with Worker("numpy", adapter_path=adapter) as a, Worker("numpy", adapter_path=adapter) as b:
        function = function_of(OPERATORS[name], F32, {})
        elementwise.sweep(function, subject_for(NUMPY, a), NUMPY, [a, b], plan, survey)
    return survey


def test_exhaustion_agrees_with_float64(tmp_path):
    """On blocks that are tiny, ordinary, overflowing, subnormal in their results, and NaN."""
    values = [0, 1e-40, 1e-20, 3e-8, 1e-3, 1.7, 88.7, 200, 1e9, np.inf, -87.3, -100, -103.9, -200, -np.inf]
    blocks = [
        *map(block_of, values),
        *range(block_of(1e-30), block_of(1e-30) + 60),
    ]  # more than the slabs hold
    (sweep,) = exhausted("np.exp(x)", blocks, tmp_path).sweeps
    right, worst, place = 0, 0, None
    for block in blocks:
        x = (np.arange(BLOCK, dtype=np.uint32) + np.uint32(block * BLOCK)).view(np.float32)
        got, true = np.exp(x), np.exp(x.astype(np.float64))
        right += np.count_nonzero((got == true.astype(np.float32)) | np.isnan(x))
        gap = np.ldexp(1.0, np.frexp(np.maximum(true, 2.0**-126))[1] - 24)
        errors = np.where(np.isfinite(got), np.abs(got - true) / gap, 0)
        worst, place = max((worst, place), (errors.max(), x[errors.argmax()]), key=lambda pair: pair[0])
    assert (sweep.count, sweep.correctly_rounded) == (len(blocks) * BLOCK, right)
    assert (sweep.max_ulps, np.float32(sweep.worst.inputs["x"])) == (pytest.approx(worst, rel=1e-5), place)
    assert (sweep.method, sweep.beyond_budget, sweep.undecided) == ("sample", 0, 0)


@pytest.mark.parametrize(
    ("source", "wrong"),
    [
        ("np.where(x == np.float32(1e-20), np.float32(1.001), np.exp(x))", 1),  # one, inside a constant block
        ("np.where(x < 1e-10, np.float32(1.001), np.exp(x))", BLOCK),  # a block that is constant, and wrong
    ],
)
def test_a_constant_block_hides_nothing(source, wrong, tmp_path):
    survey = exhausted(source, [block_of(1e-20), block_of(1e9)], tmp_path)
    assert survey.sweeps[0].beyond_budget == wrong
    assert [(each.grade, each.count) for each in survey.findings] == [("wrong", wrong)]


def test_a_crash_on_the_way_is_no_sweep(tmp_path):
    survey = exhausted("os.abort() if x[0] > 1e8 else np.exp(x)", [block_of(1), block_of(1e9)], tmp_path)
    assert not survey.sweeps
    assert "crashed" in next(iter(survey.coverage[0].skipped))


FIXED = {"cast": {"dtype": "float8_e4m3fn"}, "quantize": {"scale": 0.1}, "round": {"decimals": 1}}


@pytest.mark.parametrize("name", [name for name, each in OPERATORS.items() if each.elementwise])
def test_no_stretch_is_proved_that_has_another_result_in_it(name):
    operator = OPERATORS[name]
    others = {} if name == "nextafter" else dict.fromkeys(operator.inputs[1:], 3)
    forward = function_of(
        operator, F16, FIXED.get(name, {}) | (others or dict.fromkeys(operator.inputs[1:], 3.0))
    )
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    for function in [forward, replace(forward, gradient=True)][: 1 + bool(operator.differentiable)]:
        graph, truth = Reference(function.call(x.reshape(1, -1))).truth()
        true = truth.rounded(graph.outputs[0], graph.dtypes[0], narrow=True).reshape(x.shape)
        tally, got = Tally(function, 0, Meter(Effort())), true[:, 32].copy()
        proved = is_right_throughout(tally, x[:, 0].copy(), x[:, -1].copy(), got)
        assert np.array_equal(true[proved], np.repeat(got[proved, None], 64, 1), equal_nan=True)
        assert name != "exp" or proved.sum() > 300


def test_the_spacing_is_that_at_the_true_value():
    """tanh(30) is just below 1, where the spacing is half that above."""
    x, got = np.float32([[30, 30]]), np.float32([1 - 2.0**-24, 1 + 2.0**-23])
    bound = Bound.of(function_of(OPERATORS["tanh"], F32, {}).call(x), 0)
    ulps, flags, _ = Meter(Effort()).measure(bound, got)
    assert ulps.tolist() == [1, 2]
    assert (flags & INEXACT).all()


def test_flushed_subnormals_hide_no_other_error():
    def flushing(x):
        y = well(np.exp)(x)
        return np.where(y < 2.0**-126, 0, np.where(x == 2, y * 1.02, y)).astype(x.dtype)

    dtype = np.dtype(ml_dtypes.bfloat16)
    (sweep,) = swept("exp", dtype, flushing).sweeps
    true = well(np.exp)(np.arange(2**16, dtype=np.uint16).view(dtype))
    flushed = np.count_nonzero((true > 0) & (true < 2.0**-126))
    assert sweep.max_ulps > 50
    assert (sweep.worst_normal.inputs, round(sweep.worst_normal.ulps)) == ({"x": "2.0"}, 6)
    assert causes_of(sweep).pop("flushed-subnormals") == ("lossy", flushed)
    assert [share.count for share in sweep.causes if share.grade != "lossy"] == [1]


def test_nan_infinity_and_the_sign_of_zero():
    def root(x):
        return np.where(x == 4, np.nan, np.where(x == np.inf, 1, np.abs(well(np.sqrt)(x)))).astype(x.dtype)

    survey = swept("sqrt", F16, root)
    (sweep,) = survey.sweeps
    assert (sweep.correctly_rounded, sweep.non_finite, sweep.beyond_budget) == (2**16 - 2, 2, 2)
    assert sweep.max_ulps <= 0.5
    assert causes_of(sweep)["sign-of-zero"] == ("lossy", 1)
    assert sum(survey.coverage[0].grades.values()) == 2**16


def test_a_known_mistake_is_named():
    (sweep,) = swept("expm1", F32, lambda x: np.exp(x) - 1).sweeps
    assert [share.cause for share in sweep.causes if share.grade == "wrong"] == ["exp-minus-one"]


def test_the_search_climbs_a_peak_that_the_sample_only_touches():
    def bumpy(x):
        bump = np.maximum(1 - np.abs(x.astype(np.float64) - 1.3) / 0.002, 0)
        return (np.exp(x.astype(np.float64)) + 1000 * 2.0**-22 * bump).astype(x.dtype)

    first, again, other = (swept("exp", F32, bumpy, seed).sweeps[0] for seed in (0, 0, 1))
    assert 1000 < first.max_ulps < 1000.5
    assert first == again
    assert first.correctly_rounded != other.correctly_rounded
    assert (first.count, first.searched) == (2**17, 2**16)


def test_two_inputs():
    (sweep,) = swept("hypot", F32, lambda x, y: np.sqrt(x * x + y * y)).sweeps
    assert sweep.beyond_budget > sweep.count / 5
    assert {curve.label for curve in sweep.curves} == {"x", "y"}
    assert not swept("hypot", F32, well(np.hypot)).findings
    (pairs,) = swept("add", np.dtype(ml_dtypes.float8_e5m2), well(np.add)).sweeps
    assert (pairs.method, pairs.count, pairs.correctly_rounded) == ("every input", 2**16, 2**16)


def test_another_dtype_is_a_finding_and_no_sweep():
    survey = swept("exp", F16, lambda x: np.exp(x.astype(np.float32)))
    assert (survey.sweeps, [each.grade for each in survey.findings]) == ([], ["wrong"])


def test_reductions_against_length_and_conditioning():
    def curves(name, implementation):
        survey, reduction = Survey(), reductions.reduction_of(OPERATORS[name], F32, {})
        reductions.sweep(reduction, subject_of(implementation), 0, lambda done, total: None, survey)
        return survey.sweeps[0].curves, [each.cause for each in survey.findings]

    (length, cancellation, _), causes = curves("sum", lambda x: np.cumsum(x)[-1])
    assert length.budget[-1] < length.ulps[-1] < length.any_order_budget[-1]
    assert cancellation.ulps[-1] > 1e4 * cancellation.ulps[0]
    assert causes == ["summation-order"]
    (*_, offset), causes = curves("var", lambda x: (x * x).mean() - x.mean() ** 2)
    assert offset.ulps[0] < offset.budget[0] and offset.ulps[6] > 100 * offset.budget[6]
    assert causes == ["one-pass-variance"]


def test_the_command_writes_a_results_file_and_says_what_did_not_run(tmp_path, capsys):
    words = ["sweep", "power", "--target=numpy", "--dtype=float16,bfloat16", "--param=y=2", "--gradient"]
    assert main([*words, f"--out={tmp_path}"]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["format"], results["findings"], results["call"]) == (1, [], "power(x, 2)")
    assert [(each["dtype"], each["count"]) for each in results["sweeps"]] == [("float16", 2**16)]
    assert sum(bool(row["skipped"]) and not row["cases"] for row in results["coverage"]) == 3
    for text in (capsys.readouterr().out, (tmp_path / "index.html").read_text()):
        assert "numpy has no bfloat16" in text and "numpy has no gradients" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("exp --dtype bfloat16", "Nothing ran: numpy has no bfloat16"),
        ("exp --dtype int8", "takes floats"),
        ("exp --dtype float64 --exhaustive", "too many inputs"),
        ("power --exhaustive", "Fix all but one with --param"),
        ("sum --exhaustive", "too many inputs"),
        ("exp --param x=1", "Leave one to be swept"),
        ("exp --param base=2", "base"),
        ("power --param y=two", "y must be a number"),
        ("ldexp", "--param y=3"),
        ("nextafter --gradient", "has no gradient"),
        ("conv2d", "cannot be swept"),
        ("sum --param axis=1", "sum(x, axis=1) cannot be swept over vectors of floats: axis 1 is out"),
        ("quantile", "needs the parameter q"),
    ],
)
def test_bad_input_gets_one_line(words, message, tmp_path, capsys):
    assert main(["sweep", *words.split(), "--target=numpy", f"--out={tmp_path / 'out'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_results_with_no_right_answer_are_in_no_share():
    function = replace(function_of(OPERATORS["log"], F16, {}), gradient=True)
    survey = Survey()
    elementwise.sweep(function, subject_of(well(np.reciprocal)), NUMPY, [], Plan(1), survey)
    (sweep,) = survey.sweeps
    assert sweep.no_right_answer > 30_000  # the negative numbers
    assert sweep.share(sweep.correctly_rounded) == "100%"


def test_a_share_never_rounds_to_all_or_nothing():
    assert [percent(part, 2**32) for part in (0, 1, 2**31, 2**32 - 1, 2**32)] == [
        "0%",
        "0.000000023%",
        "50.00%",
        "99.999999977%",
        "100%",
    ]


def test_a_bare_sum_in_float32_is_not_blamed_on_16_bit_steps(tmp_path):
    """PyTorch scans bfloat16 in float32 and float32 in float64, so a rerun in float32 is tight."""
    assert main(["sweep", "cumsum", "--target", "torch", "--dtype", "bfloat16", "--out", str(tmp_path)]) == 0
    findings = json.loads((tmp_path / "results.json").read_text())["findings"]
    assert [each["cause"] for each in findings] == ["summation-order"]
