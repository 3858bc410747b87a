"""The command line. Nothing heavy is imported until the arguments are understood."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from conformance.errors import UsageError, unknown_name


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("it selects nothing")


def _count(text: str) -> int:
    if text.isdecimal() and int(text):
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="conformance", description="Whether an array operator is numerically right, and if not, why."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="judge libraries on generated cases, and write a report")
    for option, example in (
        ("--op", "var,std"),
        ("--target", "numpy,torch:cuda,jax:jit"),
        ("--dtype", "float32,bfloat16"),
    ):
        run.add_argument(
            option,
            type=_names,
            action="extend",
            default=[],
            metavar="NAMES",
            help=f"such as {example} (default: all)",
        )
    run.add_argument("--profile", default="standard", help="quick, standard or deep (default: standard)")
    run.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the same seed gives the same findings (default: 0)"
    )
    run.add_argument("--jobs", type=_count, metavar="N", help="processes that judge (default: one per core)")
    run.add_argument(
        "--reference-device",
        default="cpu",
        metavar="DEVICE",
        help="where to judge: cpu or cuda (default: cpu)",
    )
    run.add_argument("--out", default="conformance-report", metavar="DIR", help="default: conformance-report")

    listing = commands.add_parser("list", help="name the operators and targets")
    listing.add_argument("--json", action="store_true", help="for programs")
    listing.add_argument("--markdown", action="store_true", help="the table of operators")

    replay = commands.add_parser("replay", help="run a witness again; exits 1 while it still diverges")
    replay.add_argument("witness", metavar="WITNESS", help="a file from a report's witnesses folder")
    replay.add_argument("--target", help="another target than the one that it was found on")

    for each in (run, replay):
        each.add_argument(
            "--python", default=sys.executable, metavar="PATH", help="the interpreter that has the libraries"
        )
    return parser, commands.choices


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if words and not words[0].startswith("-") and words[0] not in commands:
        raise unknown_name("command", words[0], commands)
    arguments, rest = parser.parse_known_args(words or ["--help"])
    if rest and rest[0].startswith("-"):
        raise unknown_name(
            "option", rest[0].partition("=")[0], commands[arguments.command]._option_string_actions
        )
    if rest:
        commands[arguments.command].error(f"unexpected argument {rest[0]!r}")
    return arguments


def main(words: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(sys.argv[1:] if words is None else words)
        from conformance import commands

        return {"run": commands.run, "list": commands.list_, "replay": commands.replay}[arguments.command](
            arguments
        )
    except (UsageError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status would be 1, which means that a failure was found
        traceback.print_exc()
        return 2
