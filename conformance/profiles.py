"""How much a run does."""

from typing import NamedTuple


class Profile(NamedTuple):
    """Signatures per operator, dtype and direction, by the length of their longest axis."""

    tiny: int
    medium: int
    long: int
    huge: int
    huge_lengths: tuple[int, ...] = (2**18 + 1, 2**20)


PROFILES = {
    "quick": Profile(tiny=4, medium=1, long=2, huge=0),
    "standard": Profile(tiny=9, medium=3, long=3, huge=1),
    "deep": Profile(tiny=60, medium=30, long=12, huge=3, huge_lengths=(2**20, 2**22 + 3, 2**24 + 1)),
}
SIZES = ("tiny", "medium", "long", "huge")
