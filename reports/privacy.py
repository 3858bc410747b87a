"""Keep the home directory and the environment out of reports, which get attached to issues and CI logs."""

import os
import re
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

Data = TypeVar("Data")

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSW(OR)?D|CREDENTIALS?|AUTH|(API)?KEY|COOKIE)($|_)", re.IGNORECASE
)
# A report says such things for its own reasons: a dtype, a cause, a list of targets, a version, a number.
_PLAIN_VALUE = re.compile(r"[a-z_:,-]*(\d{1,3}[a-z_:,-]+){0,3}\d{0,3}|\d+\.\d\S*|\d+")
_SHORTEST_SECRET = 8
_SHORTEST_OTHER = 12
_QUOTED = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""


def _is_telling(name: str, value: str) -> bool:
    """Whether a message that holds this value must have had it from the environment."""
    if os.path.exists(value):  # a replay command needs its paths
        return False
    if _SECRET_NAME.search(name):
        return len(value) >= _SHORTEST_SECRET
    return len(value) >= _SHORTEST_OTHER and not _PLAIN_VALUE.fullmatch(value)


def text_filter() -> Callable[[str], str]:
    """A function that writes `~` for the home directory, and `$NAME` for a variable's value."""
    home = os.path.expanduser("~")
    homes = sorted(
        {each.rstrip("/") for each in (home, os.path.realpath(home))} - {""}, key=len, reverse=True
    )
    names = {value: name for name, value in os.environ.items() if _is_telling(name, value)}
    values = sorted(names, key=len, reverse=True)
    printed = re.compile(rf"""(['"])(?:{"|".join(map(re.escape, os.environ))})\1: {_QUOTED}(?:, )?""")

    @cache
    def hide(text: str) -> str:
        if " " in text:  # a message, and no name that a program reads back
            text = printed.sub("", text)  # the entries of a dictionary, such as os.environ
            for value in values:
                text = text.replace(value, f"${names[value]}")
        for each in homes:
            if each in text:  # far quicker than the pattern
                text = re.sub(rf"(?:(?<![\w.-])|(?<=\\n)){re.escape(each)}(?![\w-]|\.\w)", "~", text)
        return text

    return hide


def private(data: Data) -> Data:
    """A copy of text, of JSON data or of dataclasses, with `text_filter` applied to every string."""
    hide = text_filter()

    def copy(value: Any) -> Any:
        if isinstance(value, str):
            return hide(value)
        if isinstance(value, list | tuple):
            return list(map(copy, value))
        if isinstance(value, dict):
            return {copy(key): copy(each) for key, each in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{name: copy(each) for name, each in vars(value).items()})
        return value

    return cast(Data, copy(data))
