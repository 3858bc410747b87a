"""`conformance.parity`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from conformance.catalogue import OPERATORS, operator_named
from conformance.checking.bindings import name_of
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.pairing.functions import compare_functions
from conformance.pairing.sides import title_of
from conformance.reports.folder import check_folder, write_folder
from conformance.reports.pairs import Parity


def parity(
    a: Any,
    b: Any,
    /,
    *inputs: Any,
    operator: str | Operator | None = None,
    variables: Mapping[str, Any] | None = None,
    port_inputs: Sequence[Any] | None = None,
    port_keywords: Mapping[str, Any] | None = None,
    match: Mapping[str, str] | None = None,
    out: str | PathLike[str] | None = None,
    **keywords: Any,
) -> Parity:
    """Say where and why two implementations differ by more than rounding can explain.

    Two functions are compared as one `operator`, on `inputs` or else on generated ones. `keywords` are
    the operator's parameters.

    A PyTorch model is compared with its port layer by layer. The port is a Flax module (with its
    `variables`, for linen) or a function that calls one. Both get `inputs` and `keywords`, unless the port
    has its own. `match` pairs names of PyTorch modules with the port's. `out` is a folder for a page.
    """
    for_models: dict[str, Any] = {
        "variables": variables,
        "port_inputs": port_inputs,
        "port_keywords": port_keywords,
        "match": match,
    }
    if out is not None:
        check_folder(Path(out), "parity")
    if operator is None and (_is_torch_model(a) or _is_torch_model(b)):
        from conformance.pairing.models import compare_models

        if not _is_torch_model(a) or _is_torch_model(b):
            raise UsageError("Pass the PyTorch model first and its JAX port second, or name an operator.")
        found = compare_models(a, b, inputs, keywords, **for_models)
    else:
        for name in (name for name, value in for_models.items() if value is not None):
            raise UsageError(f"{name} is for a PyTorch model and its port, and these are two functions.")
        for each in (each for each in (a, b) if not callable(each)):
            raise UsageError(f"parity needs two functions or models, not {type(each).__name__}.")
        names = [title_of(a), title_of(b)]
        names = [
            f"the {place} function" if "<" in name or names[0] == names[1] else name
            for place, name in zip(("first", "second"), names, strict=True)
        ]
        found = compare_functions((a, b), names, _operator(operator, a, b), inputs, keywords)
    if out is not None:
        write_folder(Path(out), "parity", found.page(), found.as_json())
    return found


def _is_torch_model(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _operator(given: str | Operator | None, a: Any, b: Any) -> Operator:
    named = {name for name in map(name_of, (a, b)) if name in OPERATORS}
    if given is None and len(named) != 1:
        raise UsageError(
            "Say which operator the functions compute, as in operator='var' or --as var. "
            "For a model and its port, pass an instance of torch.nn.Module first."
        )
    return operator_named(named.pop() if given is None else given)
