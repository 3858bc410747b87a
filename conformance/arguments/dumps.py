"""The arguments of `judge`."""

from conformance.arguments.kinds import AddCommand


def declare(add: AddCommand) -> None:
    judge = add("judge", "dumps.command:main", "judge tensors that a program dumped; exits 1 if they fail")
    judge.epilog = (
        "A FILE is .npy, .npz or safetensors. FILE:KEY names one of its tensors, "
        "and FILE@DTYPE gives a dtype that it does not record."
    )
    judge.add_argument("operator", metavar="OP", help="what the program should compute")
    judge.add_argument(
        "tensors",
        nargs="*",
        metavar="[NAME=]FILE",
        help="the inputs in order; others by name, as weight=w.npy",
    )
    judge.add_argument(
        "--output",
        action="append",
        required=True,
        metavar="[NAME=]FILE",
        help="what it computed; once for each result, or for each gradient by its input's name",
    )
    judge.add_argument(
        "--param", action="append", default=[], metavar="NAME=VALUE", help="a parameter, such as eps=1e-5"
    )
    judge.add_argument(
        "--cotangent", action="append", default=[], metavar="FILE", help="dy; the outputs are then gradients"
    )
    judge.add_argument("--dtype", help="what bare bits and short integers stand for, such as bfloat16")
    judge.add_argument("--accumulator", metavar="DTYPE", help="its sums are meant to be held in this")
    judge.add_argument("--intermediates", metavar="DTYPE", help="its other steps are meant to round to this")
    judge.add_argument("--strict", action="store_true", help="lossy results fail too")
    judge.add_argument("--json", action="store_true", help="for programs")
    judge.add_argument("--out", metavar="DIR", help="write a page with maps of the errors there")
