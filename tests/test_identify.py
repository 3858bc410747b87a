"""`identify` gives libraries' conventions and planted ones, and no answer where the probes allow two."""

import importlib.util
import json
import subprocess
import sys
import time

import black_boxes as known
import ml_dtypes
import numpy as np
import pytest
from black_boxes import CANNOT_TELL, ERROR, disagreements, hidden, said

import conformance
from conformance.checking.libraries import LIBRARIES
from conformance.cli import main


@pytest.fixture
def in_this_process(monkeypatch):
    """A fork for each function would double the time."""
    monkeypatch.setattr("conformance.checking.hosts.can_fork", lambda: False)


def assert_all_agree(results, library):
    assert {name: result[0] for name, result in results.items()} == dict.fromkeys(results, library)
    assert {name: result[2] for name, result in results.items() if result[2]} == {}


@pytest.mark.parametrize(
    ("package", "subjects", "library"),
    [
        ("numpy", known.of_numpy, "numpy"),
        ("scipy", known.of_scipy, "numpy"),
        ("torch", known.of_torch, "torch"),
    ],
)
def test_a_library_shows_its_conventions_bare_and_hidden(package, subjects, library, in_this_process):
    pytest.importorskip(package)
    assert_all_agree(known.examined(subjects()), library)


def test_jax_and_optax_show_their_conventions_bare_and_hidden():
    if not importlib.util.find_spec("optax"):
        pytest.skip("optax is not installed")
    done = subprocess.run([sys.executable, known.__file__], capture_output=True, text=True, check=True)
    assert_all_agree(json.loads(done.stdout), "jax")


def squares(x, axis=None):
    return np.square(x - x.mean(axis, keepdims=True)).sum(axis)


def count(x, axis):
    return x.size // x.sum(axis).size


def norm(x):
    return np.sqrt(np.square(x).sum(-1, keepdims=True))


def centred(x):
    return x - x.mean(-1, keepdims=True)


def added_in(dtype, x):
    return np.add.accumulate(x.astype(dtype), -1)[..., -1].astype(x.dtype)


def in_halves(dtype, x):
    x = x.astype(dtype)
    while x.shape[-1] > 1:
        x = np.concatenate([x, np.zeros_like(x[..., : x.shape[-1] % 2])], -1)
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]


def signed_variance(x, axis=None, ddof=0):
    """As DALI's."""
    x = x.astype(np.float32)
    return squares(x, axis) / np.float32(count(x, axis) - int(ddof))


def whole_variance(x, axis=None, correction=1):
    """As Paddle's."""
    return np.var(x, axis or None if axis != 0 else 0, ddof=correction).astype(x.dtype)


def whole_ddof_only(x, axis=None, ddof=0):
    """As MLX's."""
    return np.var(x, axis, ddof=ddof.__index__())


def floored_product(x, y, axis=1, eps=1e-8):
    """As Paddle's."""
    x, y = np.broadcast_arrays(x, y)
    both = np.minimum((x * x).sum(axis) * (y * y).sum(axis), np.finfo(x.dtype).max)
    return (x * y).sum(axis) / np.sqrt(np.maximum(both, eps * eps))


def norms_first(x, y, eps=1e-7):
    """As Keras's."""
    return (x / np.maximum(norm(x), eps) * (y / np.maximum(norm(y), eps))).sum(-1)


def saturating_cast(x, dtype):
    """As DALI's."""
    limits = np.iinfo(dtype)
    whole = np.trunc(x.astype(np.float64) + np.copysign(0.5, x))
    return np.nan_to_num(np.clip(whole, limits.min, limits.max), nan=limits.min).astype(dtype)


def cast_with_tail(x, dtype):
    """As TensorFlow's."""
    body = x.size // 64 * 64
    clipped = np.clip(x[:body], np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.concatenate([np.nan_to_num(clipped), x[body:]]).astype(np.int32).astype(dtype)


def to_odd(x):
    return np.where(x % 1 == 0.5, np.floor(x) + (np.floor(x) % 2 == 0), np.rint(x))


def rows_only(x, g, b, e):
    assert x.ndim == 2
    return centred(x) / np.sqrt(x.var(-1, ddof=1, keepdims=True) + e) * (1 + g) + b


def rms_in_float64_only(x):
    assert x.dtype == np.float64
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 2.5e-7)


