"""How to run a check again, as a command and as a script."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from conformance.catalogue import OPERATORS
from conformance.checking import faults, spelling
from conformance.checking.loading import nearby, reference_to
from conformance.declarations import Operator
from conformance.reports.model import Finding
from conformance.trials import Trial

_NAMELESS = "# No script can load this function by a name. The same call of check finds this again.\n"
_SCRIPT = """\
# Run this in the folder that the check ran in.
import sys
from conformance.cli import main

sys.exit(main({!r}))
"""


class Invocation(NamedTuple):
    function: Callable[..., Any]
    operator: Operator
    options: Mapping[str, Any]  # those that differ from their defaults

    def words(self, witness: str) -> list[str] | None:
        """None unless each function has a name that it can be loaded by."""
        options = {name: value for name, value in self.options.items() if name not in ("replay", "out")}
        if callable(options.get("backward")):
            options["backward"] = reference_to(options["backward"])
        operator = self.operator.name if self.operator in OPERATORS.values() else reference_to(self.operator)
        if not (function := reference_to(self.function)) or not operator or None in options.values():
            return None
        out = self.options.get("out")
        replay = [] if out is None else ["--replay", nearby(str(Path(out, witness)))]
        return ["check", function, "--as", operator, *spelling.words(options), *replay]

    def presented(self, finding: Finding, trial: Trial) -> Finding:
        witness = replace(finding.witness, trace=getattr(trial.outcome, "trace", ""))
        if trial.outcome.status != "returned" or finding.cause in faults.LAPSES:  # no value is at issue
            witness = replace(witness, where="", got=trial.outcome.message, true="", error="")
        if words := self.words(witness.path):
            command, script = shlex.join(["conformance", *words]), _SCRIPT.format(words)
        else:
            command, script = f"check(..., seed={self.options.get('seed', 0)})", _NAMELESS
        return replace(finding, witness=witness, reproducer=script, replay=command)
