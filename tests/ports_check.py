"""Parity on pairs that share no names, nesting or habits. JAX compiles for long, so it runs only by name."""

import other_ports
import pytest
from test_parity_models import named

import conformance


def in_both_layers(module, cause):
    return [(f"layers.{number}{module}", cause) for number in range(2)]


@pytest.mark.parametrize(
    ("builder", "arguments", "expected"),
    [
        ("encoder", (), []),
        ("encoder", ("scale",), in_both_layers(".self_attn", "attention-scale")),
        ("encoder", ("query",), in_both_layers(".self_attn", "transposed-weight")),
        ("encoder", ("mask",), in_both_layers(".self_attn", "mask-left-out")),
        ("encoder", ("residual",), in_both_layers("", "step-left-out")),
        ("encoder", ("", "bfloat16"), []),
        ("encoder", ("scale", "bfloat16"), in_both_layers(".self_attn", "attention-scale")),
        ("classifier", (), []),
        ("classifier", ("padding",), [("0", "same-padding")]),
        ("classifier", ("epsilon",), [("4.body.1", "epsilon")]),
        ("classifier", ("statistics",), [("1", "other-weights")]),
        ("classifier", ("flatten",), [("6", "input-order")]),
        ("classifier", ("softmax",), [("7", "step-left-out")]),
        ("classifier", ("mode",), [("1", "training-mode"), ("4.body.1", "training-mode")]),
        ("classifier", ("shape",), [("3", "other-shape")]),
        ("decoder", (), []),
        ("decoder", ("epsilon",), [("norm", "epsilon")]),
        ("decoder", ("gelu",), [("Decoder", "gelu-form")]),
        ("decoder", ("heads",), [("mix", "input-order")]),
    ],
)
def test_pairs_that_are_written_in_other_ways(builder, arguments, expected):
    models, keywords = getattr(other_ports, builder)(*arguments)
    found = conformance.parity(*models, **keywords)
    assert (named(found), found.unjudged) == (expected, [])
