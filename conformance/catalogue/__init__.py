"""Every operator's declaration: its definition, cases, variants and invariants."""

import importlib

from conformance.declarations import Operator
from conformance.errors import UsageError, unknown_name

_MODULES = {
    "Statistics": "statistics spreads extremes quantiles covariance norms binning running",
    "Normalisation": "normalization layers softmax",
    "Similarity and products": "products distances convolution attention",
    "Losses": "losses",
    "Activations": "activations",
    "Arithmetic": "arithmetic intervals",
    "Rounding and casts": "decimals casts",
    "Elementary functions": "elementary special",
    "Windows and grids": "windows resampling grids",
}
FAMILIES: dict[str, list[Operator]] = {
    family: [
        each
        for module in modules.split()
        for each in vars(importlib.import_module(f"{__name__}.{module}")).values()
        if isinstance(each, Operator)
    ]
    for family, modules in _MODULES.items()
}
OPERATORS: dict[str, Operator] = {each.name: each for family in FAMILIES.values() for each in family}
OWN_OPERATORS: dict[str, Operator] = {}  # users' own: the latest of each name. No run takes them in.


def operator_named(name: str | Operator) -> Operator:
    if isinstance(name, Operator):
        return name
    if isinstance(name, str) and (found := OPERATORS.get(name) or OWN_OPERATORS.get(name)):
        return found
    if callable(name):
        raise UsageError(
            f"{getattr(name, '__name__', name)} is a function, where an operator is wanted. "
            "Pass an operator's name, or a definition under @conformance.operator."
        )
    raise unknown_name("operator", str(name), [*OPERATORS, *OWN_OPERATORS])
