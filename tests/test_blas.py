"""Sums that go through BLAS, against the same sums taken term by term in double-double."""

import numpy as np
import pytest

import conformance
from conformance.calls import parse_call
from conformance.catalogue import operator_named
from conformance.graphs import graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.blas import Products
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.formats import FLOAT32
from conformance.references.plain import PlainArrays
from conformance.references.tiers import DOUBLE_DOUBLE_TIER, HASTY_TIER

SHAPES = {
    "matmul": [(90, 70), (70, 100)],
    "cov": [(12, 5000)],
    "attention": [(2, 70, 64), (2, 66, 64), (2, 66, 64)],
    "cdist": [(2, 90, 40), (80, 40)],
}


def normal(name):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in SHAPES[name]]


def planes(name, inputs, tier):
    call = parse_call(operator_named(name), tuple(inputs), {}, None, "cpu")
    graph = graph_of(call)
    plain = PlainArrays(dict(zip(graph.inputs, call.flat, strict=True)))
    evaluation = CompiledEvaluation(tier, Arithmetic(FLOAT32, FLOAT32), plain, fuses=not tier.careful)
    found = evaluation.planes(graph.outputs[0])
    assert any(isinstance(node, Products) for node in evaluation.buffers) == (tier is HASTY_TIER)
    return found


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 30), (2.0**-70, 0), (2.0**62, 0)])
@pytest.mark.parametrize("name", SHAPES)
def test_the_value_is_enclosed_and_the_budget_is_the_same(name, scale, offset):
    *others, last = normal(name)
    inputs = [*others, (last + offset) * np.float32(scale)]
    if name != "attention":
        inputs[:-1] = [(each + offset) * np.float32(scale) for each in others]
    quick, true = (planes(name, inputs, tier) for tier in (HASTY_TIER, DOUBLE_DOUBLE_TIER))
    assert np.all(abs(quick["head"] - true["head"] - true["tail"]) <= quick["radius"])
    assert np.all(quick["radius"] < 2.0**-8 * true["error"])
    np.testing.assert_allclose(quick["error"], true["error"], rtol=2.0**-14)


def test_distances_that_cancel_or_are_special_are_correctly_rounded():
    x = np.random.default_rng(1).integers(-9, 9, (130, 40)).astype(np.float32) + 2**23
    x[3, 0], x[5, 1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        true = np.sqrt(np.square(x[:, None] - x).sum(-1))  # only the root rounds
    assert np.array_equal(conformance.reference("cdist", x, x), true, equal_nan=True)
    assert conformance.judge("cdist", x, x, output=true).grade == "exact"
    true[7, 7] = 2.0**-20
    assert not conformance.judge("cdist", x, x, output=true)
