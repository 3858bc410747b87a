"""Read the files that people name, or say in one line why not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conformance.errors import UsageError
from conformance.reports.stored import Unreadable, read_text


@contextmanager
def text_of(path: Path) -> Iterator[str]:
    """An `Unreadable` that the block raises is reported with the file's name too."""
    try:
        yield read_text(path)
    except Unreadable as reason:
        raise UsageError(f"Cannot read {path}: {reason}.") from None
