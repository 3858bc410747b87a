"""How much a finding matters. The weights are judgements: they order a report, and never change a grade."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.cases import Sample
from conformance.causes import ZERO_SIGN
from conformance.inquiry import Assessment
from conformance.references.rounding import OUTSIDE
from conformance.reports.model import Coverage
from conformance.trials import Trial

# An error is loud and a convention is documented, while nothing warns of a wrong value.
_GRADE_WEIGHTS = {"wrong": 1.0, "convention": 0.5, "error": 0.5, "lossy": 0.35, "undecided": 0.1}
_DTYPE_WEIGHTS = {"float32": 1.0, "bfloat16": 0.8, "float64": 0.8, "float16": 0.65}  # by use
_INTEGER_WEIGHT = 0.6
_COMPOSED_WEIGHT = 0.3
_MIXED_WEIGHT = 0.3  # so that a case with one cause is the witness, if there is one
_INCONCLUSIVE_WEIGHT = 0.8
_GRADIENT_WEIGHT = 0.8  # only those who train meet it
_DECADES = 8  # a relative error of 1e-8 does next to no harm
_RARITY = 0.1  # an exponent: a cause that shows in one case or one element of a hundred weighs 0.63

# Operators by how many programs call them. Any other, such as a user's own, weighs 0.8.
USAGE = {
    1.0: """add subtract multiply divide power sqrt rsqrt exp log tanh sin cos maximum minimum clip round cast
        sum mean var std max min argmax argmin median cumsum sort vector_norm matmul dot conv2d attention
        normalize l2_normalize layer_norm rms_norm batch_norm group_norm softmax log_softmax logsumexp
        relu gelu silu sigmoid cross_entropy binary_cross_entropy_with_logits mse_loss cosine_similarity
        slice crop resize_linear avg_pool2d arange linspace""",
    0.5: """ldexp frexp nextafter cbrt sinc digamma gammaln erfinv erfc ndtr logit xlogy arcsinh arccosh
        arctanh sinh cosh hypot fmod trapezoid ptp cummax logcumsumexp mish selu""",
}
_USAGE_WEIGHTS = {name: weight for weight, names in USAGE.items() for name in names.split()}
_USUAL_WEIGHT = 0.8
_ODD: dict[str, Callable[[Any], bool]] = {  # arguments that hardly anyone passes
    "axis": lambda axis: axis == (),
    "ddof": lambda ddof: ddof not in (0, 1),
    "decimals": lambda decimals: abs(decimals) > 15,
}


def _severity(assessment: Assessment) -> float:
    """From 0 to 1, by the logarithm of the relative error."""
    trial = assessment.trial
    if trial.outcome.status != "returned":
        return 1.0
    if assessment.blemish and assessment.blemish.cause is ZERO_SIGN:
        return 0.1
    fit = trial.answer.fit
    if fit.mismatch in ("dtype", "refused"):  # no value is known to be off
        return 0.6
    error = trial.answer.relative_error(fit, fit.flags & OUTSIDE)
    return max(1 + math.log10(max(error, 1e-300)) / _DECADES, 0.05)


def _ordinariness(sample: Sample) -> float:
    """Whatever recipe they came from, some calls are few people's."""
    call = sample.call
    if not all(array.size for array in call.flat):
        return min(sample.ordinariness, 0.2)
    if any(_ODD[name](value) for name, value in call.params.items() if name in _ODD and value is not None):
        return min(sample.ordinariness, 0.4)
    is_lone = not call.operator.elementwise and any(not array.ndim for array in call.inputs[:1])
    is_special = not all(np.isfinite(array).all() for array in call.inputs)
    return min(sample.ordinariness, 0.6) if is_lone or is_special else sample.ordinariness


def harm(assessment: Assessment) -> float:
    """How large the error is, times how ordinary the input that shows it."""
    trial = assessment.trial
    weight = _GRADE_WEIGHTS[assessment.grade] * (1 if assessment.conclusive else _INCONCLUSIVE_WEIGHT)
    weight *= _COMPOSED_WEIGHT if trial.outcome.composed else 1
    weight *= _MIXED_WEIGHT if assessment.mixed else 1
    weight *= _DTYPE_WEIGHTS.get(trial.sample.call.dtype.name, _INTEGER_WEIGHT)
    return round(weight * _ordinariness(trial.sample) * _severity(assessment), 3)


def _share_of_elements(trial: Trial) -> float:
    """Those outside their budget. A fault that shows in no one element concerns them all."""
    if trial.outcome.status != "returned" or trial.answer.fit.mismatch:
        return 1.0
    parts = trial.answer.excerpts(trial.answer.fit.each("flags"))
    shares = (np.count_nonzero(flags & OUTSIDE) / flags.size for flags in parts if flags.size)
    return max(shares, default=0.0) or 1.0


def reach(row: Coverage, count: int, witness: Trial) -> float:
    """From 0 to 1: how often people meet a cause that shows in `count` of these cases."""
    share = min(count / max(row.cases, 1), 1) * _share_of_elements(witness)
    direction = _GRADIENT_WEIGHT if row.gradient else 1
    return _USAGE_WEIGHTS.get(row.operator, _USUAL_WEIGHT) * direction * math.pow(share, _RARITY)
