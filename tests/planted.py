"""Sound implementations with one step replaced by a faulty one. The suite must catch every one."""

import math
from dataclasses import dataclass

import numpy as np
from implementation import Implementation, Rows, away_from_zero
from sound import NewtonRsqrt
from summations import LANES, Summation, sequential_total

LONG_ROW = 4096


@dataclass(frozen=True)
class Planted:
    operator: str
    gradient: bool
    dtype: str  # one in which the fault shows
    implementation: Implementation


def plant(operator, dtype="float32", gradient=False, base=Implementation, **step):
    """`base`, for one operator, with the method that `step` names replaced."""
    ((name, method),) = step.items()
    getattr(base, name)  # a misspelt step would plant nothing
    sound, faulty = base(), type("Faulty", (base,), {name: method})()
    sound.operators = faulty.operators = (operator,)
    # The other direction stays sound, so that one fault gives one finding.
    if gradient:
        faulty.forward = sound.forward
    else:
        faulty.backward = sound.backward
    return Planted(operator, gradient, dtype, faulty)


def ignored_ddof(self, count, ddof):
    return Implementation.freedom(self, count, 0)


def extra_ddof_in_long_rows(self, count, ddof):
    return Implementation.freedom(self, count, ddof + (count > LONG_ROW))


def one_pass(self, rows):
    mean = self.centre(rows)
    return mean, (self.centre(np.square(rows)) - np.square(mean)) * rows.shape[-1]


def narrow_accumulator(operator, dtype):
    """Input of `dtype` is added up in `dtype`; every other input is handled soundly."""

    def faulty(self, x, **options):
        kernel = Implementation(Summation(running_total, None)) if x.dtype == dtype else Implementation()
        return kernel.forward(operator, {"x": x, **options})

    def running_total(rows):
        return sequential_total(rows.astype(dtype)).astype(rows.dtype)

    return plant(operator, dtype, **{operator: faulty})


def dropped_tail(self, rows):
    length = rows.shape[-1]
    return Implementation.total(self, rows[..., :-1] if length > LONG_ROW and length % LANES else rows)


def first_row(self, values, shape):
    index = (0,) * (values.ndim - len(shape)) + tuple(map(slice, shape))
    return values[index] if values.size else np.zeros(shape, values.dtype)


def norm_before_broadcasting(self, x, view):
    x = np.array(x, ndmin=len(view.shape))
    shape = [x.shape[a] if a in view.axes else n for a, n in enumerate(view.shape)]
    return Implementation.norm(self, x, Rows(shape, view.axes))


def ties_up(self, values):
    return np.where(values - np.floor(values) == 0.5, np.ceil(values), np.rint(values))


def wrapping(self, values, dtype):
    return Implementation.saturate(self, values, np.int64).astype(dtype)


def truncating_bfloat16(self, values, dtype):
    if dtype == "bfloat16":
        values = (np.asarray(values).view(np.uint32) & 0xFFFF0000).view(np.float32)
    return Implementation.store(self, values, dtype)


PLANTED = {
    "slice-truncated-anchor": plant("slice", anchor=lambda self, position: math.trunc(position)),
    "normalize-ignores-eps": plant("normalize", inverse_stddev=lambda self, v, eps: 1 / np.sqrt(v)),
    "normalize-ignores-ddof": plant("normalize", freedom=ignored_ddof),
    "normalize-eps-outside-root": plant(
        "normalize", inverse_stddev=lambda self, v, eps: 1 / (np.sqrt(v) + eps)
    ),
    "normalize-eps-as-floor": plant(
        "normalize", inverse_stddev=lambda self, v, eps: 1 / np.maximum(np.sqrt(v), eps)
    ),
    "normalize-one-pass": plant("normalize", moments=one_pass),
    "normalize-unrefined-rsqrt": plant("normalize", base=NewtonRsqrt, refine=lambda self, guess, v: guess),
    "normalize-integer-truncates": plant("normalize", whole=lambda self, values: np.trunc(values)),
    "normalize-integer-wraps": plant("normalize", saturate=wrapping),
    "var-ignores-ddof": plant("var", freedom=ignored_ddof),
    "var-long-row-ddof": plant("var", freedom=extra_ddof_in_long_rows),
    "var-one-pass": plant("var", moments=one_pass),
    "var-zero-gradient": plant(
        "var", gradient=True, var_backward=lambda self, g, x, **options: (np.zeros(x.shape, x.dtype),)
    ),
    "sum-float16-accumulator": narrow_accumulator("sum", "float16"),
    "sum-dropped-tail": plant("sum", total=dropped_tail),
    "mean-bfloat16-accumulator": narrow_accumulator("mean", "bfloat16"),
    "mean-truncating-store": plant("mean", "bfloat16", store=truncating_bfloat16),
    "cosine-unsummed-gradient": plant("cosine_similarity", gradient=True, unbroadcast=first_row),
    "cosine-norms-before-broadcast": plant("cosine_similarity", norm=norm_before_broadcasting),
    "cosine-eps-on-product": plant(
        "cosine_similarity", cosine_divisor=lambda self, a, b, eps: np.maximum(a * b, eps)
    ),
    "round-ties-away": plant("round", rint=lambda self, values: away_from_zero(values)),
    "round-ties-up": plant("round", rint=ties_up),
    "round-truncates": plant("round", rint=lambda self, values: np.trunc(values)),
}
