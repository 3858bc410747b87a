"""What the benchmark records about a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "accumulator",  # a running sum is kept in 16 bits
    "changed-input",
    "ddof",
    "epsilon",
    "gradient-term",  # the backward pass lacks a term, or has a wrong one
    "index",  # an element goes to the wrong place
    "mask",  # what is padded or masked takes part, or the wrong elements are masked
    "nan",  # NaN is made from valid input, or is lost
    "one-pass",
    "overflow",
    "precision",  # an input, a statistic or a function has too few bits
    "rescale",  # partial results are merged wrongly
    "scale",  # a wrong factor or divisor
    "state",  # the result depends on earlier calls, or on memory that was never cleared
    "stride",
    "tail",  # the last, partial block is dropped or miscounted
    "truncation",
    "unwritten",
]

BOTH = ("float32", "bfloat16")
FLOAT32 = ("float32",)
BFLOAT16 = ("bfloat16",)

# The operators that are also run with a fixed, long last axis, and the rank of x in those runs.
LONG_ROW_RANKS = {
    **dict.fromkeys(("layer_norm", "rms_norm", "l2_normalize", "softmax", "log_softmax", "cross_entropy"), 2),
    "group_norm": 3,
}


@dataclass(frozen=True)
class Kernel:
    name: str
    operator: str
    function: Callable[..., Any]
    options: dict[str, Any]  # for `check`: only what the kernel's author knows to be a limit
    kind: Kind | None = None  # None for a sound kernel
    dtypes: tuple[str, ...] = BOTH
    hidden: bool = False  # rows of 4,096 or 8,192 elements do not have the fault

    @property
    def has_long_rows(self) -> bool:
        return self.operator in LONG_ROW_RANKS and not self.hidden


class Switched:
    """A sound kernel, and one switch that picks another sound algorithm or a fault."""

    def __init__(self, switch: str) -> None:
        self.switch = switch

    def on(self, *switches: str) -> bool:
        return self.switch in switches


def switches_of(operator: str, design: Callable[[str], Any], **options: Any) -> Callable[..., Kernel]:
    """A maker of entries for a NumPy design that has `forward`, and perhaps `backward`."""

    def entry(
        switch: str, kind: Kind | None = None, dtypes: tuple[str, ...] = BOTH, hidden: bool = False
    ) -> Kernel:
        kernel = design(switch)
        given = {"library": "numpy", "backward": getattr(kernel, "backward", False), **options}
        return Kernel(f"{operator}/{switch}", operator, kernel.forward, given, kind, dtypes, hidden)

    return entry


def functions_of(library: str) -> Callable[..., Kernel]:
    """A maker of entries for a library that has autograd."""

    def entry(
        operator: str,
        function: Callable[..., Any],
        kind: Kind | None = None,
        dtypes: tuple[str, ...] = BOTH,
        **options: Any,
    ) -> Kernel:
        name = f"{operator}/{library}-{function.__name__.replace('_', '-')}"
        return Kernel(name, operator, function, {"library": library, **options}, kind, dtypes)

    return entry
