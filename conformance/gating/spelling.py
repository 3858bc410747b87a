"""A case's signature as one short line: `x=[3,4] x.layout=[[1,0]] | axis=0 | seed=7 threads=2`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from conformance.calls import mapped
from conformance.cases import Case, tuples
from conformance.gating.ledger import Entry, Unit
from conformance.signatures import Layout

_OPERAND = {"ragged": False, "role": "values", "layout": [], "dtype": None}  # what goes without saying
_ELSEWHERE = ("operator", "dtype", "gradient", "recipes", "version")  # the inputs' digest stands for the last


def _words(fields: Mapping[str, Any]) -> list[str]:
    texts = {name: json.dumps(value, separators=(",", ":")) for name, value in fields.items()}
    return [f"{name}={text}".replace(" ", r"\u0020").replace("|", r"\u007c") for name, text in texts.items()]


def _fields(words: str) -> dict[str, Any]:
    return {name: json.loads(text) for name, text in (word.split("=", 1) for word in words.split())}


def spelled(case: Case) -> str:
    fields = {name: value for name, value in json.loads(case.to_json()).items() if name not in _ELSEWHERE}
    operands = {}
    for name, traits in fields.pop("operands").items():
        operands[name], layout = traits.pop("shapes"), traits["layout"]
        while layout and tuples(layout[-1]) == Layout()[len(layout) - 1]:
            layout.pop()
        operands |= {
            f"{name}.{trait}": value for trait, value in traits.items() if value != _OPERAND.get(trait, ...)
        }
    params = fields.pop("params")
    if fields["threads"] == 1:
        del fields["threads"]
    return " ".join([*_words(operands), "|", *_words(params), "|", *_words(fields)])


def case_of(unit: Unit, entry: Entry) -> Case:
    arrays, params, rest = map(_fields, entry.call.split("|"))
    operands: dict[str, dict[str, Any]] = {}
    for key, value in arrays.items():
        name, _, trait = key.partition(".")
        operands.setdefault(name, dict(_OPERAND))[trait or "shapes"] = value
    # A layout is applied by running its source, so nothing but integers may come from a file.
    for traits in operands.values():
        traits["layout"] = mapped(int, traits["layout"])
    fields = {"operator": unit.operator, "dtype": unit.dtype, "gradient": unit.gradient, **rest}
    return Case.from_json(
        json.dumps(fields | {"operands": operands, "params": params, "recipes": entry.recipes})
    )
