"""Every operator's declaration: its definition, cases, variants and invariants."""

import importlib
import pkgutil

from conformance.declarations import Operator
from conformance.errors import unknown_name

OPERATORS: dict[str, Operator] = {
    each.name: each
    for family in pkgutil.iter_modules(__path__)
    for each in vars(importlib.import_module(f"{__name__}.{family.name}")).values()
    if isinstance(each, Operator)
}
FAMILIES = dict.fromkeys(OPERATORS, "Operators")


def operator_named(name: str) -> Operator:
    if name not in OPERATORS:
        raise unknown_name("operator", str(name), OPERATORS)
    return OPERATORS[name]
