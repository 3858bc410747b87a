"""`conformance identify`."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout

from conformance.catalogue import operator_named
from conformance.checking.loading import load
from conformance.identifying.api import identify


def main(arguments: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # what the function prints is no part of the result
        operator_named(arguments.operator)  # before an import that may take seconds
        found = identify(load(arguments.function), arguments.operator, timeout=arguments.timeout)
    print(json.dumps(found.as_json(), indent=2) if arguments.json else found)
    return 0
