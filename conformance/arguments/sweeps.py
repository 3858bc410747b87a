"""The arguments of `sweep`."""

from conformance.arguments.kinds import AddCommand, add_names, add_python, count_in

SAMPLES = 2**19


def declare(add: AddCommand) -> None:
    sweep = add("sweep", "sweeping.command:main", "measure one operator's error over all its inputs")
    sweep.add_argument("operator", metavar="OP", help="an elementwise operator, or one that takes a vector")
    add_names(sweep, "--target", "such as numpy,torch,jax:jit (default: all)")
    add_names(sweep, "--dtype", "such as float16,bfloat16 (default: float32)")
    sweep.add_argument(
        "--param", action="append", default=[], metavar="NAME=VALUE", help="a fixed parameter or input: y=2"
    )
    sweep.add_argument("--gradient", action="store_true", help="sweep the gradient too")
    sweep.add_argument("--exhaustive", action="store_true", help="every float32, and not a sample")
    sweep.add_argument(
        "--samples", type=count_in, default=SAMPLES, metavar="N", help=f"at least (default: {SAMPLES})"
    )
    sweep.add_argument("--seed", type=int, default=0, metavar="N", help="of the sample (default: 0)")
    sweep.add_argument(
        "--jobs", type=count_in, metavar="N", help="processes of the target, under --exhaustive (default: 2)"
    )
    sweep.add_argument("--out", default="conformance-sweep", metavar="DIR", help="default: conformance-sweep")
    add_python(sweep)
