"""`check` as its users meet it: signatures, limits, misbehaviour and the command line."""

import ctypes
import json
import math
import os
import random
import shlex
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from conformance import UsageError, check, cli
from conformance.catalogue import OPERATORS
from conformance.checking import hosts
from conformance.checking.caveats import caveats
from conformance.checking.forms import signature_within
from conformance.checking.limits import Limits, confined
from conformance.references.formats import DTYPES


def softmax(x):
    wide = x.astype(np.float32)
    terms = np.exp(wide - wide.max(-1, keepdims=True))
    return (terms / terms.sum(-1, keepdims=True)).astype(x.dtype)


def rms_norm(x, gamma, epsilon=1e-5):
    x64 = x.astype(np.float64)
    return (x64 / np.sqrt((x64**2).mean(-1, keepdims=True) + epsilon) * gamma.astype(np.float64)).astype(
        x.dtype
    )


def causes(found):
    return [each.cause for each in found.failures]


def calls_of(function, operator, **options):
    seen = []

    def spy(x, weight, eps):
        seen.append((x, weight, eps))
        return function(x, weight, eps)

    return check(spy, operator, isolate=False, **options), seen


def test_a_sound_kernel_passes_and_says_what_was_left_out():
    found = check(
        rms_norm, "rms_norm", shape=(None, 96), values=(-8, 8), contiguous=True, params={"eps": 1e-6}
    )
    assert found.passed and str(found).startswith("PASSED  rms_norm as rms_norm, float32, forward")
    text = "\n".join(found.untested)
    for part in ("gradients", ", 96)", "[-8, 8]", "not contiguous", "eps=1e-06", "other than float32"):
        assert part in text


@pytest.mark.parametrize("gain", [1, 1.25])  # the second fails, so it is rerun and shrunk
def test_no_call_leaves_the_limits(gain):
    found, seen = calls_of(
        lambda x, weight, eps: (rms_norm(x, weight, eps) * gain).astype(x.dtype),
        "rms_norm",
        dtype="bfloat16",
        shape=(range(2, 40), [3, 8], None),
        multiple_of=48,
        values={"x": (0.25, 3)},
        contiguous=True,
        params={"eps": 1e-3},
    )
    assert found.passed == (gain == 1) and len(seen) > 100
    for x, weight, eps in seen:
        assert (x.dtype.name, weight.dtype.name, eps) == ("bfloat16", "bfloat16", 1e-3)
        assert 2 <= x.shape[0] < 40 and x.shape[1] in (3, 8) and x.shape[2] % 48 == 0
        assert x.flags.c_contiguous and x.min() >= 0.25 and x.max() <= 3
    assert len({x.shape[2] for x, _, _ in seen}) > 2


@pytest.mark.parametrize("operator", ["layer_norm", "cross_entropy", "sum"])
def test_a_fixed_row_length_never_spreads_to_the_rows(operator):
    limits = Limits.of(OPERATORS[operator], shape=(None, 8192))
    drawn = (signature_within(limits, random.Random(seed).randrange) for seed in range(300))
    shapes = {each.operands["x"].shapes for each in drawn if each}
    assert len(shapes) > 2 and all(rows < 8 and length == 8192 for rows, length in shapes)


def test_rows_may_be_apart_where_only_they_must_be_contiguous():
    _, seen = calls_of(rms_norm, "rms_norm", ndim=2, contiguous="rows")
    assert {x.strides[-1] for x, _, _ in seen} == {4}
    assert any(not x.flags.c_contiguous for x, _, _ in seen)


def test_named_axes_are_tied():
    shapes = []

    def attention(q, k, v):
        shapes.append((q.shape, k.shape, v.shape))
        return np.zeros_like(q)

    tied = dict.fromkeys(("query", "key", "value"), (2, 3, "n", [8, 16]))
    check(attention, "attention", shape=tied, isolate=False)
    assert all(q[:3] == k[:3] == v[:3] and q[:2] == (2, 3) for q, k, v in shapes)
    assert max(q[2] for q, _, _ in shapes) > 128


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("bounds", [(0.1, 0.3), (-5, -1), (-1e-3, 7), (0, math.inf), (2, 2)])
def test_confined_values_lie_within_the_range(dtype, bounds):
    values = np.array([np.nan, -np.inf, np.inf, -3e4, 0, 1e-6, 0.2, 900]).astype(DTYPES[dtype])
    inside = confined(values, bounds).astype(np.float64)
    assert bounds[0] <= inside.min() and inside.max() <= bounds[1]


