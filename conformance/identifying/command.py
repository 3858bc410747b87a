"""`conformance identify`."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout

from conformance.checking.loading import load_function_and_operator
from conformance.identifying.api import identify


def main(arguments: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # what the function prints is no part of the result
        function, operator = load_function_and_operator(arguments.function, arguments.operator)
        found = identify(function, operator, timeout=arguments.timeout)
    print(json.dumps(found.as_json(), indent=2) if arguments.json else found)
    return 0
