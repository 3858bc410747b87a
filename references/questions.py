"""What can be asked of a graph. Each answer is an array of values and an array of flags."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

import numpy as np

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball
from conformance.references.devices import Device
from conformance.references.formats import FORMATS, Array, DType


class Question(NamedTuple):
    """
    round:    the correctly rounded value
    compare:  the error of `got` in ulps
    budget:   how far from the true value an answer may be before it is stored
    """

    kind: Literal["round", "compare", "budget"]
    dtype: DType
    arithmetic: Arithmetic

    @property
    def integer(self) -> bool:
        return self.dtype not in FORMATS

    def value_dtype(self, device: Device) -> DType:
        """Numba has no 16-bit floats, so on the host their values are held in float32, exactly."""
        if self.kind == "round" and (self.integer or self.dtype.itemsize > 2 or not device.is_host):
            return self.dtype
        return np.dtype(np.float64 if self.kind == "budget" else np.float32)


class Answer(NamedTuple):
    values: Array
    flags: Array


class Evaluation(Protocol):
    """The graphs over one set of arrays, at one precision and under one arithmetic."""

    def answer(self, root: Ball, question: Question, got: Array | None) -> Answer: ...
