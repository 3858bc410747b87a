"""How to run a check again, as a command and as a script."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from conformance.adapters.binding import literal
from conformance.calls import dtype_named
from conformance.catalogue import OPERATORS
from conformance.checking import faults, spelling
from conformance.checking.loading import reference_to
from conformance.declarations import Operator
from conformance.reports.model import Finding
from conformance.trials import Trial

_NOT_REPEATED = ("replay", "out")


@dataclass(frozen=True)
class Invocation:
    function: Callable[..., Any]
    operator: Operator
    options: Mapping[str, Any]  # those that differ from their defaults

    def command(self, witness: Path) -> str:
        """A command if the function has a name to be loaded by, and else the argument for another call."""
        options = {name: value for name, value in self.options.items() if name not in _NOT_REPEATED}
        function = reference_to(self.function)
        if callable(backward := options.get("backward")):
            options["backward"] = reference_to(backward)
        if not function or options.get("backward", "") is None:
            return f"check(..., replay=[{str(witness)!r}])"
        words = [function, "--as", self.operator.name, *spelling.words(options), "--replay", str(witness)]
        return shlex.join(["conformance", "check", *words])


def presented(finding: Finding, trial: Trial, invocation: Invocation) -> Finding:
    witness = replace(finding.witness, trace=getattr(trial.outcome, "trace", ""))
    if finding.cause in faults.LAPSES or trial.outcome.status != "returned":  # no value is at issue
        witness = replace(witness, where="", got="", true="", error="")
    command = invocation.command(Path(witness.path))
    script = f"# In the folder that the check ran in, with the report's path before the witness's:\n# {command}\n"
    return replace(finding, witness=witness, reproducer=script)
