"""`conformance parity`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from conformance.checking.loading import load
from conformance.checking.spelling import params_in
from conformance.errors import UsageError
from conformance.pairing.api import parity
from conformance.reports.folder import PAGE
from conformance.tensor_files import open_tensor


def _inputs(references: list[str]) -> list[Any]:
    """Each names a tensor file, or an array or a tuple of them in Python."""
    found: list[Any] = []
    for each in references:
        is_code = each.rpartition(":")[0].endswith(".py")
        value = load(each) if is_code else np.array(open_tensor(each))
        found += value if isinstance(value, tuple) else [value]
    return found


def _matches(texts: list[str]) -> dict[str, str] | None:
    for text in (each for each in texts if "=" not in each):
        raise UsageError(f"--match takes PYTORCH_NAME=PORT_NAME, not {text!r}.")
    return dict(each.split("=", 1) for each in texts) or None


def main(arguments: Namespace) -> int:
    params, operator = params_in(arguments.param), arguments.operator
    for name in params.keys() & (parity.__kwdefaults__ or {}):
        raise UsageError(f"--param cannot pass {name}, which is an option of parity itself.")
    with redirect_stdout(sys.stderr):  # what the user's code prints is no part of the result
        found = parity(
            load(arguments.a),
            load(arguments.b),
            *_inputs(arguments.inputs),
            operator=load(operator) if operator and ":" in operator else operator,
            variables=arguments.variables and load(arguments.variables),
            port_inputs=_inputs(arguments.port_input) or None,
            port_keywords=params_in(arguments.port_param) or None,
            match=_matches(arguments.match),
            out=arguments.out,
            **params,
        )
    print(json.dumps(found.as_json(), indent=2) if arguments.json else found)
    if arguments.out:
        print(Path(arguments.out, PAGE), file=sys.stderr)
    return 1 if found.differences else 0 if found.passed else 2