@pytest.mark.parametrize(
    ("function", "operator", "options", "message"),
    [
        (lambda x, block: x, "softmax", {}, "needs block, which is none of x, axis"),
        (lambda x: x, "matmul", {}, "has no place for y"),
        (lambda x: x, "group_norm", {}, "group_norm needs groups"),
        (softmax, "sofmax", {}, "Did you mean 'softmax'"),
        (softmax, "softmax", {"params": {"axes_": 1}}, "Did you mean 'axis'"),
        (softmax, "softmax", {"backward": lambda x, dy: x}, "must take the cotangent first"),
        (softmax, "softmax", {"backward": True}, "numpy has no autograd"),
        (softmax, "softmax", {"dtype": "int8"}, "no cases in int8"),
        (softmax, "softmax", {"shape": (None, -1)}, "shape holds -1"),
        (softmax, "softmax", {"shape": {"y": (2,)}}, "No array for shape is named 'y'"),
        (softmax, "softmax", {"values": (1, 0)}, "values must be a pair"),
        (softmax, "softmax", {"shape": (None, 100), "multiple_of": 64}, "leave no case"),
        (softmax, "softmax", {"shape": (2, 3), "ndim": 3}, "leave no case"),
        (softmax, "softmax", {"shape": (2**20, 2**20)}, "the limit is"),
        (softmax, "softmax", {"library": "pytorch"}, "Did you mean 'torch'"),
        (3, "softmax", {}, "3 is not a function"),
    ],
)
def test_a_request_that_does_not_fit_is_explained(function, operator, options, message):
    with pytest.raises(UsageError, match=message):
        check(function, operator, **options)


def test_limits_that_leave_no_conclusive_case_are_an_error():
    with pytest.raises(UsageError, match="conclusive"):
        check(lambda x: x - x, "layer_norm", values=(3, 3), params={"eps": 0})


def raises(x):
    raise ValueError("no such block")


def hangs(x):
    time.sleep(60)


def exits(x):
    sys.exit(3)


def leaves(x):
    os._exit(4)


def crashes(x):
    ctypes.string_at(0)


@pytest.mark.parametrize("isolate", [True, False])
@pytest.mark.parametrize(
    ("function", "cause", "fact"),
    [
        (raises, "raises-ValueError", "no such block"),
        (hangs, "hung", "no result after 0.3 s"),
        (exits, "crashed", "exits with 3"),
        (leaves, "crashed", "exits with 4"),
    ],
)
def test_a_call_without_a_result_is_a_finding_with_its_traceback(function, cause, fact, isolate):
    (finding,) = check(function, "softmax", timeout=0.3, isolate=isolate).findings
    assert (finding.grade, finding.cause) == ("error", cause) and fact in finding.witness.got
    assert f"in {function.__name__}" in finding.witness.trace and "checking/" not in finding.witness.trace


@pytest.mark.skipif(sys.platform != "linux", reason="only there does it fork")
def test_a_crash_in_compiled_code_is_a_finding():
    script = "import conformance, test_check; print(conformance.check(test_check.crashes, 'softmax'))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=os.path.dirname(__file__), capture_output=True, text=True
    )
    assert "dies of SIGSEGV" in done.stdout and "in crashes" in done.stdout, done.stderr


def test_it_does_not_fork_once_jax_has_started():
    import jax.numpy as jnp

    jnp.ones(2).sum()
    assert not hosts.can_fork()


def overwrites_input(x):
    result = softmax(x)
    x[..., 0] = 0
    return result


def skips_last_row(x):
    out = np.empty_like(x)
    out[:-1] = softmax(x)[:-1]
    return out


def adds_to_fresh_memory(x):
    return (np.empty(x.shape, np.float32) * 0 + softmax(x)).astype(x.dtype)


def writes_past_the_end(x):
    np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[-1] = 0
    return softmax(x)


_buffers = {}


def reuses_its_result(x):
    out = _buffers.setdefault(x.shape, np.zeros(x.shape, x.dtype))
    out[...] = softmax(x)
    return out


_noise = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: None, "returns-no-array"),
        (lambda x: "done", "returns-no-array"),
        (lambda x: softmax(x)[..., :1], "wrong-shape"),
        (lambda x: softmax(x).astype(np.float64), "wrong-dtype"),
        (overwrites_input, "input-changed"),
        (skips_last_row, "unwritten-output"),
        (adds_to_fresh_memory, "uninitialised-memory"),
        (writes_past_the_end, "writes-out-of-bounds"),
        (reuses_its_result, "result-overwritten"),
        (lambda x: softmax(x) * np.float32(1 + 0.01 * _noise.random()), "changes-between-calls"),
    ],
)
def test_what_is_not_rounding_is_caught(function, cause):
    assert causes(check(function, "softmax", ndim=2, contiguous=True)) == [cause]


