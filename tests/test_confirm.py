"""The check of a report can itself say no."""

from types import SimpleNamespace

import numpy as np
import pytest
from confirm import Forks, reproduces
from second_opinion import why_wrong

ULP = 2.0**-23


def call_of(name, cotangent=None, **arrays):
    operator, gradient = SimpleNamespace(name=name), cotangent is not None
    return SimpleNamespace(
        operator=operator, arrays=arrays, arguments=arrays, cotangent=cotangent, gradient=gradient
    )


@pytest.mark.parametrize(
    ("name", "dtype", "x", "right", "wrong"),
    [
        ("exp", "float32", [0], [1 + 2 * ULP], [1 + 3 * ULP]),
        ("exp", "float16", [0], [1], [1 + 2.0**-10]),
        ("sqrt", "float32", [1], [1], [1 + ULP]),
        ("log", "float32", [0], [-np.inf], [np.nan]),
        ("nansum", "float32", [2**30, 1, -(2**30)], 0, 3),  # an honest sum loses the 1
        ("nansum", "float32", [3e38, 3e38, -3e38], 3e38, 0),  # an honest overflow vouches for nothing
        ("nansum", "float16", [1] * 3000, 3000, 2048),
        ("exp", "float16", [12], [np.inf], [65504]),
    ],
)
def test_only_what_no_honest_implementation_gives_is_confirmed(name, dtype, x, right, wrong):
    call, element = call_of(name, x=np.array(x, dtype)), (0,) * np.ndim(right)
    assert not why_wrong(call, [np.array(right, dtype)], 0, element)
    assert why_wrong(call, [np.array(wrong, dtype)], 0, element)
    assert why_wrong(call, [np.array(right, "float64")], 0, element)


def test_any_slope_between_the_sides_of_a_kink_may_stand():
    call = call_of("relu", np.ones(1), x=np.zeros(1))
    slopes = [0, 0.5, 1, 1.5, np.nan]
    reasons = [why_wrong(call, [np.array([each], float)], 0, (0,)) for each in slopes]
    assert reasons == [None, None, None, "distance", "kind of value"]


def test_a_reproducer_must_show_a_value_and_exit_1():
    scripts = {
        "import numpy, sys; numpy.left = 1; print('got 1'); sys.exit(1)": True,
        "import numpy, sys; print('got 1'); sys.exit(int(hasattr(numpy, 'left')))": False,
        "print('got 1'); undefined": False,
        "raise ValueError": False,
    }
    with Forks() as forks:
        for script, shows in scripts.items():
            finding = SimpleNamespace(target="numpy", grade="wrong", evidence="", reproducer=script)
            assert forks.reproduces(finding) == reproduces(finding) == shows
