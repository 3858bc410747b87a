"""Tell which library's arrays a function takes, by reading its code."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

_MOST_DEPTH = 3  # of the helpers whose code is read


def _code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _code_names(constant) if isinstance(constant, CodeType) else ()


def packages_used(value: Any, depth: int = 0) -> set[str]:
    """The packages that a function's annotations and code mention, with the helpers that it calls."""
    if isinstance(value, ModuleType):
        return {value.__name__.partition(".")[0]}
    kinds = (
        (value, *getattr(value, "__mro__", ()), *type(value).__mro__) if callable(value) else (type(value),)
    )
    found = {str(getattr(each, "__module__", "")).partition(".")[0] for each in kinds}
    if depth > _MOST_DEPTH or (depth and found & {"numpy", "scipy", "torch", "jax", "cupy", "triton"}):
        return found
    inner = (
        [getattr(value, name, None) for name in ("func", "__func__", "__wrapped__")]
        if callable(value)
        else []
    )
    if isinstance(value, FunctionType):
        names = set(_code_names(value.__code__))
        found |= names & {"from_numpy", "torch", "jax", "cupy"}  # the last three may be imported inside it
        inner += [value.__globals__[name] for name in names & value.__globals__.keys()]
        inner += [each for each in value.__annotations__.values() if not isinstance(each, str)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                inner.append(cell.cell_contents)
    return found.union(*(packages_used(each, depth + 1) for each in inner if each is not None))


def libraries_for(function: Any) -> list[str]:
    """The one that its code uses, and then the others that are imported, for code that shows none."""
    used = packages_used(function)
    words = {"torch": ("torch", "triton"), "jax": ("jax", "jaxlib"), "cupy": ("cupy",)}
    shown = [name for name in words if used.intersection(words[name]) and "from_numpy" not in used]
    return list(
        dict.fromkeys([*shown[:1], "numpy", *(each for each in ("torch", "jax") if each in sys.modules)])
    )