def test_an_order_that_changes_between_calls_is_lossy():
    def shuffled_sum(x):
        return _noise.permuted(x, axis=-1).sum(-1)

    options = {"params": {"axis": -1}, "ndim": 2}
    found = check(shuffled_sum, "sum", **options)
    assert found.passed and "nondeterministic" in [each.cause for each in found.findings]
    assert not check(shuffled_sum, "sum", strict=True, **options).passed


def test_a_kernel_that_raises_on_some_calls_is_told_which_limit_to_state():
    def rows_only(x):
        _rows, _columns = x.shape
        return softmax(x)

    (finding,) = check(rows_only, "softmax").failures
    assert "ndim=2" in finding.remedy


def test_an_out_parameter_and_its_own_parameters_are_supplied():
    def into(x, out, block):
        assert block == 64
        out[...] = softmax(x)

    assert check(into, "softmax", params={"block": 64}).passed


def test_declared_formats_are_granted_and_no_more():
    def in_half(x, y):
        return x.astype(np.float16).astype(np.float32) @ y.astype(np.float16).astype(np.float32)

    bounded = partial(check, in_half, "matmul", ndim=2, values=(0.01, 100))
    assert causes(bounded()) == ["inputs-rounded"]
    assert bounded(intermediates="tf32").passed


