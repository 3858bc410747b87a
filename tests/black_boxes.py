"""Libraries' own functions, each with the conventions that it is known to have.

`python black_boxes.py` prints what `identify` says of JAX's. They get a process of their own, because one
that has started JAX cannot fork.
"""

import json
from typing import NamedTuple

import numpy as np

import conformance

DDOF = "ddof: What is the default?"
N_IS_DDOF = "ddof: What if n = ddof?"
N_BELOW_DDOF = "ddof: What if n < ddof?"
FRACTION = "ddof: Is a fraction honoured?"
NEGATIVE_DDOF = "ddof: Is -1 honoured?"
NO_SPREAD = "ddof: What if n = ddof and the values are equal?"
DIVISOR = "ddof: What is the divisor?"
AXES = "axes: Which are reduced by default?"
NO_AXES = "axes: What does axis=() reduce?"
SCALAR = "axes: What does the 0-d input 3 give?"
SCALAR_AXIS = "axes: And with axis=0?"
TWICE = "axes: What if an axis is named twice?"
INT32 = "dtypes: What does int32 give?"
FLOAT16 = "dtypes: What does float16 give?"
THOUSANDS = "float16: What do 128 copies of 1000 give?"
MANY = "float16: What do 80,000 values of ±1 give?"
STRIDED_SIGNS = "float16: And 8,192 down a strided axis?"
OVERFLOWS = "float16: What overflows on the way to a result that does not?"
HALF_ZERO = "float16: What does x = 0 give?"
HALF = "accumulator: How wide is it for float16?"
HALF_STRIDED = "accumulator: For float16 down a strided axis?"
BRAIN = "accumulator: How wide is it for bfloat16?"
SINGLE = "accumulator: How wide is it for float32?"
EPS = "epsilon: What is the default?"
PLACE = "epsilon: Where does it go?"
ZERO = "epsilon: What does x = 0 give?"
ONE_PASS = "formula: Does a large mean cancel the variance?"
NORMS = "broadcasting: When are the norms taken?"
SLOPE = "gradients: What is the gradient at x = 0?"
SLOPE_WITH_EPS = "gradients: And with an eps above 0?"
HUGE = "range: What does x = y = (1e10, 0) give?"
ONE_AXIS = "broadcasting: Do 1-D weights follow axis=0 of a square matrix?"
AXIS_TUPLE = "broadcasting: May weights have the shape of a tuple of axes?"
STRETCH = "broadcasting: Do weights with an axis of length 1 stretch?"
ZERO_SUM = "weights: What if they sum to zero?"
TIES = "rounding: Where do ties go?"
TO_INTEGER = "casts: How does a fraction become an integer?"
BEYOND_INT32 = "casts: What are NaN, inf, -inf, 3e9, -3e9 in int32?"
BEYOND_UINT8 = "casts: What are 300, -1, NaN in uint8?"
STD_SLOPE = "gradients: What is the gradient at zero variance?"

CANNOT_TELL = "cannot tell"
ERROR = "an error of any type"
WARNS = ", with a warning"
WIDE = "wider than float16"
X86 = ", ".join([str(-(2**31))] * 5)
_EVERY_VARIANCE = {FRACTION: "yes", NEGATIVE_DDOF: "yes", TWICE: ERROR, NO_SPREAD: "NaN", FLOAT16: "float16"}


class Subject(NamedTuple):
    function: object
    operator: str
    cells: dict


def hidden(function):
    return lambda *a, **k: function(*a, **k)


def said(identity):
    """Answers, as the cells are written."""
    return {
        fact.key: [fact.answer or CANNOT_TELL, f"{fact.answer}{WARNS * fact.warns}", fact.text]
        + [ERROR] * str(fact.answer).startswith("raises")
        for fact in identity.facts
    }


def disagreements(cells, answers):
    return {key: (cell, answers.get(key)) for key, cell in cells.items() if cell not in answers.get(key, ())}


def of_numpy():
    variance = {DDOF: "0", N_IS_DDOF: "inf" + WARNS, N_BELOW_DDOF: "inf" + WARNS, NO_AXES: "nothing"}
    variance |= {SCALAR: "0", INT32: "float64", SCALAR_AXIS: ERROR, **_EVERY_VARIANCE}
    variance |= {
        HALF_STRIDED: "float16",
        STRIDED_SIGNS: "0.25",
        THOUSANDS: "inf",
        OVERFLOWS: "the sum of squares",
    }
    average = {ONE_AXIS: "yes", AXIS_TUPLE: "yes", STRETCH: ERROR}
    average |= {ZERO_SUM: "raises ZeroDivisionError", INT32: "float64"}
    casts = {TO_INTEGER: "truncated", BEYOND_INT32: X86 + WARNS, BEYOND_UINT8: "44, 255, 0"}
    return {
        "np.var": Subject(np.var, "var", variance),
        "np.mean": Subject(np.mean, "mean", {HALF: "float32", HALF_STRIDED: "float32"}),
        "np.average": Subject(np.average, "average", average),
        "np.round": Subject(np.round, "round", {TIES: "to even"}),
        "np.astype": Subject(np.astype, "cast", casts),
    }


