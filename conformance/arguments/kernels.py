"""The arguments of `check` and `identify`."""

from conformance.arguments.kinds import AddCommand, add_names


def declare(add: AddCommand) -> None:
    check = add("check", "checking.command:main", "check your own function; exits 1 if it fails")
    identify = add("identify", "identifying.command:main", "say which conventions a function follows")
    for each in (check, identify):
        each.add_argument("function", metavar="FILE.py:FUNC", help="or MODULE:FUNC")
        each.add_argument("--as", dest="operator", required=True, metavar="OP", help="what it should compute")
        each.add_argument(
            "--timeout", type=float, default=60.0, metavar="SECONDS", help="for one call (default: 60)"
        )
    identify.add_argument("--json", action="store_true", help="for programs")

    check.add_argument(
        "--backward", metavar="FUNC", help="backward(dy, *inputs), or none (default: autograd)"
    )
    check.add_argument("--library", help="numpy, torch, jax or cupy (default: the one that its code uses)")
    check.add_argument("--device", help="cpu or cuda (default: cuda for CuPy and Triton)")
    check.add_argument("--strict", action="store_true", help="lossy results fail too")
    check.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    check.add_argument("--out", metavar="DIR", help="write a report and the witnesses there")
    check.add_argument(
        "--replay", action="append", default=[], metavar="WITNESS", help="try this witness first"
    )
    check.add_argument("--no-isolate", action="store_true", help="call it in this process, for a debugger")

    add_names(check, "--dtype", "such as float32,bfloat16 (default: float32)")
    add_names(check, "--ndim", "the ranks that it takes, such as 2,3")
    for option, metavar, example in (
        ("--param", "NAME=VALUE", "a fixed parameter, such as eps=1e-5"),
        ("--shape", "[ARRAY=]SIZES", "such as _,4096 or key=...,64:1025:64,32/64/128"),
        ("--multiple-of", "[ARRAY=]NUMBERS", "for the last axes, such as 64 or y=16,16"),
        ("--values", "[ARRAY=]LOW,HIGH", "such as --values=-10,10"),
    ):
        check.add_argument(option, action="append", default=[], metavar=metavar, help=example)
    check.add_argument(
        "--contiguous", nargs="?", const="all", choices=["all", "rows"], help="it takes no other layout"
    )
    check.add_argument("--no-broadcast", action="store_true", help="its arrays have equal batch axes")
    check.add_argument("--accumulator", metavar="DTYPE", help="its sums are meant to be held in this")
    check.add_argument("--intermediates", metavar="DTYPE", help="its other steps are meant to round to this")