def test_sixteen_bit_steps_are_lossy_unless_float32_is_promised():
    def stepwise(x):
        return x * (1 / np.sqrt((x.astype(np.float32) ** 2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    found = check(stepwise, "rms_norm", dtype="bfloat16")
    assert found.passed and [each.cause for each in found.findings] == ["16-bit-intermediates"]
    text = " ".join(" ".join(caveats(found.findings, found.untested)).split())
    assert "a row's statistic" in text and "intermediates='float32'" in text and "strict=True" in text
    promised = check(stepwise, "rms_norm", dtype="bfloat16", intermediates="float32")
    assert causes(promised) == ["16-bit-intermediates"]


def test_torch_is_recognised_and_its_autograd_is_checked():
    import torch

    def detached(x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True).detach() + 1e-6)

    (finding,) = check(detached, "rms_norm").failures
    assert (finding.gradient, finding.cause) == (True, "missing-gradient-term")


def test_a_function_without_autograd_leaves_gradients_untested():
    import torch

    def opaque(x):
        return torch.softmax(x.detach(), -1)

    found = check(opaque, "softmax", ndim=1)
    assert found.passed and "no grad_fn" in found.untested[0]
    with pytest.raises(UsageError, match="no grad_fn"):
        check(opaque, "softmax", ndim=1, backward=True)


def test_backward_may_take_the_forward_result():
    def backward(dy, output):
        return output * (dy - (dy * output).sum(-1, keepdims=True))

    found = check(softmax, "softmax", backward=backward, ndim=2)
    assert found.passed and "forward and backward" in str(found)


def test_what_backward_is_not_told_stays_at_its_default():
    def forward(x, eps=1e-4):
        return rms_norm(x, np.ones(1), eps)

    def backward(dy, x):
        x, dy = x.astype(np.float64), dy.astype(np.float64)
        gain = ((x * x).mean(-1, keepdims=True) + 1e-4) ** -0.5
        return (gain * (dy - x * gain**2 * (dy * x).mean(-1, keepdims=True))).astype(np.float32)

    assert check(forward, "rms_norm", backward=backward, ndim=2).passed


def test_fixed_groups_get_channels_that_they_divide():
    import torch

    assert check(
        lambda x: torch.group_norm(x, 32), "group_norm", params={"groups": 32}, ndim=3, backward=False
    )


def test_ignored_labels_are_left_out_only_where_that_is_stated():
    def loss(x, target):
        wide = x.astype(np.float64)
        peak = wide.max(1, keepdims=True)
        gaps = wide - peak
        return (np.log(np.exp(gaps).sum(1)) - gaps[np.arange(len(x)), target]).astype(x.dtype)

    run = partial(check, loss, "cross_entropy", params={"reduction": "none"})
    assert not run(values=(-9, 9)).passed
    assert run(values={"x": (-9, 9), "target": (0, math.inf)}).passed


def test_noise_from_cancellation_is_not_taken_for_truncation():
    import torch

    def attention(q, k, v):
        return torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v

    check(attention, "attention", dtype="bfloat16", seed=7).require()


KERNEL = """\
import numpy as np

def norm(x, eps):
    return x / (np.sqrt((x * x).mean(-1, keepdims=True)) + np.float32(eps))

def fixed(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(eps))
"""


def test_the_command_fails_fits_a_screen_and_replays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my kernel.py").write_bytes(b"\xef\xbb\xbf" + KERNEL.replace("\n", "\r\n").encode())
    limits = ["--as", "rms_norm", "--shape", "...,8:200:8", "--param", "eps=1e-3", "--values=-9,9"]
    assert cli.main(["check", "my kernel.py:norm", *limits, "--out", "report"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and "eps-outside-root" in "".join(lines)
    label, _, *words = shlex.split(lines[-1])
    assert label == "replay" and cli.main(words) == 1
    assert cli.main([each.replace(":norm", ":fixed") for each in words]) == 0
    (finding,) = json.loads((tmp_path / "report" / "results.json").read_text())["findings"]
    assert subprocess.run([sys.executable, "-c", finding["reproducer"]], capture_output=True).returncode == 1
    assert str(tmp_path) not in (tmp_path / "report" / "index.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py:f"], "There is no file 'absent.py'"),
        (["k.py:nrom"], "Did you mean 'norm'"),
        (["k.py"], "names no function"),
        (["broken.py:f"], "broken.py:1 in <module>"),
        (["k.py:norm", "--shape", "4x4"], "Cannot read --shape"),
        (["k.py:norm", "--param", "eps"], "NAME=VALUE"),
    ],
)
def test_the_command_exits_2_when_it_cannot_check(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(KERNEL)
    (tmp_path / "broken.py").write_text("1 / 0\n")
    assert cli.main(["check", *words, "--as", "rms_norm"]) == 2
    assert message in capsys.readouterr().err


def test_squares_that_overflow_float16_are_named_beside_rows_that_only_round():
    def in_half(x):
        return x * (1 / np.sqrt((x * x).astype(np.float32).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    assert causes(check(in_half, "rms_norm", dtype="float16", ndim=2)) == ["narrow-intermediate-range"]


def test_the_tanh_form_of_gelu_is_one_finding():
    def gelu(x):
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    assert causes(check(gelu, "gelu")) == ["other-approximation"]


def test_swapped_inputs_are_named():
    assert causes(check(lambda a, b: np.arctan2(b, a), "arctan2")) == ["inputs-swapped"]


def test_normalized_shape_is_supplied():
    def norm(x, normalized_shape):
        return rms_norm(x, np.ones(normalized_shape), 1e-6)

    assert check(norm, "rms_norm", shape=(2, range(2, 70))).passed


def test_an_error_names_the_limit_that_would_avoid_it():
    def in_blocks(x):
        return softmax(x.reshape(len(x), -1, 64).reshape(x.shape))

    def no_ignored_labels(x, target):
        if (target < 0).any():
            raise IndexError(target.min())
        wide = x.astype(np.float64)
        return np.float32((np.logaddexp.reduce(wide, 1) - wide[np.arange(len(x)), target]).mean())

    assert "multiple_of=64" in check(in_blocks, "softmax", ndim=2).failures[0].remedy
    assert "'target': (0, math.inf)" in check(no_ignored_labels, "cross_entropy").failures[0].remedy


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("softmax", softmax), {}, "the function first"),
        ((random.Random, "softmax"), {}, "is a class"),
        ((softmax, "softmax"), {"params": [1]}, "must be a dictionary"),
    ],
)
def test_a_mistaken_call_is_told_what_to_pass(arguments, options, words):
    with pytest.raises(UsageError, match=words):
        check(*arguments, **options)


def test_backward_knows_its_cotangent_and_the_result_by_their_usual_names():
    def backward(g, y):
        return y * (g - (g * y).sum(-1, keepdims=True))

    def norm_backward(g, gamma, x):
        return None, (g * rms_norm(x, np.ones_like(gamma))).sum(0)

    small = {"shape": (3, range(2, 70)), "values": (-8, 8)}
    assert check(softmax, "softmax", backward=backward, **small).passed
    assert check(rms_norm, "rms_norm", backward=norm_backward, **small).passed


def test_an_activation_gets_no_infinity_unless_that_is_asked_for():
    def silu(x):
        return x / (1 + np.exp(-x))

    assert check(silu, "silu").passed
    assert causes(check(silu, "silu", values=(-math.inf, math.inf))) == ["infinity-times-zero"]


def test_a_plain_softmax_whose_sum_stalls_in_bfloat16_has_a_narrow_accumulator():
    def plain(x):
        terms = np.exp(x - x.max(-1, keepdims=True))
        return terms / np.cumsum(terms, -1)[..., -1:]

    assert causes(check(plain, "softmax", dtype="bfloat16")) == ["narrow-accumulator"]
