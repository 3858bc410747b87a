"""Every operator's declaration: its definition, cases, variants and invariants."""

from conformance.catalogue import decimals, normalization, products, statistics, windows
from conformance.declarations import Operator
from conformance.errors import unknown_name

OPERATORS: dict[str, Operator] = {
    each.name: each
    for family in (statistics, normalization, products, decimals, windows)
    for each in vars(family).values()
    if isinstance(each, Operator)
}


def operator_named(name: str) -> Operator:
    if name not in OPERATORS:
        raise unknown_name("operator", str(name), OPERATORS)
    return OPERATORS[name]
