"""Keep the home directory and the environment out of reports, which get attached to issues and CI logs."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY|COOKIE", re.IGNORECASE)
# A report says such things for its own reasons: a dtype, a list of targets, a version, a number.
_PLAIN_VALUE = re.compile(r"[a-z_:,]*(\d{1,3}[a-z_:,]*){0,3}|[\d.e+-]+")
_SHORTEST_SECRET = 8
_SHORTEST_OTHER = 12


def _is_telling(name: str, value: str) -> bool:
    """Whether text that holds this value must have had it from the environment."""
    if os.path.exists(value):  # a replay command needs its paths
        return False
    if _SECRET_NAME.search(name):
        return len(value) >= _SHORTEST_SECRET
    return len(value) >= _SHORTEST_OTHER and not _PLAIN_VALUE.fullmatch(value)


def text_filter() -> Callable[[str], str]:
    """A function that writes `~` for the home directory, and `$NAME` for a variable's value."""
    home = os.path.expanduser("~").rstrip("/")
    homes = sorted({home, os.path.realpath(home)} - {"/"}, key=len, reverse=True) if home else []
    telling = {value: f"${name}" for name, value in os.environ.items() if _is_telling(name, value)}
    rules = [(value, re.escape(value), telling[value]) for value in sorted(telling, key=len, reverse=True)]
    rules += [(each, rf"(?<![\w.-]){re.escape(each)}(?![\w-]|\.\w)", "~") for each in homes]
    names = "|".join(map(re.escape, os.environ))
    dumped = re.compile(rf"""(?P<name>(['"])(?:{names})\2: )(['"])(?:\\.|(?!\3).)*\3""")  # in a dict

    @cache
    def hide(text: str) -> str:
        if "': " in text or '": ' in text:
            text = dumped.sub(r"\g<name>...", text)
        for literal, pattern, replacement in rules:
            if literal in text:  # far quicker than the pattern
                text = re.sub(pattern, replacement.replace("\\", r"\\"), text)
        return text

    return hide


def private(data: Any) -> Any:
    """A copy of text, or of JSON data, with `text_filter` applied to every string."""
    hide = text_filter()

    def copy(value: Any) -> Any:
        if isinstance(value, str):
            return hide(value)
        if isinstance(value, dict):
            return {copy(key): copy(each) for key, each in value.items()}
        return list(map(copy, value)) if isinstance(value, list | tuple) else value

    return copy(data)
