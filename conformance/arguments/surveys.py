"""The arguments of `run`, `list` and `replay`."""

from conformance.arguments.kinds import AddCommand, add_names, add_python, count_in


def declare(add: AddCommand) -> None:
    run = add("run", "commands:run", "judge libraries on generated cases, and write a report")
    for option, example in (
        ("--op", "var,std"),
        ("--target", "numpy,torch:cuda,jax:jit"),
        ("--dtype", "float32,bfloat16"),
    ):
        add_names(run, option, f"such as {example} (default: all)")
    run.add_argument("--profile", default="standard", help="quick, standard or deep (default: standard)")
    run.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the same seed gives the same findings (default: 0)"
    )
    run.add_argument(
        "--jobs", type=count_in, metavar="N", help="processes that judge (default: one per core)"
    )
    run.add_argument(
        "--reference-device",
        default="cpu",
        metavar="DEVICE",
        help="where to judge: cpu or cuda (default: cpu)",
    )
    run.add_argument("--out", default="conformance-report", metavar="DIR", help="default: conformance-report")

    listing = add("list", "commands:list_", "name the operators and targets")
    listing.add_argument("--json", action="store_true", help="for programs")
    listing.add_argument("--markdown", action="store_true", help="the table of operators")

    replay = add("replay", "commands:replay", "run a witness again; exits 1 while it still diverges")
    replay.add_argument("witness", metavar="WITNESS", help="a file from a report's witnesses folder")
    replay.add_argument("--target", help="another target than the one that it was found on")

    add_python(run)
    add_python(replay)
