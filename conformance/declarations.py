"""The records that the catalogue is made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from conformance.causes import Cause
from conformance.references.ball import Ball
from conformance.references.formats import WORKING_FORMATS, Array, DType, promote
from conformance.signatures import Draw, Signature

# Arrays (as `Ball`s while tracing) and parameters by name. What the caller left out is absent.
Arguments = Mapping[str, Any]
Definition = Callable[..., Any]
Differentiate = Callable[[Definition, Arguments, Sequence[Ball], tuple[str, ...]], Any]

FLOATS = tuple(dtype.name for dtype in WORKING_FORMATS)


@dataclass(frozen=True, eq=False)
class Variant:
    """Another definition of an operator: the same one with some arguments or steps changed."""

    cause: Cause
    changes: Mapping[str, Any] | Callable[[Arguments], Mapping[str, Any]] = field(default_factory=dict)
    when: Callable[[Arguments], object] = lambda arguments: True
    rewrite: Callable[[Definition], Definition] | None = None  # for a definition with no step to replace
    dtype: Callable[[DType], DType] | None = None  # from the first input's dtype to the result's
    differentiate: Differentiate | None = None  # replaces the reverse pass
    only_gradient: bool = False
    combines: bool = (
        False  # it only reads the arguments or an edge case differently, so any other variant may join it
    )
    singular: bool = False  # it chooses a value where the definition divides by zero
    shows_as_nan: bool = False  # so it need not be tried on a finite answer
    pervasive: bool = False  # it would show in most cases, whatever the values
    control: Callable[[Arguments], Arguments] | None = None  # arrays on which it would do no harm
    vague: bool = False  # it has the same true value and only a wider budget, which much else fits too


class Bounds(NamedTuple):
    """Where each element of a result must lie. Bounds of NaN demand NaN."""

    low: Array | float
    high: Array | float


class Invariant(NamedTuple):
    cause: Cause
    bounds: Callable[[Arguments, Array], Bounds | None]
    gradient: bool = False


class Question(NamedTuple):
    """A row of the table of conventions, and the call that settles it."""

    topic: str
    text: str
    arguments: Arguments
    definition: str
    answers: Mapping[Cause, str] = {}
    gradient: bool = False


def same_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    return promote(*dtypes)


def _atoms(hint: Any) -> Iterator[Any]:
    yield get_origin(hint) or hint
    for each in get_args(hint):
        yield from _atoms(each) if isinstance(each, Hashable) else ()


@dataclass(frozen=True, eq=False)
class Operator:
    definition: Definition
    cases: Callable[[Draw], Signature]
    integers: tuple[str, ...] = ()  # the integer dtypes that cases use
    # From the dtypes of the `typed` arrays to the result's, or to one for each output.
    dtype: Callable[[Sequence[DType], Arguments], DType | tuple[DType, ...]] = same_dtype
    variants: Sequence[Variant] = ()
    invariants: Sequence[Invariant] = ()
    questions: Sequence[Question] = ()
    tensors: tuple[str, ...] = ()  # keyword parameters that may be arrays
    scalars: tuple[str, ...] = ()  # inputs and tensors that may be Python numbers, which count as parameters
    differentiable: tuple[str, ...] = ("x",)
    typed: tuple[str, ...] = ()  # by default the differentiable ones, or else all inputs
    # Each array's axes, as {"x": "... m k"}, where equal lengths would not tell which belong together.
    dims: Mapping[str, str] = field(default_factory=dict)
    elementwise: bool = False  # each result comes from one element of each array, after broadcasting
    recipes: tuple[str, ...] = ()  # its own hard values, beside those that every operator gets
    shares: Mapping[str, float] = field(default_factory=dict)  # of a profile's signatures, by size; else 1
    staples: Sequence[Signature] = ()  # every float dtype gets these, forward, whatever the seed and profile
    integer_staples: Sequence[Signature] = ()
    # Given small whole numbers for arrays and "cotangent", what to replace so that every partial sum is
    # exact. None if this call has no such input, and then the budget alone grants an order of summation.
    order_proof: Callable[[Arguments], Arguments | None] = lambda arguments: {}
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ragged: bool = False  # an input may be a list of samples
    signed_zeros: bool = False  # the sign of a zero result is defined
    rounds_to_integers: bool = False  # an integer result comes from floating-point work
    # Whether an elementwise definition has a jump inside. It then takes `_answer`, and follows its side.
    has_inner_jump: Callable[[Arguments], object] = lambda arguments: False
    mirror: Callable[[Arguments], tuple[Arguments, tuple[int, ...]] | None] | None = None
    serial: int = field(default_factory=count().__next__, init=False)  # users' operators may share a name

    @property
    def name(self) -> str:
        return self.definition.__name__

    @property
    def dtypes(self) -> tuple[str, ...]:
        return FLOATS + self.integers

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        every = inspect.signature(self.definition).parameters.values()
        return tuple(each.name for each in every if each.kind is not each.KEYWORD_ONLY)

    @cached_property
    def kinds(self) -> dict[str, set[Any]]:
        """The plain types in each parameter's annotation."""
        return {name: set(_atoms(hint)) for name, hint in get_type_hints(self.definition).items()}

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        every = inspect.signature(self.definition).parameters.items()
        return {name: each for name, each in every if name not in self.inputs and not name.startswith("_")}
