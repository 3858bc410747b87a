"""Runs a formula on `Real`s: loads the arrays, climbs in precision, and rounds the results."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

from oracle.exact import is_integer, nearest_magnitude
from oracle.real import evaluating, real, reverse_pass, shortened

ROUGH_BITS, FINE_BITS = 112, 160
# Enough to see exp(-2800) beside a tie. What agrees with a tie to TIE_BITS is taken for one.
LAST_BITS, TIE_BITS = 5600, 5200
FLOAT32, FLOAT64, INT64 = np.dtype("float32"), np.dtype("float64"), np.dtype("int64")

FORMULAS = {}


def promoted(*operands):
    """NumPy 2's promotion. Python numbers are weak, and bfloat16 meets other types as float32."""
    dtypes = {each.dtype for each in operands if isinstance(each, np.ndarray)}
    has_float = any(isinstance(each, float) for each in operands)
    try:
        dtype = np.result_type(*dtypes or [INT64])
    except TypeError:
        dtype = np.result_type(*(FLOAT32 if each.name == "bfloat16" else each for each in dtypes))
    return FLOAT64 if has_float and is_integer(dtype) else dtype


def inexact(*operands):
    dtype = promoted(*operands)
    return FLOAT64 if dtype.kind in "iub" else dtype


def widened(x):
    return np.dtype({"i": "int64", "b": "int64", "u": "uint64"}.get(x.dtype.kind, x.dtype))


def objects(values, shape=None):
    values = np.asarray(values, dtype=object)
    return values if shape is None else values.reshape(shape)


def each_of(function, *arrays):
    return objects(np.frompyfunc(function, len(arrays), 1)(*map(objects, arrays)))


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "iub"


def load(value):
    """Masks and Python numbers stay as they are."""
    if not isinstance(value, np.ndarray) or value.dtype == bool:
        return value
    return each_of(real, value.astype(float) if is_float_array(value) else value)


@functools.cache
def _finfo(dtype):
    return ml_dtypes.finfo(dtype)


def _nearest(value, dtype):
    if is_integer(dtype):
        info = np.iinfo(dtype)
        return (int(value) - info.min) % 2**info.bits + info.min
    if type(value) is not Fraction:
        if not (value and math.isfinite(value)):
            return float(value)
        value = Fraction(float(value))
    size = nearest_magnitude(value.numerator, value.denominator, _finfo(dtype))
    return -size if value.numerator < 0 else size


def store(values, dtype):
    """Floats round to nearest, after which the cast has nothing to round. Integers wrap."""
    nearest = [_nearest(value, dtype) for value in values.flat]
    return np.array(nearest, dtype if is_integer(dtype) else float).astype(dtype).reshape(values.shape)


def _is_settled(rough, fine, dtype):
    """Whether all that is as near to the fine value as the rough one is rounds alike."""
    if type(rough) is not Fraction or type(fine) is not Fraction:
        return type(rough) is type(fine) and repr(rough) == repr(fine)
    return rough == fine or _nearest(rough, dtype) == _nearest(2 * fine - rough, dtype)


def _snapped(value):
    return shortened(value, TIE_BITS) if type(value) is Fraction else value


@dataclass(frozen=True)
class Formula:
    function: Callable  # on object arrays of `Real`; parameters stay Python numbers
    dtype: Callable  # from the arguments, as a dict, to the dtype of the result or of each one
    gradients: tuple[str, ...]
    on_integers: Callable | None = None  # replaces `function` if the result is an integer
    plain: bool = False  # `function` takes the arrays as they came

    def dtypes(self, arguments):
        dtypes = self.dtype(arguments)
        return dtypes if isinstance(dtypes, tuple) else (dtypes,)

    def values(self, arguments, cotangent, **settings):
        """Each result before it is rounded, with its dtype; and whether any step was approximate."""
        with evaluating(tape=None if cotangent is None else [], **settings) as mode:
            loaded = arguments if self.plain else {name: load(value) for name, value in arguments.items()}
            wanted = [name for name in self.gradients if is_float_array(arguments.get(name))]
            inputs = [x for name in wanted for x in loaded[name].flat]
            for x in inputs:
                x.sources = ()
            dtypes = self.dtypes(arguments)
            function = self.on_integers if self.on_integers and is_integer(dtypes[0]) else self.function
            results = function(**loaded)
            results = [each_of(real, each) for each in (results if isinstance(results, tuple) else [results])]
            if cotangent is not None:
                given = cotangent[0] if isinstance(cotangent, tuple | list) else cotangent
                shares = iter(reverse_pass(results[0].flat, load(np.asarray(given)).flat, inputs))
                results = [
                    objects([next(shares) for _ in loaded[name].flat], loaded[name].shape) for name in wanted
                ]
                dtypes = [arguments[name].dtype for name in wanted]
            values = [objects([x.value for x in each.flat], each.shape) for each in results]
            return list(zip(values, dtypes, strict=False)), mode.blurred

    def exactly(self, arguments, cotangent=None, lean=1):
        """Correctly rounded: two precisions must leave no doubt, or else a far higher one decides."""
        at = functools.partial(self.values, arguments, cotangent, lean=lean)
        results, blurred = at(bits=ROUGH_BITS)
        if blurred:
            rough, (results, _) = results, at(bits=FINE_BITS)
            if not all(
                _is_settled(a, b, dtype)
                for (first, dtype), (second, _) in zip(rough, results, strict=True)
                for a, b in zip(first.flat, second.flat, strict=True)
            ):
                results = [(each_of(_snapped, values), dtype) for values, dtype in at(bits=LAST_BITS)[0]]
        return self.stored(results, cotangent)

    def rounding(self, working, arguments, cotangent=None, lean=1):
        """With every step rounded to a NumPy float, as an ordinary implementation works."""
        return self.stored(self.values(arguments, cotangent, working=working, lean=lean)[0], cotangent)

    @staticmethod
    def stored(results, cotangent):
        arrays = tuple(store(values, dtype) for values, dtype in results)
        return arrays[0] if cotangent is None and len(arrays) == 1 else arrays


def of(rule, *names):
    """A dtype rule that reads the arguments with these names."""
    return lambda arguments: rule(*(arguments[name] for name in names if arguments.get(name) is not None))


def formula(name=None, gradients=("x",), dtype=None, on_integers=None, plain=False):
    """Registers a function. By default the result is a float, promoted from the inputs with gradients."""

    def register(function):
        rule = dtype or of(inexact, *gradients)
        FORMULAS[name or function.__name__] = Formula(function, rule, gradients, on_integers, plain)
        return function

    return register


def broadcasting(function):
    """A function of single numbers, applied to arrays. Python numbers reach it as `Real`s too."""

    def apply(**arguments):
        names = [name for name, value in arguments.items() if isinstance(value, np.ndarray | float | int)]
        return each_of(
            lambda *values: function(**arguments | dict(zip(names, map(real, values), strict=True))),
            *(arguments[name] for name in names),
        )

    return apply


def elementwise(name=None, gradients=("x",), **declared):
    """As `formula`, for a function of single numbers."""

    def register(function):
        formula(name or function.__name__, gradients, **declared)(broadcasting(function))
        return function

    return register
