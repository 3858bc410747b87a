"""The arguments of `run`, `merge`, `list` and `replay`."""

import argparse

from conformance.arguments.kinds import AddCommand, add_names, add_python, count_in

REPORT = "conformance-report"


def _shard_in(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count):
        return int(index), int(count)
    raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")


def _address_in(text: str) -> str:
    if address := text.strip():
        return address
    raise argparse.ArgumentTypeError("the address is empty")


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=count_in, metavar="N", help="processes that judge (default: one per core)"
    )
    parser.add_argument(
        "--scheduler", type=_address_in, metavar="ADDRESS", help="judge on a Dask cluster: tcp://HOST:8786"
    )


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
    add_workers(run)
    run.add_argument("--shard", type=_shard_in, metavar="I/N", help="run only part I of N, for 'merge'")
    run.add_argument("--resume", action="store_true", help="carry on from an interrupted run in DIR, if any")
    run.add_argument(
        "--reference-device",
        default="cpu",
        metavar="DEVICE",
        help="where to judge: cpu or cuda (default: cpu)",
    )
    run.add_argument("--out", metavar="DIR", help=f"default: {REPORT}, or conformance-shard-I-of-N")

    merge = add("merge", "commands:merge", "join the shards of a run into one report")
    merge.add_argument("shards", nargs="+", metavar="SHARD", help="the folder of each 'run --shard I/N'")
    merge.add_argument("--out", default=REPORT, metavar="DIR", help=f"default: {REPORT}")

    listing = add("list", "commands:list_", "name the operators and targets")
    listing.add_argument("--json", action="store_true", help="for programs")
    listing.add_argument("--markdown", action="store_true", help="the table of operators")

    replay = add("replay", "commands:replay", "run a witness again; exits 1 while it still diverges")
    replay.add_argument("witness", metavar="WITNESS", help="a file from a report's witnesses folder")
    replay.add_argument("--target", help="another target than the one that it was found on")

    add_python(run)
    add_python(replay)
