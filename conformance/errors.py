"""Errors that mean "could not run": one line that names the value and the remedy."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The request cannot be carried out as given. The command line exits 2."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    nearest = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"No {kind} is named {name!r}.{hint}")
