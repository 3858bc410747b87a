"""The other examples as a test suite.

pytest examples --conformance-report conformance-report
"""

import fused_operator
import layer_norm
from hypothesis import given, settings

import conformance
from conformance import strategies

test_layer_norm = conformance.as_test(layer_norm.fixed, "layer_norm")

# Any other cause fails this test, and so does a fix.
test_one_sweep = conformance.as_test(
    layer_norm.buggy,
    "layer_norm",
    xfail=conformance.xfail("It trades accuracy for one sweep.", cause="one-pass-variance"),
)

test_fused = conformance.as_test(fused_operator.kernel, fused_operator.gated_add_rms_norm)


@settings(deadline=None, max_examples=25)
@given(strategies.calls(fused_operator.gated_add_rms_norm, library="torch", ndim=2, contiguous=True))
def test_a_row_does_not_depend_on_the_batch(call):
    *rows, weight = call.inputs
    together, _ = fused_operator.kernel(*rows, weight, **call.keywords)
    alone, _ = fused_operator.kernel(*(each[:1] for each in rows), weight, **call.keywords)
    assert together[:1].allclose(alone, equal_nan=True)
