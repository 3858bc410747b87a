"""The strategies stay within the limits, and what they draw finds faults."""

import numpy as np
import pytest
from hypothesis import given, settings

import conformance
from conformance.strategies import calls

FEW = settings(max_examples=20, deadline=None, database=None, derandomize=True)


@FEW
@given(
    calls(
        "layer_norm",
        vary=["weight"],
        params={"eps": 0.5},
        dtype=["float16", "float32"],
        ndim=2,
        multiple_of=8,
        contiguous=True,
        values=(-2, 2),
    )
)
def test_calls_stay_within_the_limits(call):
    (x,) = call.inputs
    assert x.ndim == 2 and x.shape[-1] % 8 == 0 and x.flags.c_contiguous and abs(x).max() <= 2
    assert x.dtype in (np.float16, np.float32)
    assert call.keywords["eps"] == 0.5 and call.keywords.keys() <= {"weight", "eps"}
    right = call.reference()
    x[...] = np.nan  # the verdict is on what was drawn
    assert call.assert_conforms(right).grade == "exact"


def test_gradients_come_in_the_library_that_is_asked_for():
    torch = pytest.importorskip("torch")

    @FEW
    @given(calls("matmul", library="torch", dtype="float64", gradient=True, values=(-4, 4), sizes="tiny"))
    def gradients_conform(call):
        inputs = [each.requires_grad_() for each in call.inputs]
        call.assert_conforms(torch.autograd.grad(torch.matmul(*inputs), inputs, call.cotangent))

    gradients_conform()


def test_a_fault_is_found_and_shrunk():
    seen = []

    @FEW
    @given(calls("sum", vary=(), ndim=1))
    def conforms(call):
        seen.append(call.inputs[0])
        call.assert_conforms(call.inputs[0][:4].sum())

    with pytest.raises(AssertionError, match="sum"):
        conforms()
    assert 4 < seen[-1].size < 8


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"vary": ["epsilon"]}, "Did you mean 'eps'"),
        ({"library": "pytorch"}, "Did you mean 'torch'"),
        ({"sizes": ["huge"]}, "No size"),
        ({"ndims": 2}, "Did you mean 'ndim'"),
        ({"device": "cuda"}, "numpy has no device 'cuda'"),
        ({"shape": (None, 3), "multiple_of": 2}, "fits these limits"),
    ],
)
def test_bad_limits_are_explained(options, said):
    with pytest.raises(conformance.UsageError, match=said):
        calls("layer_norm", **options)
