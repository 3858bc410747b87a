"""Read the files that people name, or say in one line why not."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from conformance.errors import UsageError, unknown_name
from conformance.reports.stored import Unreadable, read_text

_TYPES = {str: "text in quotes", bool: "true or false", int: "a whole number", list: "a list", date: "a date"}


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """An `Unreadable` that the block raises is reported with the file's name too."""
    try:
        yield read_text(path)
    except Unreadable as reason:
        raise UsageError(f"Cannot read {path}: {reason}.") from None


def checked_table(table: Any, keys: Mapping[str, tuple[type, ...]], noun: str) -> dict[str, Any]:
    """A misspelt key that was ignored would change what blocks, with nobody the wiser."""
    if not isinstance(table, dict):
        raise UsageError(f"It must be a table, not {table!r}.")
    for key, value in table.items():
        if key not in keys:
            raise unknown_name(noun, key, keys)
        if type(value) not in keys[key]:
            raise UsageError(
                f"{key!r} must be {' or '.join(map(_TYPES.__getitem__, keys[key]))}, not {value!r}."
            )
    return dict(table)
