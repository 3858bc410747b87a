"""The command line. Nothing heavy is imported until the arguments are understood."""

from __future__ import annotations

import argparse
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from conformance import __version__
from conformance.arguments import audits, dumps, gates, kernels, pairs, surveys, sweeps
from conformance.errors import UsageError, unknown_name


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="conformance", description="Whether an array operator is numerically right, and if not, why."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(handler=f"conformance.{handler}")
        return command

    for group in (surveys, sweeps, kernels, dumps, audits, pairs, gates):
        group.declare(add)
    return parser, commands.choices


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = parsers()
    if words and not words[0].startswith("-") and words[0] not in commands:
        raise unknown_name("command", words[0], commands)
    arguments, rest = parser.parse_known_args(words or ["--help"])
    while "tensors" in arguments and rest and not rest[0].startswith("-"):  # files that follow an option
        arguments.tensors = [*arguments.tensors, rest.pop(0)]
    if rest and rest[0].startswith("-"):
        raise unknown_name(
            "option", rest[0].partition("=")[0], commands[arguments.command]._option_string_actions
        )
    if rest:
        commands[arguments.command].error(f"unexpected argument {rest[0]!r}")
    return arguments


def main(words: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        return pkgutil.resolve_name(arguments.handler)(arguments)
    except (UsageError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status would be 1, which means that a failure was found
        traceback.print_exc()
        return 2
