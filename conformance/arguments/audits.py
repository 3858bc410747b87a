"""The arguments of `audit`."""

from conformance.arguments.kinds import AddCommand


def declare(add: AddCommand) -> None:
    audit = add("audit", "auditing.command:main", "judge each call of a PyTorch model; exits 1 if one fails")
    audit.add_argument(
        "model", metavar="FILE.py:NAME", help="a module, or a function that returns one or (module, *inputs)"
    )
    audit.add_argument("inputs", nargs="*", metavar="[NAME=]FILE", help="its inputs, as tensor files")
    audit.add_argument("--backward", action="store_true", help="judge the backward pass too")
    audit.add_argument("--dtype", help="convert the model and its inputs first, as to bfloat16")
    audit.add_argument("--strict", action="store_true", help="lossy calls fail too")
    audit.add_argument("--json", action="store_true", help="for programs")
    audit.add_argument("--out", default="conformance-audit", metavar="DIR", help="default: %(default)s")
