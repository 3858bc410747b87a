"""Kinds of argument that several commands take."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

# Takes a command's name, its handler as "module:function", and its line of help.
AddCommand = Callable[[str, str, str], argparse.ArgumentParser]


def names_in(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("it selects nothing")


def count_in(text: str) -> int:
    if text.isdecimal() and int(text):
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")


def add_names(parser: argparse.ArgumentParser, option: str, help: str) -> None:
    parser.add_argument(option, type=names_in, action="extend", default=[], metavar="NAMES", help=help)


def add_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", default=sys.executable, metavar="PATH", help="the interpreter that has the libraries"
    )
