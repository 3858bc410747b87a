"""The options of `check` as words of a command line, and back."""

from __future__ import annotations

import ast
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from conformance.calls import dtype_named
from conformance.errors import UsageError

_ANY = "_"


def _value(text: str) -> Any:
    try:
        return float if text == "float" else ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def _axis(text: str) -> Any:
    if text in (_ANY, "None", "..."):
        return ... if text == "..." else None
    if text.isidentifier():
        return text
    return range(*map(int, text.split(":"))) if ":" in text else list(map(int, text.split("/")))


def _axis_text(entry: Any) -> str:
    if isinstance(entry, range):
        return f"{entry.start}:{entry.stop}:{entry.step}"
    if isinstance(entry, list | tuple | set):
        return "/".join(map(str, entry))
    return _ANY if entry is None else "..." if entry is ... else str(entry)


def _by_array(option: str, texts: Sequence[str], read: Callable[[str], Any]) -> Any:
    found = {}
    for text in texts:
        name, _, items = text.rpartition("=")
        try:
            found[name] = tuple(read(each.strip()) for each in items.split(","))
        except (TypeError, ValueError):
            raise UsageError(f"Cannot read {option} {text!r}. See 'conformance check --help'.") from None
    if "" in found and len(texts) > 1:
        raise UsageError(f"Where {option} is given more than once, each must name its array, as in x=...")
    return found.get("", found or None)


def params_in(texts: Sequence[str]) -> dict[str, Any]:
    for text in (each for each in texts if "=" not in each):
        raise UsageError(f"--param takes NAME=VALUE, not {text!r}.")
    return {name.strip(): _value(value) for name, _, value in (each.partition("=") for each in texts)}


def options_in(arguments: Namespace) -> dict[str, Any]:
    """All but `backward`, which must be loaded."""
    same = ("library", "device", "accumulator", "intermediates", "strict", "seed", "timeout", "replay", "out")
    return {name: getattr(arguments, name) for name in same} | {
        "dtype": arguments.dtype or "float32",
        "params": params_in(arguments.param) or None,
        "ndim": list(map(_value, arguments.ndim)) or None,
        "shape": _by_array("--shape", arguments.shape, _axis),
        "multiple_of": _by_array(
            "--multiple-of", arguments.multiple_of, lambda n: None if n == _ANY else int(n)
        ),
        "values": _by_array("--values", arguments.values, float),
        "contiguous": {None: False, "all": True, "rows": "rows"}[arguments.contiguous],
        "broadcasts": not arguments.no_broadcast,
        "isolate": not arguments.no_isolate,
    }


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple | range) else [value]


def words(options: Mapping[str, Any]) -> Iterator[str]:
    """Of options that differ from their defaults, with `backward` as what it is loaded by."""
    flags = {"strict": "--strict", "broadcasts": "--no-broadcast", "isolate": "--no-isolate"}
    for name, value in options.items():
        option = f"--{name.replace('_', '-')}"
        if name in flags:
            yield flags[name]
        elif name == "params":
            yield from (
                f"--param={key}={'float' if each is float else repr(each)}" for key, each in value.items()
            )
        elif name in ("shape", "multiple_of", "values"):
            for array, entries in value.items() if isinstance(value, Mapping) else [("", value)]:
                yield f"{option}={array}{'=' * bool(array)}{','.join(map(_axis_text, _several(entries)))}"
        elif name == "contiguous":
            yield f"{option}={'rows' if value == 'rows' else 'all'}"
        elif name == "backward" and isinstance(value, bool):
            yield f"{option}={'autograd' if value else 'none'}"
        elif name in ("dtype", "accumulator", "intermediates"):
            names = (each if isinstance(each, str) else dtype_named(each).name for each in _several(value))
            yield f"{option}={','.join(names)}"
        else:
            yield f"{option}={','.join(map(str, _several(value)))}"
