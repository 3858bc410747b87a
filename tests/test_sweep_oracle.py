"""A float16 sweep against a brute force with mpmath, which shares no code with it."""

import json
import math

import mpmath
import numpy as np
import pytest
from mpmath import mpf

from conformance.cli import main

X = np.arange(2**16, dtype=np.uint16).view(np.float16)
OVERFLOW = 65520  # halfway from the largest float16 to 2¹⁶


def spacing(true):
    return mpmath.ldexp(1, max(mpmath.frexp(true)[1] - 11, -24) if true else -24)


def rounded(true):
    if abs(true) >= OVERFLOW:
        return math.inf if true > 0 else -math.inf
    return float(mpmath.nint(true / spacing(true)) * spacing(true))


def brute_force(function, results):
    """The number that are correctly rounded, and the largest error with the first input that has it."""
    right, worst, place = 0, -1, None
    with mpmath.workprec(100):
        for x, got in zip(X.tolist(), results.tolist(), strict=True):
            true = mpmath.nan if math.isnan(x) else function(mpf(x))
            if not mpmath.isfinite(true):
                right += got == true or (math.isnan(got) and mpmath.isnan(true))
                continue
            right += got == rounded(true)
            if math.isfinite(got) and (error := abs(got - true) / spacing(true)) > worst:
                worst, place = error, x
    return right, float(worst), place


def torch_tanh_slope():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    torch.tanh(x).backward(torch.ones_like(x))
    return x.grad.numpy()


CASES = {
    "exp": ("numpy", lambda: np.exp(X), mpmath.exp),
    "log": ("numpy", lambda: np.log(X), lambda x: mpmath.log(x) if x >= 0 else mpmath.nan),
    "sin": ("numpy", lambda: np.sin(X), mpmath.sin),
    "tanh --gradient": ("torch", torch_tanh_slope, lambda x: 1 / mpmath.cosh(x) ** 2),
}


@pytest.mark.parametrize("words", CASES)
def test_a_float16_sweep_equals_a_brute_force(words, tmp_path):
    target, results, function = CASES[words]
    with np.errstate(all="ignore"):
        right, worst, place = brute_force(function, results())
    assert main(["sweep", *words.split(), f"--target={target}", "--dtype=float16", f"--out={tmp_path}"]) == 0
    sweep = json.loads((tmp_path / "results.json").read_text())["sweeps"][-1]
    assert (sweep["count"], sweep["correctly_rounded"]) == (2**16, right)
    assert sweep["max_ulps"] == pytest.approx(worst, rel=1e-6)
    assert np.float16(sweep["worst"]["inputs"]["x"]) == place
