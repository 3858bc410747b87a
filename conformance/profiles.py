"""How much a run does."""

from typing import NamedTuple


class Profile(NamedTuple):
    """Signatures per operator, dtype and direction, by the length of their longest axis.

    An operator may scale each count. Fractions rotate over the dtypes.
    """

    tiny: float
    medium: float
    long: float
    huge: float
    strided: float = 0  # long, along an axis that is not the fastest in memory
    huge_lengths: tuple[int, ...] = (2**18 + 1, 2**20)
    rotates: bool = False  # each operator gets float32 and one other dtype
    spared_modes: tuple[str, ...] = ()  # which run only when they are named


PROFILES = {
    "quick": Profile(
        tiny=2, medium=1, long=0.25, huge=0, strided=0.25, rotates=True, spared_modes=("eager",)
    ),
    "standard": Profile(tiny=4, medium=1, long=1, huge=0.25, strided=0.5),
    "deep": Profile(
        tiny=60, medium=30, long=12, huge=3, strided=6, huge_lengths=(2**20, 2**22 + 3, 2**24 + 1)
    ),
}
SIZES = ("tiny", "medium", "long", "strided", "huge")
