"""`vector_norm` and `logsumexp`."""

import math

import numpy as np

from conformance.catalogue.common import EMPTY_AXIS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.softmax import through_maximum
from conformance.catalogue.spreads import ZERO_SUBGRADIENT
from conformance.catalogue.statistics import reductions, staple
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.references.operators import norms
from conformance.signatures import ABSENT, Draw, Signature

LOGITS = ("masked_start", "log_likelihoods", "log_probabilities")


def _orders(draw: Draw) -> Signature:
    operands, params = reductions(draw)
    unusual = (0, -math.inf, -1, -2, 0.5, 1.5, 4, 10) if draw.size in ("tiny", "medium") else ()
    return draw.signature(
        dict(operands), **params, ord=draw.choice(ABSENT, 2, 1, ABSENT, math.inf, ABSENT, 3, *unusual)
    )


VECTOR_NORM = Operator(
    norms.vector_norm,
    _orders,
    ("int8", "int64"),
    float_dtype,
    variants=(EMPTY_AXIS, INTEGERS_GIVE_FLOAT32, ZERO_SUBGRADIENT),
    questions=(
        Question(
            "gradients",
            "What is the gradient at the origin?",
            {"x": floats(0, 0)},
            "NaN",
            {ZERO_SUBGRADIENT.cause: "0"},
            gradient=True,
        ),
    ),
    shares={"tiny": 1.5},
    staples=(staple((3,)),),
    order_proof=lambda arguments: {"x": np.sign(arguments["x"])},
)


def _ones_and_zeros(arguments: Arguments) -> Arguments:
    """Their exponentials, that is. No integer has an exponential of zero."""
    x = arguments["x"]
    return {"x": np.where(x < 0, 0 if x.dtype.kind in "iu" else -np.inf, 0).astype(x.dtype)}


LOGSUMEXP = Operator(
    norms.logsumexp,
    reductions,
    ("uint8", "int64"),
    float_dtype,
    variants=(
        EMPTY_AXIS,
        INTEGERS_GIVE_FLOAT32,
        Variant(
            Cause(
                "gradient-from-rounded-result",
                "lossy",
                "The gradient is exp(x - result), which magnifies the rounding of a large result.",
                "Subtract the largest element before the call.",
            ),
            {"_gaps": norms.below_result},
            only_gradient=True,
        ),
        through_maximum(None),
    ),
    questions=(Question("infinities", "What does all -inf give?", {"x": floats(-np.inf, -np.inf)}, "-inf"),),
    recipes=LOGITS,
    shares={"huge": 0},
    order_proof=_ones_and_zeros,
)
