"""How each library spells each operator, by family. A table lists only what is spelt differently."""

from ..binding import Binder
from . import arithmetic, elementary, layers, statistics, windows


def _merged(library: str) -> dict[str, Binder]:
    families = statistics, layers, arithmetic, elementary, windows
    return {name: binder for family in families for name, binder in getattr(family, library).items()}


NUMPY, CUPY, TORCH, JAX = map(_merged, ("NUMPY", "CUPY", "TORCH", "JAX"))
