"""The arguments of `accept`, `gate` and `diff`. One that is left out is None, and then a setting decides."""

from argparse import BooleanOptionalAction

from conformance.arguments.kinds import AddCommand, add_python
from conformance.arguments.surveys import add_workers

BASELINE, GATE_REPORT = "numerics.baseline", "conformance-gate"


def declare(add: AddCommand) -> None:
    accept = add("accept", "gating.commands:accept", "make a run's results the baseline for later gates")
    accept.add_argument("results", metavar="RESULTS", help="a run's results.json, or its folder")

    gate = add("gate", "gating.commands:gate", "rerun a baseline's cases; exits 1 if the numbers got worse")
    for command in (accept, gate):
        command.add_argument("--baseline", metavar="FILE", help=f"the file to commit (default: {BASELINE})")
    add_python(gate)
    gate.set_defaults(python=None)
    add_workers(gate)
    gate.add_argument("--out", metavar="DIR", help=f"default: {GATE_REPORT}")

    diff = add("diff", "gating.commands:diff", "compare two runs of the same cases by the gate's rules")
    for name in ("old", "new"):
        diff.add_argument(name, metavar=name.upper(), help="a run's results or folder, or a baseline")
    diff.add_argument("--out", metavar="DIR", help="write the gate's reports there too")

    for command in (gate, diff):
        command.add_argument("--strict", action=BooleanOptionalAction, help="block on new lossy cases too")
    for command in (accept, gate, diff):
        command.add_argument("--config", metavar="FILE", help="default: the nearest pyproject.toml")
