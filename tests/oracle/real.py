"""One number at a time: exact fractions with IEEE's special values, on a tape for the reverse pass."""

import gc
import math
import operator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

INF, NAN = math.inf, math.nan
EXACT_BITS = 4400  # holds a sum of products of two float64 numbers


@dataclass
class Mode:
    """How the formulas are being evaluated."""

    bits: int = 64  # of a result that is irrational, or too long to keep
    working: type | None = None  # a NumPy float that every step is rounded to; None for fractions
    lean: int = 1  # the side whose slope is taken at a kink
    tape: list | None = None
    blurred: bool = False  # whether any result so far was approximate
    kinks = 0  # how often the side has mattered, in any evaluation

    def leans_up(self):
        Mode.kinks += 1
        return self.lean > 0


MODE = Mode()


@contextmanager
def evaluating(**settings):
    vars(MODE).update(vars(Mode(**settings)))
    gc.disable()  # a tape has no cycles, and walking a long one again and again takes most of the time
    try:
        yield MODE
    finally:
        gc.enable()
        vars(MODE).update(vars(Mode()))


def exponent_of(value):
    """floor(log2 |value|) of a fraction, or one more."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def shortened(value, bits):
    unit = Fraction(2) ** (exponent_of(value) - bits)
    return round(value / unit) * unit


def blur(value, cause):
    """Spoils the last bits, in a way that `cause` decides, so that an error always shows when the
    precision changes. Otherwise sqrt(1 + tiny) - 1 would be 0 at any two precisions that are too low."""
    if MODE.working:
        return value
    MODE.blurred = True
    noise = 2**32 + hash((cause, 1)) % 2**32
    return shortened(value + value * Fraction(noise, 2 ** (MODE.bits + 32)), MODE.bits + 32)


def _stand_in(value):
    return np.float64((1 if value.numerator > 0 else -1) if type(value) is Fraction else value)


def _combine(step, a, b):
    if MODE.working:
        return step(a, b)
    if type(a) is Fraction and type(b) is Fraction:
        result = step(a, b)
        if result.numerator.bit_length() > EXACT_BITS + 2 * MODE.bits:
            return blur(result, result)
        return result or 0.0
    if step is operator.add and Fraction in (type(a), type(b)) and not (a and b):
        return a or b
    return float(step(_stand_in(a), _stand_in(b)))


def _held(value):
    """Fractions hold what is finite and not zero. Floats hold the rest, and follow IEEE's rules."""
    if MODE.working:
        if isinstance(value, int | Fraction) and abs(value) >= 2**1024 - 2**970:
            value = INF if value > 0 else -INF
        return MODE.working(float(value))
    if not value:
        return float(value)
    return value if isinstance(value, float) and not math.isfinite(value) else Fraction(value)


def _binary(method):
    """Takes a Python number as well, and leaves arrays to NumPy."""
    return lambda self, other: NotImplemented if isinstance(other, np.ndarray) else method(self, real(other))


class Real:
    """`sources` pairs each operand with a function from this number's cotangent to that operand's share.
    It is None for a number that no differentiated input reaches."""

    __slots__ = ("sources", "value")

    def __init__(self, value, *sources):
        self.value, self.sources = value, None
        if MODE.tape is not None and (followed := [each for each in sources if each[0].sources is not None]):
            self.sources = followed
            MODE.tape.append(self)

    @_binary
    def __add__(self, other):
        return Real(_combine(operator.add, self.value, other.value), (self, same), (other, same))

    @_binary
    def __mul__(self, other):
        value = _combine(operator.mul, self.value, other.value)
        return Real(value, (self, lambda g: g * other), (other, lambda g: g * self))

    @_binary
    def __truediv__(self, other):
        value = _combine(operator.truediv, self.value, other.value)
        return Real(value, (self, lambda g: g / other), (other, lambda g: -g * (Real(value) / other)))

    def __neg__(self):
        return Real(-self.value, (self, operator.neg))

    def __abs__(self):
        return Real(abs(self.value), (self, lambda g: g * (NAN if self.is_nan else 2 * above(self, 0) - 1)))

    __radd__, __rmul__ = __add__, __mul__
    __sub__ = _binary(lambda self, other: self + -other)
    __rsub__ = _binary(lambda self, other: other + -self)
    __rtruediv__ = _binary(lambda self, other: other / self)
    __eq__ = _binary(lambda self, other: bool(self.value == other.value))
    __lt__ = _binary(lambda self, other: bool(self.value < other.value))
    __le__ = _binary(lambda self, other: bool(self.value <= other.value))
    __gt__ = _binary(lambda self, other: bool(self.value > other.value))
    __ge__ = _binary(lambda self, other: bool(self.value >= other.value))

    def __repr__(self):
        return f"Real({self.value})"

    @property
    def is_nan(self):
        return type(self.value) is not Fraction and math.isnan(self.value)

    @property
    def is_finite(self):
        return type(self.value) is Fraction or math.isfinite(self.value)

    @property
    def is_special(self):
        return not (self.is_finite and self.value)

    @property
    def sign(self):
        """±1.0, also for a zero."""
        return math.copysign(1, _stand_in(self.value))

    @property
    def fraction(self):
        return self.value if type(self.value) is Fraction else Fraction(float(self.value))

    @property
    def fixed(self):
        """The same value, with no gradient."""
        return Real(self.value)


def same(value):
    return value


def real(value):
    return value if type(value) is Real else Real(_held(value))


def with_slopes(value, *slopes):
    """`slopes` pairs each operand with a function that gives the derivative."""
    return Real(real(value).value, *((x, lambda g, slope=slope: g * slope()) for x, slope in slopes))


def undefined(*operands):
    return with_slopes(NAN, *((x, lambda: NAN) for x in operands))


def above(x, edge):
    """The test for a kink. On the kink itself it goes by the side that the mode leans to."""
    return x > edge or (x == edge and MODE.leans_up())


def picked(chosen, candidates):
    """An element that was chosen by its rank. Those that tie with it have two one-sided slopes."""
    tied = [x for x in candidates if x == chosen]
    return chosen if len(tied) == 1 else Real(chosen.value, *((x, same) for x in tied * MODE.leans_up()))


def total(terms):
    """Pairwise, which matters only if the steps are rounded."""
    terms = list(terms)
    while len(terms) > 1:
        paired = len(terms) // 2 * 2
        terms = [terms[i] + terms[i + 1] for i in range(0, paired, 2)] + terms[paired:]
    return terms[0] if terms else real(0)


def on_each_side(evaluate):
    """evaluate(lean) for both sides, or for one if it meets no kink."""
    before, first = Mode.kinks, evaluate(1)
    return [first] if Mode.kinks == before else [first, evaluate(-1)]


def reverse_pass(outputs, cotangents, inputs):
    """The cotangent of each of `inputs`. A branch that was not taken adds nothing, not even a NaN."""
    tape, MODE.tape = MODE.tape, None
    shares = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        shares.setdefault(id(output), []).append(cotangent)
    for number in reversed(tape):
        if id(number) in shares:
            cotangent = total(shares.pop(id(number)))
            for source, share in number.sources:
                shares.setdefault(id(source), []).append(share(cotangent))
    return [total(shares.get(id(x), ())) for x in inputs]