def layer_norm_in_float16_only(x):
    assert x.dtype == np.float16
    wide = x.astype(np.float32)
    return (centred(wide) / np.sqrt(wide.var(-1, keepdims=True) + 1e-3)).astype(x.dtype)


PLANTED = {
    "negative freedom": (
        signed_variance,
        "var",
        {known.N_IS_DDOF: "inf", known.N_BELOW_DDOF: "negative", known.FRACTION: "no, it is truncated"}
        | {known.INT32: "float32"},
    ),
    "integers stay": (
        whole_variance,
        "var",
        {known.DDOF: "1", known.NO_AXES: "everything", known.INT32: "int32, truncated", known.SCALAR: "NaN"},
    ),
    "fractions refused": (whole_ddof_only, "var", {known.FRACTION: ERROR, known.N_BELOW_DDOF: "inf"}),
    "ddof 1.5": (lambda x: np.std(x, ddof=1.5), "std", {known.DDOF: "1.5", known.N_IS_DDOF: CANNOT_TELL}),
    "ddof by position": (lambda x, d: np.var(x, ddof=d), "var", {known.DDOF: "none: it must be passed"}),
    "a keyword that is swallowed": (
        lambda x, **_: np.var(x, ddof=1),
        "var",
        {known.DDOF: "1", known.FRACTION: CANNOT_TELL, known.NO_AXES: CANNOT_TELL},
    ),
    "an unsigned divisor": (
        lambda x, ddof=0: squares(x) / np.float32((x.size - ddof) % 2**64),
        "var",
        {known.N_IS_DDOF: "inf", known.N_BELOW_DDOF: CANNOT_TELL},
    ),
    "one length": (lambda x: np.var(x.reshape(8), ddof=1), "var", {known.DDOF: CANNOT_TELL}),
    "eps outside the root": (
        lambda x: centred(x) / (x.std(-1, keepdims=True) + 3e-4),
        "layer_norm",
        {known.EPS: "0.0003", known.PLACE: "std + eps", known.DIVISOR: "n", known.ONE_PASS: "no"},
    ),
    "an odd eps and ddof": (
        lambda x: centred(x) / np.sqrt(x.var(-1, ddof=0.25, keepdims=True) + 1.2345e-3),
        "normalize",
        {known.EPS: "0.0012345", known.PLACE: "sqrt(var + eps)", known.DDOF: "0.25", known.AXES: "the last"},
    ),
    "a kernel for rows": (
        rows_only,
        "layer_norm",
        {known.EPS: "none: it must be passed", known.PLACE: "sqrt(var + eps)", known.DIVISOR: "n - 1"}
        | {"conventions: Does weight-plus-one apply?": "yes"},
    ),
    "float64 only": (rms_in_float64_only, "rms_norm", {known.EPS: "2.5e-07", known.SINGLE: CANNOT_TELL}),
    "float16 only": (
        layer_norm_in_float16_only,
        "layer_norm",
        {known.EPS: "0.001", known.PLACE: "sqrt(var + eps)", known.HALF: known.WIDE},
    ),
    "a floor on the square": (
        lambda x, epsilon=1e-12: x / np.sqrt(np.maximum(norm(x) ** 2, epsilon)),
        "l2_normalize",
        {known.EPS: "1e-12", known.PLACE: "sqrt(max(|x|², eps))"},
    ),
    "eps added to the square": (
        lambda x: x / np.sqrt(norm(x) ** 2 + 1e-10),
        "l2_normalize",
        {known.EPS: "1e-10", known.PLACE: "sqrt(|x|² + eps)"},
    ),
    "a floor that is either of two": (
        lambda x: x / np.maximum(norm(x), 1e-6),
        "l2_normalize",
        {known.EPS: CANNOT_TELL, known.PLACE: CANNOT_TELL},
    ),
    "eps in two places": (
        lambda x: centred(x) / (np.sqrt(x.var(-1, keepdims=True) + 1e-5) + 1e-5),
        "layer_norm",
        {known.EPS: CANNOT_TELL, known.PLACE: CANNOT_TELL},
    ),
    "an eps too small to show": (
        lambda x: x / (norm(x) + 1e-30),
        "l2_normalize",
        {known.EPS: "below 1e-15", known.PLACE: CANNOT_TELL},
    ),
    "a floor on the product": (
        floored_product,
        "cosine_similarity",
        {known.PLACE: "max(|x| |y|, eps)", known.EPS: "1e-08", known.NORMS: "after broadcasting"}
        | {known.HUGE: "5.421", known.AXES: "the second"},
    ),
    "norms first": (
        norms_first,
        "cosine_similarity",
        {known.PLACE: "max(|x|, eps) max(|y|, eps)", known.EPS: "1e-07", known.NORMS: "before broadcasting"}
        | {known.SLOPE: CANNOT_TELL},
    ),
    "ties to odd": (to_odd, "round", {known.TIES: "ties odd"}),
    "ties down": (lambda x: np.ceil(x - 0.5), "rint", {known.TIES: "ties down"}),
    "ties by position": (
        lambda x: np.where(np.arange(x.size) < 64, np.rint(x), np.floor(x + 0.5)),
        "round",
        {known.TIES: CANNOT_TELL},
    ),
    "a cast that rounds": (
        saturating_cast,
        "cast",
        {known.TO_INTEGER: "rounded, ties away", known.BEYOND_UINT8: "255, 0, 0"},
    ),
    "a cast with a tail": (cast_with_tail, "cast", {known.BEYOND_UINT8: "it depends on the position"}),
    "a cast to one dtype": (
        lambda x: np.rint(x).astype(np.int16),
        "cast",
        {"defaults: What is dtype?": "int16", known.TO_INTEGER: "rounded, ties even"}
        | {known.BEYOND_INT32: CANNOT_TELL},
    ),
    "a bfloat16 accumulator": (
        lambda x: added_in(ml_dtypes.bfloat16, x),
        "sum",
        {known.HALF: "bfloat16", known.BRAIN: "bfloat16", known.SINGLE: "bfloat16"},
    ),
    "a float64 accumulator": (
        lambda x: added_in(np.float64, x) / x.shape[-1],
        "mean",
        {known.HALF: "wider than float32", known.SINGLE: "float64"},
    ),
    "squares pairwise in bfloat16": (
        lambda x: (
            x / np.sqrt(in_halves(ml_dtypes.bfloat16, x * x).astype(x.dtype)[..., None] / x.shape[-1] + 1e-6)
        ),
        "rms_norm",
        {known.BRAIN: "bfloat16", known.SINGLE: "bfloat16"},
    ),
    "a narrow result hides a wider accumulator": (
        lambda x: np.var(x.astype(np.float32), -1).astype(ml_dtypes.bfloat16).astype(x.dtype),
        "var",
        {known.SINGLE: "wider than bfloat16"},
    ),
    "sorted terms": (lambda x: added_in(ml_dtypes.bfloat16, np.sort(x)), "sum", {known.SINGLE: CANNOT_TELL}),
    "a slope": (
        lambda x: np.maximum(x, x * 0.137),
        "leaky_relu",
        {"defaults: What is negative_slope?": "0.137"},
    ),
    "the lower median": (
        lambda x: np.sort(x)[(x.size - 1) // 2],
        "median",
        {"medians: What is the median of an even count?": "the lower one"},
    ),
}


@pytest.mark.parametrize(("function", "operator", "cells"), PLANTED.values(), ids=PLANTED)
def test_a_planted_convention_is_found_or_left_open(function, operator, cells, in_this_process):
    identity = conformance.identify(hidden(function), operator)
    assert identity.computes, identity.summary
    assert disagreements(cells, said(identity)) == {}
    assert all(fact.detail for fact in identity.facts if fact.answer is None)


@pytest.mark.parametrize(
    ("function", "operator", "words"),
    [
        (np.std, "var", "fit std"),
        (lambda x: np.float32(42), "var", "returns [42.0]"),
        (lambda x: 2 * np.var(x), "var", ""),
        (lambda x: np.var(x[:-1]), "var", ""),
        (lambda x: np.var(x) + 1e-3, "var", ""),
        (np.sum, "nansum", ""),
        (lambda x: np.abs(x).mean(), "mean", ""),
        (np.floor, "round", "fit floor"),
        (lambda x: x / np.sqrt(np.mean(x * x)), "layer_norm", "rms_norm"),
        (lambda x: x * np.nan, "arccosh", ""),
    ],
)
def test_another_function_is_called_so(function, operator, words, in_this_process):
    identity = conformance.identify(function, operator)
    assert not identity.computes and not identity.facts
    assert f"does not compute {operator}" in str(identity) and words in identity.summary


def test_a_function_of_methods_is_probed_with_the_arrays_that_it_is_annotated_with():
    torch = pytest.importorskip("torch")

    def annotated(x: torch.Tensor):
        return x.var()

    bare = conformance.identify(lambda x: x.var(), "var")
    assert bare.answers[known.DDOF] == "0" and "also takes arrays of torch" in bare.summary
    assert conformance.identify(annotated, "var").answers[known.DDOF] == "1"


def test_a_gradient_that_is_always_zero_is_told_from_a_choice_at_a_pole():
    torch = pytest.importorskip("torch")
    answers = conformance.identify(lambda x: torch.std(x).detach() + 0 * x.sum(), "std").answers
    assert answers["gradients: Is the ordinary gradient the operator's?"] == "no, it is zero"


@pytest.fixture
def only_numpy(monkeypatch):
    """A function that never returns would be tried with every library that is installed."""
    monkeypatch.setattr("conformance.identifying.discovery.LIBRARIES", {"numpy": LIBRARIES["numpy"]})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: 1 // 0, r"raises ZeroDivisionError[\s\S]*1 // 0"),
        (lambda x: None, "returns None"),
        (lambda x: "text", "returns str"),
        (lambda x: sys.exit(3), "exits with 3"),
        (lambda x: time.sleep(60), "no result after 0.5 s"),
        (lambda: 0, r"signature \(\) does not fit"),
        (3, "needs a function"),
    ],
)
def test_a_function_that_cannot_be_probed_gets_a_plain_message(function, words, only_numpy):
    with pytest.raises(conformance.UsageError, match=words):
        conformance.identify(function, "var", timeout=0.5 if "0.5" in words else 60)


