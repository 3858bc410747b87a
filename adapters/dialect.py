"""How a library spells the few pieces that composed bindings are made of."""

from collections.abc import Iterable, Sequence

from .binding import Binding, Operand, literal


class Dialect:
    """NumPy's spelling. `where`, `sqrt` and the like are found under `xp` by NumPy's names."""

    def __init__(self, xp: str) -> None:
        self.xp = xp

    def cast(self, value: str, dtype: str) -> str:
        return f"{value}.astype({self.xp}.{dtype})"

    def constant(self, value: str) -> str:
        """The value, with no gradient flowing through it."""
        return value

    def settled(self, value: str) -> str:
        """The value, which a compiler may not merge with the next step."""
        return value

    def require(self, condition: str, message: str) -> str:
        """An expression that raises unless the condition holds."""
        return f"np.testing.assert_(bool({condition}), {message!r})"

    def take(self, value: str, indices: str, axis: int) -> str:
        """`indices` is source for a NumPy array."""
        return f"{self.xp}.take({value}, {indices}, axis={axis})"

    def pad(self, value: str, widths: Sequence[tuple[int, int]], fill: float) -> str:
        return f"{self.xp}.pad({value}, {tuple(widths)}, constant_values={literal(fill)})"


def reduce(method: str, value: str, axes: tuple[int, ...], keepdims: bool = True) -> str:
    """No axes reduce nothing. That is written out, because libraries disagree on it."""
    if not axes:
        return value
    return f"{value}.{method}({axes[0] if len(axes) == 1 else axes}{', keepdims=True' if keepdims else ''})"


def working_dtype(dtypes: Iterable[str]) -> str:
    """float32, unless it cannot hold every value of these dtypes."""
    wide = any(dtype.endswith(("64", "int32")) for dtype in dtypes)
    return "float64" if wide else "float32"


def common_float(dtypes: set[str]) -> str:
    return next(iter(dtypes)) if len(dtypes) == 1 else working_dtype(dtypes)


class Formula:
    """Named steps that make one expression."""

    def __init__(self, dialect: Dialect, work: str) -> None:
        self.dialect = dialect
        self.work = work
        self._steps: list[str] = []

    def do(self, source: str) -> None:
        self._steps.append(source)

    def let(self, name: str, source: str) -> str:
        if source != name:
            self.do(f"{name} := {source}")
        return name

    def widen(self, name: str, operand: Operand, index: int | None = None) -> str:
        """Call this once for an array: gradients that meet at a 16-bit array are summed in 16 bits."""
        source, name = (name, name) if index is None else (f"{name}[{index}]", f"{name}{index}")
        return self.let(name, source if operand.dtype == self.work else self.dialect.cast(source, self.work))

    def binding(self, result: str) -> Binding:
        if not self._steps:
            return Binding(result, composed=True)
        body = "".join(f"    {step},\n" for step in [*self._steps, result])
        return Binding(f"(\n{body})[-1]", composed=True)
