"""`normalize`, composed in two passes for the calls that a library's own function does not take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .binding import Binder, Binding, Call, Native, Operand, Unsupported, literal, parts, resolve_axes
from .dialect import Dialect, Formula, reduce, working_dtype

_NEUTRAL = {"ddof": 0, "eps": 0, "scale": 1, "shift": 0, "batch": False}


def fits(call: Call, names: Sequence[str]) -> bool:
    """Whether a function of one float array, with only these parameters, takes the call as it is."""
    plain = set(call.operands) == {"x"} and call.container is None and call.array().is_float
    return plain and all(name in names or value == _NEUTRAL.get(name) for name, value in call.params.items())


class _Sample(NamedTuple):
    position: int | None  # in a list
    operand: Operand
    axes: tuple[int, ...]

    def named(self, name: str) -> str:
        return name if self.position is None else f"{name}{self.position}"

    @property
    def terms(self) -> int:
        return math.prod(self.operand.shape[axis] for axis in self.axes)


def normalize(dialect: Dialect, call: Call) -> Binding:
    axis = call.params.get("axis")
    tensors = [
        part for name in ("mean", "stddev") if name in call.operands for part in parts(call.operands[name])
    ]
    if axis is None and tensors and tensors[0].shape:  # the axes that they do not vary along
        axis = tuple(each for each, extent in enumerate(tensors[0].shape) if extent == 1)
    samples = [
        _Sample(position if call.container else None, x, resolve_axes(axis, len(x.shape)))
        for position, x in enumerate(parts(call.operands["x"]))
    ]
    if not samples:
        raise Unsupported("the batch is empty")
    first = samples[0].operand
    dtype = call.params.get("dtype") or (first.dtype if first.is_float else "float32")
    if call.wrt and "float" not in dtype:
        raise Unsupported("integers have no gradient")
    writer = _Writer(dialect, call)
    for group in [samples] if call.params.get("batch") else [[sample] for sample in samples]:
        writer.centre(group)
        writer.divide(group)
    outputs = [writer.finish(sample.named("y"), dtype) for sample in samples]
    return writer.binding(f"[{', '.join(outputs)}]" if call.container else outputs[0])


class _Writer(Formula):
    """Takes each group of samples that share statistics from x to d (centred) to y."""

    def __init__(self, dialect: Dialect, call: Call) -> None:
        super().__init__(dialect, working_dtype(call.dtypes))
        self.xp = dialect.xp
        self.operands = call.operands
        self.params = {**_NEUTRAL, **call.params}
        for name, operand in call.operands.items():
            for position, part in enumerate(parts(operand)):
                self.widen(name, part, position if isinstance(operand, list) else None)

    def _tensor(self, name: str, sample: _Sample) -> str:
        return sample.named(name) if isinstance(self.operands[name], list) else name

    def _rounded(self, value: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.dtype(self.work).type(value))

    def _pooled_sum(self, term: str, group: list[_Sample]) -> str:
        """Each # in `term` stands for a sample's position."""
        sums = [reduce("sum", term.replace("#", sample.named("")), sample.axes) for sample in group]
        return sums[0] if len(sums) == 1 else f"({' + '.join(sums)})"

    def centre(self, group: list[_Sample]) -> None:
        mean = self.params.get("mean")
        if mean is None and "mean" not in self.operands:
            self._zero_constant_rows(group)
            self.let("m", f"{self._pooled_sum('x#', group)} / {sum(sample.terms for sample in group)}")
        for sample in group:
            x = sample.named("x")
            if "mean" in self.operands:
                centred = f"{x} - {self._tensor('mean', sample)}"
            else:
                centred = f"{x} - m" if mean is None else self._minus_scalar(x, mean)
            self.let(sample.named("d"), centred)

    def _minus_scalar(self, x: str, mean: float) -> str:
        """A mean that the format cannot hold goes in two pieces, or its rounding would swamp x - mean."""
        head = self._rounded(mean)
        difference = f"{x} - {literal(head)}"
        if head == mean or not math.isfinite(head):
            return difference
        return f"{self.dialect.settled(difference)} - {literal(mean - head)}"

    def _zero_constant_rows(self, group: list[_Sample]) -> None:
        """The mean of equal numbers can round to another number, and that error would be normalised to ±1."""
        filled = next((sample for sample in group if sample.terms), None)
        if filled is None or not filled.axes:
            return
        corner = ", ".join(":1" if axis in filled.axes else ":" for axis in range(max(filled.axes) + 1))
        self.let("first", self.dialect.constant(f"{filled.named('x')}[{corner}]"))
        self.let("level", f"{self.xp}.where({self._pooled_sum('(x# != first)', group)} == 0, first, 0)")
        for sample in group:
            self.let(sample.named("x"), f"{sample.named('x')} - level")

    def divide(self, group: list[_Sample]) -> None:
        eps, stddev = self.params["eps"], self.params.get("stddev")
        if "stddev" in self.operands:
            for sample in group:
                tensor = self._tensor("stddev", sample)
                self._divide_by(f"{tensor} * {tensor}" if eps else tensor, [sample], root=bool(eps))
            return
        freedom = sum(sample.terms for sample in group) - self.params["ddof"]
        if stddev is None and freedom > 0:
            self._divide_by(f"{self._pooled_sum('(d# * d#)', group)} / {literal(freedom)}", group, root=True)
            return
        if stddev is not None and eps:
            stddev = math.sqrt(stddev * stddev + eps) if stddev * stddev + eps >= 0 else math.nan
        for sample in group:
            d = sample.named("d")
            self.let(sample.named("y"), f"{d} / {literal(stddev)}" if stddev else f"{d} * 0")

    def _divide_by(self, spread: str, group: list[_Sample], *, root: bool) -> None:
        eps = self.params["eps"]
        self.let("s", f"{spread} + {literal(eps)}" if eps else spread)
        guarded = self._rounded(eps) == 0
        if guarded:
            # The branch that `where` drops must stay finite too, or the gradient is NaN.
            self.let("flat", "s == 0")
            self.let("s", f"{self.xp}.where(flat, 1, s)")
        if root:
            self.let("s", f"{self.xp}.sqrt(s)")
        for sample in group:
            quotient = f"{sample.named('d')} / s"
            self.let(sample.named("y"), f"{quotient} * ~flat" if guarded else quotient)

    def finish(self, y: str, dtype: str) -> str:
        xp, scale, shift = self.xp, self.params["scale"], self.params["shift"]
        scaled = y if scale == 1 else f"{y} * {literal(scale)}"
        self.let(y, scaled if shift == 0 else f"{scaled} + {literal(shift)}")
        if "float" in dtype:
            return self.dialect.cast(y, dtype)
        limits = np.iinfo(dtype)
        top = float(limits.max) if float(limits.max) == limits.max else math.nextafter(limits.max, 0)
        # Casting NaN is undefined, so it becomes 0.
        self.let("c", f"{xp}.clip({xp}.nan_to_num({y}), {float(limits.min)}, {top})")
        # Ties go away from zero. Every step is exact, which adding a half is not.
        self.let("t", f"{xp}.trunc(c)")
        rounded = self.dialect.cast(f"(t + {xp}.trunc(2 * (c - t)))", dtype)
        return self.let(
            y, rounded if top == limits.max else f"{xp}.where({y} > {top}, {limits.max}, {rounded})"
        )


def native_or_composed(dialect: Dialect, native: Native, *names: str) -> Binder:
    """The library's own function, for the calls that need no parameters but these."""
    return lambda call: (
        native.bind(call, call.only(*names)) if fits(call, names) else normalize(dialect, call)
    )
