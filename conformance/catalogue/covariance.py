"""`cov` and `corrcoef`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common, moments
from conformance.catalogue.common import INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.quantiles import INTEGERS_WRAP
from conformance.catalogue.spreads import NAN_WITHOUT_FREEDOM, NEGATIVE_FREEDOM
from conformance.catalogue.statistics import staple
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Definition, Invariant, Operator, Question, Variant
from conformance.graphs import reverse_pass
from conformance.references.ball import Ball, budget, constant, settled, where
from conformance.references.formats import Array
from conformance.references.operators import covariance
from conformance.references.operators.specials import either
from conformance.references.rounding import BUDGET_FACTOR
from conformance.signatures import ABSENT, Draw, Signature


def _tables(draw: Draw) -> Signature:
    count, variables, rowvar = draw.length(), draw.choice(2, 3, 2, None, 1), draw.choice(ABSENT, False, True)
    shape = (count,) if variables is None else (variables, count) if rowvar else (count, variables)
    return draw.signature({"x": draw.operand(shape, "observations")}, rowvar=rowvar)


def _tables_with_ddof(draw: Draw) -> Signature:
    operands, params = _tables(draw)
    return draw.signature(dict(operands), **params, ddof=draw.choice(ABSENT, 0, ABSENT, 1, 2, 4))


def _undefined_for_constants(arguments: Arguments, got: Array) -> Bounds | None:
    x = arguments["x"]
    is_constant = common.constant_lines(x, (x.ndim - 1 if arguments.get("rowvar", True) else 0,))
    if is_constant is None or got.size != is_constant.size**2:
        return None
    is_undefined = np.logical_or.outer(is_constant.ravel(), is_constant.ravel()).reshape(got.shape)
    return Bounds(np.where(is_undefined, np.nan, -np.inf), np.inf)


def _through_clip(
    definition: Definition, arguments: Arguments, cotangents: Sequence[Ball], wrt: tuple[str, ...]
) -> Any:
    result = definition(**arguments)
    is_clipped = settled(1 - abs(result)) < BUDGET_FACTOR * budget(result)
    if result.ndim:  # the diagonal has no gradient to drop
        is_clipped = where(constant(np.eye(result.shape[0], dtype=np.uint8)), 0, is_clipped)
    kept = where(settled(is_clipped), either(cotangents[0], 0), cotangents[0])
    return reverse_pass(definition, arguments, [kept], wrt)


_VARIANTS = (
    INTEGERS_GIVE_FLOAT32,
    Variant(
        INTEGERS_WRAP,
        {"_products": covariance.products_about_wrapped_mean},
        when=lambda arguments: common.first_dtype(arguments) == np.int64,
    ),
    replace(moments.ONE_PASS, changes={"_products": covariance.uncentred_products}),
    Variant(
        Cause(
            "single-row-is-a-variable",
            "convention",
            "An array of one row is read as one variable, even with rowvar=False.",
            "Transpose the array instead.",
        ),
        {"rowvar": True},
        when=lambda arguments: not arguments.get("rowvar", True) and arguments["x"].shape[:-1] == (1,),
        combines=True,
    ),
)
_DEFAULT_DDOF = common.other_default(
    Cause(
        "default-ddof-0",
        "convention",
        "ddof defaults to 0, where NumPy's cov has 1.",
        "Pass ddof explicitly.",
    ),
    "ddof",
    0,
)
_DECLARED: dict[str, Any] = {
    "integers": ("uint8", "int32", "int64"),
    "dtype": float_dtype,
    "shares": {"strided": 0, "huge": 0},
}

COV = Operator(
    covariance.cov,
    _tables_with_ddof,
    variants=(
        *_VARIANTS,
        _DEFAULT_DDOF,
        *(replace(each, when=lambda arguments: True) for each in (NAN_WITHOUT_FREEDOM, NEGATIVE_FREEDOM)),
    ),
    questions=(
        Question("ddof", "What is the default?", {"x": floats(0, 2, 7)}, "1", {_DEFAULT_DDOF.cause: "0"}),
        Question(
            "ddof",
            "What if n < ddof?",
            {"x": floats(1, 2), "ddof": 3},
            "inf",
            {NAN_WITHOUT_FREEDOM.cause: "NaN", NEGATIVE_FREEDOM.cause: "negative"},
        ),
    ),
    **_DECLARED,
)
CORRCOEF = Operator(
    covariance.corrcoef,
    _tables,
    variants=(
        *_VARIANTS,
        Variant(
            Cause(
                "clipped-correlation",
                "lossy",
                "A correlation that rounds to ±1 is clipped, which drops its gradient.",
                "Compute in a wider dtype.",
            ),
            differentiate=_through_clip,
            only_gradient=True,
        ),
    ),
    invariants=(
        Invariant(
            Cause(
                "constant-has-correlation",
                "lossy",
                "A constant gets a correlation instead of NaN, from the rounding of its mean.",
                "Subtract each variable's first value before the call.",
            ),
            _undefined_for_constants,
        ),
        Invariant(
            Cause("correlation-above-one", "lossy", "A correlation lies outside [-1, 1].", "Clip it."),
            lambda arguments, got: Bounds(-1, 1),
        ),
    ),
    staples=(staple((2, 7), "observations"),),
    **_DECLARED,
)
