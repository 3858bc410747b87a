"""The catalogue as data, and as the table in the docs."""

from __future__ import annotations

import inspect
from typing import Any

from conformance.catalogue import FAMILIES
from conformance.declarations import Operator

_HEADER = """\
# Operators

`conformance list --markdown` prints this page. Arguments before `*` go by position. [Edge rules](rules.md)
have a page of their own. Every operator has cases in float64, float32, float16 and bfloat16,
and has the [causes that need no variant](method.md#causes) as well as its own.
"""


def _causes(operator: Operator) -> list[str]:
    return list(dict.fromkeys(each.cause.name for each in operator.variants))


def record(operator: Operator) -> dict[str, Any]:
    return {
        "name": operator.name,
        "inputs": list(operator.inputs),
        "parameters": list(operator.parameters),
        "dtypes": list(operator.dtypes),
        "gradients": list(operator.differentiable),
        "variants": _causes(operator),
    }


def _with_default(parameter: inspect.Parameter) -> str:
    return parameter.name + ("" if parameter.default is parameter.empty else f"={parameter.default!r}")


def _row(operator: Operator) -> str:
    keywords = list(map(_with_default, operator.parameters.values()))
    arguments = ", ".join([*operator.inputs, *["*"] * bool(keywords), *keywords])
    causes = dict.fromkeys([*_causes(operator), *(each.cause.name for each in operator.invariants)])
    cells = operator.differentiable, operator.integers, causes
    return f"| `{operator.name}({arguments})` | {' | '.join(', '.join(cell) for cell in cells)} |"


def markdown() -> str:
    lines = [_HEADER]
    for family, operators in FAMILIES.items():
        lines += [
            f"## {family}\n",
            "| Call | Gradients | Integer cases | Its own causes |",
            "|---|---|---|---|",
        ]
        lines += [*map(_row, operators), ""]
    return "\n".join(lines)
