"""The operators that can be composed in any library's dialect."""

from functools import partial

from . import normalization, ratios, windows
from .binding import Binder
from .dialect import Dialect


def composed(dialect: Dialect) -> dict[str, Binder]:
    """An adapter starts from these, and overrides the ones that its library has."""
    return {
        "cosine_similarity": partial(ratios.cosine_similarity, dialect),
        "crop": partial(windows.crop, dialect),
        "normalize": partial(normalization.normalize, dialect),
        "slice": partial(windows.slice_, dialect),
    }