def test_the_command_prints_findings_and_survives_a_crash_at_an_edge(tmp_path):
    source = """
import os, signal
import numpy as np

def average(x, weights=None):
    print("called")
    if weights is not None and weights.sum() == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return np.average(x, weights=weights)
"""
    (tmp_path / "port.py").write_text(source)
    words = ["identify", f"{tmp_path / 'port.py'}:average", "--as", "average", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "conformance", *words], capture_output=True, text=True, check=True
    )
    found = json.loads(done.stdout)
    answers = {f"{fact['topic']}: {fact['question']}": fact["answer"] for fact in found["facts"]}
    assert found["computes"] and answers[known.ZERO_SUM] == "crashes" and answers[known.AXIS_TUPLE] is None


def test_the_command_exits_2_only_if_it_could_not_run(capsys):
    assert main(["identify", "numpy:std", "--as", "var"]) == 0
    assert "does not compute var" in capsys.readouterr().out
    assert main(["identify", "numpy:varr", "--as", "var"]) == 2
    assert main(["identify", "numpy:var", "--as", "variance"]) == 2
    assert capsys.readouterr().err.count("Did you mean 'var'?") == 2


def test_a_layer_of_a_fixed_width_is_not_probed_with_columns_that_its_weight_stretches():
    weight = np.ones(64, np.float32)
    found = conformance.identify(
        lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight, "rms_norm"
    )
    assert found.computes and found.answers["epsilon: What is the default?"] == "1e-06"


def test_a_gpu_that_is_not_there_is_not_the_function_s_fault():
    with pytest.raises(conformance.UsageError, match="returns None") as refusal:
        conformance.identify(lambda x: None, "var")
    assert "raises" not in str(refusal.value)
