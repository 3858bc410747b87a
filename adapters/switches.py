"""A library's global settings that trade digits for speed on a GPU."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

TF32 = "float32 products are computed in TF32, which keeps 11 of their 24 bits"

Value = bool | str | None


class Switch(NamedTuple):
    name: str  # as the library's users know it
    slug: str
    effect: str  # of any value but the careful one, as a clause
    dtypes: Sequence[str]  # whose results it can change
    default: Value
    careful: Value
    read: str  # an expression
    write: str  # statements, with {} for the value

    def set_to(self, value: Value) -> str:
        return self.write.format(repr(value))


def attribute(name: str, slug: str, effect: str, dtype: str, *, default: bool) -> Switch:
    """A switch that is an attribute of a module, and is careful when False."""
    return Switch(name, slug, effect, (dtype,), default, False, name, name + " = {}")


@contextlib.contextmanager
def flipped(switch: Switch, namespace: dict[str, Any]) -> Iterator[None]:
    """At its careful value, and then as it was."""
    before = eval(switch.read, namespace)
    try:
        exec(switch.set_to(switch.careful), namespace)
        yield
    finally:
        exec(switch.set_to(before), namespace)
