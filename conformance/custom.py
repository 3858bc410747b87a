"""`conformance.operator`: make an `Operator` of a user's own definition."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload
from weakref import WeakSet

from conformance.calls import dtype_named
from conformance.catalogue import OPERATORS, OWN_OPERATORS
from conformance.composing.axes import MASKS, cases_of
from conformance.composing.definitions import OwnDefinition, parts_of
from conformance.composing.values import Value
from conformance.declarations import Definition, Operator
from conformance.errors import UsageError, unknown_name
from conformance.references.formats import FORMATS, DType
from conformance.shortcuts import forget_shortcuts


@dataclass(frozen=True, eq=False, repr=False)
class OwnOperator(Operator):
    definition: OwnDefinition

    def forget(self) -> None:
        """What was traced from it is kept under its serial number, so it takes a new one."""
        vars(self)["serial"] = replace(self).serial
        self.definition.forget()

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """As a step of another definition."""
        if not any(isinstance(each, Value) for each in (*inputs, *params.values())):
            raise UsageError(
                f"{self.name} is a definition. For its result on arrays, call "
                f"conformance.reference({self.name}, {', '.join(self.inputs)})."
            )
        return self.definition.function(*inputs, **params)

    def __repr__(self) -> str:
        return f"<operator {self.name}({', '.join([*self.inputs, *self.parameters])})>"


_alive: WeakSet[OwnOperator] = WeakSet()


def _float_dtype(given: Any) -> DType | None:
    if given is not None and dtype_named(given) not in FORMATS:
        raise UsageError(f"returns= takes floating-point dtypes, not {dtype_named(given)}.")
    return None if given is None else dtype_named(given)


def _declared(
    function: Definition, returns: Any, differentiable: Any, described: dict[str, Any]
) -> OwnOperator:
    if function.__name__ in OPERATORS:
        raise UsageError(f"The catalogue has that name. Choose another, such as my_{function.__name__}.")
    if not function.__name__.isidentifier():
        raise UsageError("An operator needs a name. Write it with def.")
    cases = cases_of(function, described)
    returns = (
        tuple(map(_float_dtype, returns)) if isinstance(returns, tuple | list) else _float_dtype(returns)
    )
    if differentiable is None:
        differentiable = [name for name in cases.dims if name not in MASKS]
    differentiable = [differentiable] if isinstance(differentiable, str) else list(differentiable)
    for name in set(differentiable) - cases.dims.keys():
        raise unknown_name("array", name, cases.dims)
    definition = OwnDefinition(function, cases, returns)
    parts = parts_of(definition)
    parameters = definition.__signature__.parameters
    return OwnOperator(
        definition,
        cases,
        dims=cases.dims,
        dtype=definition.result_dtypes,
        variants=definition.inheritance.variants,
        tensors=tuple(cases.optional),
        differentiable=tuple(name for name in cases.dims if name in differentiable),
        typed=tuple(cases.dims),
        recipes=tuple(dict.fromkeys(name for part in parts if not part.elementwise for name in part.recipes)),
        shares={"strided": 0, "huge": 0},
        order_proof=lambda arguments: None,  # nothing is known of its sums
        choices={
            name: words
            for name, values in cases.params.items()
            if (
                words := tuple({each: 0 for each in (*values, parameters[name].default) if type(each) is str})
            )
        },
    )


@overload
def operator(function: Definition, /, **described: Any) -> OwnOperator: ...
@overload
def operator(**described: Any) -> Callable[[Definition], OwnOperator]: ...
def operator(
    function: Any = None, /, *, returns: Any = None, differentiable: Any = None, **described: Any
) -> Any:
    """Make an operator of a function that is written with arithmetic and `conformance.ops`.

        @conformance.operator(x="... n", residual="... n", weight="n")
        def add_rms_norm(x, residual, weight, eps=1e-6):
            return ops.rms_norm(x + residual, weight, eps=eps)

    A string names an array's axes, and a list gives a parameter's values to try. `returns` is the dtype
    of the result, or one for each, where None is the first array's. `differentiable` names the arrays
    that have gradients: by default, all but masks.
    """
    if function is None:
        return partial(operator, returns=returns, differentiable=differentiable, **described)
    if not inspect.isfunction(function):
        raise UsageError(
            f'@conformance.operator takes a function, and axes by name: x="... n". It got {function!r}.'
        )
    try:
        made = _declared(function, returns, differentiable, described)
    except UsageError as error:
        raise UsageError(f"{function.__name__}: {error}") from error.__cause__
    vars(made).update(__module__=function.__module__, __doc__=function.__doc__)
    for earlier in list(_alive):  # it may call this one, and now mean something else
        earlier.forget()
    forget_shortcuts()
    _alive.add(made)
    OWN_OPERATORS[made.name] = made
    return made