def of_scipy():
    from scipy import special, stats
    from scipy.spatial import distance

    variance = {DDOF: "1", N_IS_DDOF: "NaN", N_BELOW_DDOF: "NaN", NO_AXES: "raises IndexError"}
    variance |= {SCALAR: "NaN", INT32: "float64", SCALAR_AXIS: "NaN", **_EVERY_VARIANCE}
    variance |= {HALF: WIDE, HALF_STRIDED: WIDE, OVERFLOWS: "the squares", MANY: "NaN", THOUSANDS: "0"}
    cosine = {EPS: "0", PLACE: "nowhere", AXES: "none: it takes only 1-D input", ZERO: "NaN", HUGE: "0"}
    average = {ONE_AXIS: "no, they follow the last axis", AXIS_TUPLE: ERROR, STRETCH: "yes"}
    average |= {ZERO_SUM: "±inf or NaN", INT32: "float64"}
    return {
        "tvar": Subject(stats.tvar, "var", variance),
        "zscore": Subject(stats.zscore, "normalize", {DDOF: "0", EPS: "0", PLACE: "nowhere", ZERO: "NaN"}),
        "distance.cosine": Subject(lambda u, v: 1 - distance.cosine(u, v), "cosine_similarity", cosine),
        "pmean": Subject(lambda a, **options: stats.pmean(a, 1, **options), "average", average),
        "special.round": Subject(special.round, "round", {TIES: "to even"}),
    }


def of_torch():
    import torch
    import torch.nn.functional as F

    variance = {DDOF: "1", N_IS_DDOF: "inf" + WARNS, N_BELOW_DDOF: "inf" + WARNS, NO_AXES: "everything"}
    variance |= {SCALAR: "NaN", INT32: ERROR, SCALAR_AXIS: "NaN", **_EVERY_VARIANCE}
    variance |= {HALF: WIDE, HALF_STRIDED: WIDE, OVERFLOWS: "nothing", THOUSANDS: "0"}
    cosine = {PLACE: "max(|x|, eps) max(|y|, eps)", EPS: "1e-08", NORMS: "after broadcasting"}
    cosine |= {ZERO: "0", SLOPE: "y / (eps |y|)", HALF_ZERO: "NaN", HUGE: "1"}
    casts = {TO_INTEGER: "truncated", BEYOND_INT32: X86, BEYOND_UINT8: "44, 255, 0"}
    return {
        "torch.var": Subject(torch.var, "var", variance),
        "torch.std": Subject(torch.std, "std", {STD_SLOPE: "0"}),
        "var().sqrt()": Subject(lambda x: torch.var(x).sqrt(), "std", {STD_SLOPE: "NaN"}),
        "F.layer_norm": Subject(
            F.layer_norm, "layer_norm", {PLACE: "sqrt(var + eps)", DIVISOR: "n", EPS: "1e-05"}
        ),
        "F.normalize": Subject(F.normalize, "l2_normalize", {PLACE: "max(|x|, eps)", EPS: "1e-12"}),
        "F.cosine_similarity": Subject(F.cosine_similarity, "cosine_similarity", cosine),
        "torch.round": Subject(torch.round, "round", {TIES: "to even"}),
        "Tensor.to": Subject(torch.Tensor.to, "cast", casts),
    }


def of_jax():
    import jax
    import jax.numpy as jnp
    import optax

    variance = {DDOF: "0", N_IS_DDOF: "NaN", N_BELOW_DDOF: "NaN", NO_AXES: "nothing"}
    variance |= {SCALAR: "0", INT32: "float32", SCALAR_AXIS: ERROR, **_EVERY_VARIANCE}
    variance |= {HALF: WIDE, HALF_STRIDED: WIDE, OVERFLOWS: "nothing", THOUSANDS: "0"}
    blown_up = "for 10000 + (0, 1, 2, 3) it returns -474.3, -158.1, 158.1, 474.3"
    standardize = {
        PLACE: "sqrt(var + eps)",
        EPS: "1e-05",
        ONE_PASS: f"yes, as in E[x²] - E[x]²  ({blown_up})",
    }
    cosine = {PLACE: "sqrt(max(|x|², eps) max(|y|², eps))", EPS: "0", NORMS: "before broadcasting"}
    cosine |= {ZERO: "NaN", SLOPE: "NaN", SLOPE_WITH_EPS: "y / (sqrt(eps) |y|)", HUGE: "1"}
    average = {ONE_AXIS: "yes", AXIS_TUPLE: "yes", STRETCH: ERROR, ZERO_SUM: "±inf or NaN", INT32: "float32"}
    top, bottom = 2**31 - 1, -(2**31)
    casts = {
        TO_INTEGER: "truncated",
        BEYOND_INT32: f"0, {top}, {bottom}, {top}, {bottom}",
        BEYOND_UINT8: "255, 0, 0",
    }
    return {
        "jnp.var": Subject(jnp.var, "var", variance),
        "jnp.std": Subject(lambda x: jnp.std(x), "std", {STD_SLOPE: "NaN"}),
        "jax.nn.standardize": Subject(jax.nn.standardize, "normalize", standardize),
        "optax.cosine_similarity": Subject(optax.cosine_similarity, "cosine_similarity", cosine),
        "jnp.average": Subject(jnp.average, "average", average),
        "jnp.round": Subject(jnp.round, "round", {TIES: "to even"}),
        "lax.round": Subject(jax.lax.round, "round", {TIES: "ties away"}),
        "jnp.astype": Subject(jnp.astype, "cast", casts),
    }


def examined(subjects):
    """For each subject, bare and hidden: the library that was found, and the cells that disagree."""
    results = {}
    for name, (function, operator, cells) in subjects.items():
        for label, given in ((name, function), (f"hidden {name}", hidden(function))):
            identity = conformance.identify(given, operator)
            results[label] = identity.library, len(cells), disagreements(cells, said(identity))
    return results


if __name__ == "__main__":
    import jax

    jax.devices()  # so that every function runs in this process, and each shape is compiled once
    print(json.dumps(examined(of_jax())))
