"""Parity of two functions."""

import json

import numpy as np
import pytest

import conformance
from conformance.cli import main


def causes(found):
    return [each.cause for each in found.differences]


def norm(x, eps=1e-5):
    return (x - np.mean(x, -1, keepdims=True)) / np.sqrt(np.var(x, -1, keepdims=True) + eps)


def other_norm(x, tiny=1e-6, corrected=True):
    variance = np.var(x, -1, keepdims=True, ddof=int(corrected))
    return (x - np.mean(x, -1, keepdims=True)) / np.sqrt(variance + tiny)


def ties_away(x):
    return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def test_names_the_default_and_each_sides_own_keyword():
    torch = pytest.importorskip("torch")
    found = conformance.parity(np.var, torch.var)
    assert (causes(found), found.nearer, found.passed) == (["default-ddof"], "a", False)
    assert found.arguments == [({"ddof": 1}, {}), ({}, {"correction": 0})]
    assert conformance.parity(np.var, torch.var, ddof=1).passed
    assert conformance.parity(np.mean, torch.mean).passed


def test_a_switch_is_spelt_as_one():
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    found = conformance.parity(jax.nn.gelu, torch.nn.functional.gelu)
    assert found.nearer == "b"
    assert found.arguments == [({"approximate": False}, {}), ({}, {"approximate": "tanh"})]


def test_two_differences_need_two_keywords_whatever_they_are_called():
    found = conformance.parity(norm, other_norm, operator="layer_norm")
    assert sorted(causes(found)) == ["default-eps", "unbiased-variance"]
    assert found.arguments == [({}, {"corrected": False, "tiny": 1e-5})]


def test_says_when_no_argument_helps():
    found = conformance.parity(np.round, ties_away)
    assert (causes(found), found.arguments) == (["ties-away"], [])
    assert "No argument" in str(found)


def test_the_order_of_a_sum_is_no_difference():
    x = np.full(5000, 0.1, np.float32)
    assert np.sum(x) != np.cumsum(x)[-1]
    assert conformance.parity(np.sum, lambda x: np.cumsum(x)[-1], x).passed
    assert not conformance.parity(np.sum, lambda x: np.sum(x.ravel()[:-1]), np.float32([1, 2, 3])).passed


def test_says_what_the_given_input_hides():
    x = np.float32([1000, 5000, -3000, 200])
    found = conformance.parity(norm, lambda x: norm(x, 1e-6), x, operator="layer_norm")
    assert found.passed
    assert "default eps" in dict(found.facts)["unseen"]


def test_an_overflow_on_one_side_is_a_difference():
    def wide(x):
        return np.var(x, dtype=np.float32).astype(x.dtype)

    found = conformance.parity(np.var, wide, np.float16([-200, 200] * 4))
    assert (found.passed, found.nearer) == (False, "b")


def test_an_overflow_that_is_right_leaves_the_nearer_one_known():
    assert conformance.parity(lambda x: np.exp(x) - 1, np.expm1).nearer == "b"


def test_a_narrower_result_is_another_dtype_and_nothing_else():
    x, y = np.float32([0.1, 0.7]), np.int32([9, 3])
    assert causes(conformance.parity(np.add, lambda x, y: x + y.astype(x.dtype), x, y)) == ["other-dtype"]


def test_digits_lost_among_subnormals_are_no_difference():
    def through_exp(x):
        powers = np.exp(x - np.max(x, -1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def through_float64(x):
        return through_exp(x.astype(np.float64)).astype(x.dtype)

    assert conformance.parity(through_exp, through_float64, operator="softmax").passed


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.tanh(x) if abs(x).max() < 50 else 1 / 0, "other-refusal"),
        (lambda x: np.tanh(x).T, "other-shape"),
        (lambda x: np.tanh(x)[..., None], "other-shape"),
    ],
)
def test_right_values_are_not_enough(function, cause):
    assert causes(conformance.parity(np.tanh, function)) == [cause]


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ((norm, other_norm), {}, "which operator"),
        ((np.tanh, lambda x: np.sinh(x) / np.cosh(x)), {"operator": "sin"}, "Neither .* computes sin"),
        ((np.var, lambda x: None), {}, r"^[^\n]*returns None[^\n]*$"),
        ((np.var, 3), {}, "two functions"),
        ((np.var, np.var), {"variables": {}}, "two functions"),
        ((np.var, lambda x: np.var(x), np.ones(3, np.float32)), {"ddof": 1}, "no keyword for ddof"),
    ],
)
def test_bad_input(arguments, keywords, words):
    with pytest.raises(conformance.UsageError, match=words):
        conformance.parity(*arguments, **keywords)


def test_the_command(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.float32([0.5, 2.5]))
    words = ["parity", "numpy:round", "test_parity:ties_away", str(tmp_path / "x.npy")]
    assert main([*words, "--out", str(tmp_path / "out")]) == 1
    assert "ties-away" in capsys.readouterr().out
    assert "ties-away" in (tmp_path / "out" / "index.html").read_text()
    assert not json.loads((tmp_path / "out" / "results.json").read_text())["passed"]
    assert main(["parity", "numpy:rint", "numpy:round", "--as", "rint"]) == 0
    assert main(["parity", "numpy:var", "numpy:std"]) == 2
