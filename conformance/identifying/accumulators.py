"""The width of an accumulator, from whether the order of the terms matters.

A budget for a narrow format holds every wider one too, so no budget refutes it. But a sum whose partial
sums are all exact is the same in any order, and one that rounds is not. So each format gets a line of whole
numbers whose partial sums are just too long for it, in many orders.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.identifying import probes
from conformance.identifying.box import Box
from conformance.identifying.facts import Fact
from conformance.identifying.models import Model, Observation
from conformance.references.formats import DTYPES, FORMATS, WORKING_FORMATS, Array, DType, Format

_ADD_TERMS = ("sum", "nansum", "mean", "nanmean", "average", "dot", "matmul")
_ADD_SQUARES = (
    *("var", "std", "nanvar", "nanstd", "vector_norm", "cosine_similarity"),
    *("normalize", "layer_norm", "rms_norm", "l2_normalize"),
)
_NARROWEST_FIRST = sorted(WORKING_FORMATS.items(), key=lambda pair: pair[1].precision)
_ORDERS, _LONG, _SHORT = 32, 2048, 64
# Twice their squares add up to multiples of 32, so a total is no tie, which noise could tip either way.
_SMALL_TERMS = (np.repeat([1, 2, 3], [7, 2, 9]), np.repeat([1, 2, 3], [12, 6, 12]))
_EXACT_IN_ANY = 4  # the precision to build a line for, if no format is to round it


class _Undecided(Exception):
    pass


@cache
def _orders(length: int) -> Array:
    return np.argsort(np.random.PCG64(0).random_raw(_ORDERS * length).reshape(_ORDERS, length), axis=1)


class _Sums(NamedTuple):
    """A function, as it treats lines of one dtype and length that lie one way."""

    box: Box
    dtype: DType
    length: int
    is_strided: bool

    @property
    def of_squares(self) -> bool:
        return self.box.operator.name in _ADD_SQUARES

    @property
    def model(self) -> Model:
        return replace(self.box.model, rounds_steps=True)

    def line(self, precision: int, small: Array) -> Array | None:
        """Two large terms that small ones get lost beside. None if the dtype cannot hold them."""
        large = 2.0 ** ((precision + 1) // 2 if self.of_squares else precision + 1)
        terms = np.concatenate([[large, -large], small, -small * self.of_squares])
        stored = FORMATS[self.dtype]
        unit = min(1, 2.0**stored.max_exponent / large)
        return None if unit < stored.smallest_normal else np.pad(terms * unit, (0, self.length - terms.size))

    def call(self, x: Array) -> Call:
        box, name = self.box, self.box.operator.name
        arguments: dict[str, Any] = {"x": x}
        if name == "cosine_similarity":
            arguments["y"] = x == x.max()
        elif name in ("dot", "matmul"):
            arguments["y"] = np.ones((self.length, 8) if name == "matmul" else self.length)
        elif box.takes("weights"):
            arguments["weights"] = np.ones_like(x)
        arguments = {
            k: np.ascontiguousarray(v.T if self.is_strided else v, self.dtype) for k, v in arguments.items()
        }
        if probes.works_on_lines(box.operator):
            arguments["axis"] = 0 if self.is_strided else -1
        return probes.call_of(box.operator, arguments)

    def observe(self, lines: Array) -> list[Observation]:
        seen = [self.box.ask(self.call(lines))]
        if not seen[0].arrays and not self.is_strided:
            seen = [self.box.ask(self.call(lines[0]))]
            seen += self.box.ask_all(map(self.call, lines[1:])) if seen[0].arrays else []
        if failed := next((each for each in seen if not each.arrays), None):
            raise _Undecided(failed.text)
        return seen

    def varies(self, line: Array, precision: int) -> tuple[bool, list[Observation]]:
        """Whether the order moves the result as far as rounding to this precision would."""
        orders = _orders(self.length)
        seen = self.observe(line[orders])
        parts = [each.arrays[0].T if self.is_strided else each.arrays[0] for each in seen]
        results = np.concatenate([each.astype(np.float64).ravel() for each in parts])
        if results.size % _ORDERS or not np.isfinite(results).all() or not results.any():
            raise _Undecided(f"on a line of whole numbers {seen[0].text}")
        results = results.reshape(_ORDERS, -1)
        if results.shape == orders.shape:
            results = results[orders == 0][:, None]  # what has become of the first large term
        return bool(np.ptp(results, axis=0).max() >= abs(results).max() * 2.0 ** -(precision + 3)), seen

    def shows(self, candidate: Format, seen: Observation) -> bool:
        """Squares do not cancel, so what an accumulator loses must survive the rounding of the result."""
        formats = FORMATS[self.dtype], FORMATS.get(seen.arrays[0].dtype)
        return not self.of_squares or all(candidate.precision <= each.precision for each in formats if each)

    def width(self) -> str:
        control = self.line(_EXACT_IN_ANY, _SMALL_TERMS[0])
        assert control is not None
        varies, seen = self.varies(control, _NARROWEST_FIRST[0][1].precision)
        if varies:
            raise _Undecided("the order matters even where every partial sum is exact in bfloat16")
        exceeded = ""
        for dtype, candidate in _NARROWEST_FIRST:
            lines = [
                line for small in _SMALL_TERMS if (line := self.line(candidate.precision, small)) is not None
            ]
            if not lines or not self.shows(candidate, seen[0]):
                break
            (first, seen), (second, _) = (self.varies(line, candidate.precision) for line in lines)
            if first and second:
                return dtype.name
            if first or second:
                raise _Undecided(f"of two lines that {dtype.name} must round, the order matters for only one")
            if not any(model.fits(seen[:1]) for model in self.model.customary(seen[0].call)):
                raise _Undecided("the order does not matter, but the result is not the operator's")
            if exceeded and self.of_squares and self.box.model.narrow:
                break  # a later step may have rounded the difference away
            exceeded = dtype.name
        if not exceeded:
            raise _Undecided("its results have too few digits")
        return f"wider than {exceeded}"


def _length(box: Box) -> int | None:
    """Long lines show an accumulator that only joins blocks, if the function takes them."""
    for length in (_LONG, max(box.form.length, _SHORT)):
        if box.ask(_Sums(box, box.form.dtype, length, False).call(np.ones(length))).arrays:
            return length
    return None


def facts(box: Box) -> Iterator[Fact]:
    name = box.operator.name
    if name not in (*_ADD_TERMS, *_ADD_SQUARES):
        return
    if not (length := _length(box)):
        yield Fact("accumulator", "How wide is it?", None, f"it takes no line of {_SHORT} or more elements")
        return
    takes_columns = box.takes("axis") or box.model.defaults.get("axis") == 0
    for dtype in ("float16", "bfloat16", "float32"):
        for is_strided in (False, True)[: 1 + takes_columns]:
            question = f"For {dtype} down a strided axis?" if is_strided else f"How wide is it for {dtype}?"
            try:
                yield Fact("accumulator", question, _Sums(box, DTYPES[dtype], length, is_strided).width())
            except _Undecided as reason:
                yield Fact("accumulator", question, None, str(reason))
    if name in _ADD_SQUARES:
        yield _overflow(_Sums(box, DTYPES["float16"], _SHORT if length == _LONG else length, False))


def _overflow(sums: _Sums) -> Fact:
    """A wide sum may still be stored in float16 before it is divided, or be given float16 squares."""
    about = "float16", "What overflows on the way to a result that does not?"
    lines = {"the sum of squares": np.resize([100, -100], sums.length), "the squares": np.array([300, -300])}
    for label, line in lines.items():
        seen = sums.box.ask(sums.call(np.pad(line, (0, sums.length - line.size))))
        if not seen.arrays:
            return Fact(*about, None, seen.text)
        got = seen.arrays[0].astype(np.float64)
        if not (np.isfinite(got).all() and got.any()):
            return Fact(*about, label)
        if not sums.model.fits([seen]):
            return Fact(*about, None, f"{seen.text}, which is neither right nor an overflow")
    return Fact(*about, "nothing")
