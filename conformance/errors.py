"""Errors that mean "could not run": one line that names the value and the remedy."""

import difflib
from collections.abc import Iterable
from functools import partial


class UsageError(ValueError):
    """The request cannot be carried out as given. The command line exits 2."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    names, word = list(known), name.lower()
    shortened = [each for each in names if len(each) > 2 and word.startswith(each)]  # "var" for "variance"
    closest = partial(difflib.get_close_matches, word, n=1)
    nearest = closest(names, cutoff=0.8) or closest(shortened or names, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"No {kind} is named {name!r}.{hint}")
