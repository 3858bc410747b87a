"""`conformance check`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from conformance.checking.api import check
from conformance.checking.loading import load, load_function_and_operator
from conformance.checking.spelling import options_in


def _backward(text: str | None, function: str) -> Any:
    if text is None or text in ("none", "autograd"):
        return text and text == "autograd"
    return load(text if ":" in text else f"{function.rpartition(':')[0]}:{text}")


def main(arguments: Namespace) -> int:
    options = options_in(arguments)
    function, operator = load_function_and_operator(arguments.function, arguments.operator)
    backward = _backward(arguments.backward, arguments.function)
    found = check(function, operator, backward=backward, **options)
    print(found)
    return int(not found.passed)
