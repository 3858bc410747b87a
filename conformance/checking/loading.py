"""Find the function that a command names."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
import zlib
from itertools import dropwhile
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.errors import UsageError, unknown_name

_OURS = (f"{Path(__file__).parents[1]}{os.sep}", "<frozen importlib", importlib.__file__)
_MOST_FRAMES = 5
_FROM_FILE = "_conformance_"  # so that a file called `random.py` replaces no module


def is_theirs(filename: str) -> bool:
    return not filename.startswith(_OURS)


def _is_in_library(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib"))


def their_traceback(error: BaseException) -> str:
    """The first frames of the user's own code, and the one that raised."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_theirs(each.filename)]
    # A library's frames come first where it calls the user's code, as a module does its forward.
    frames = list(dropwhile(_is_in_library, frames)) or frames
    del frames[_MOST_FRAMES - 1 : -1]
    lines = (f"{nearby(each.filename)}:{each.lineno} in {each.name}\n  {each.line}" for each in frames)
    return "\n".join(line.rstrip() for line in lines)


def nearby(filename: str) -> str:
    """A path that shows no home directory."""
    path = Path(filename)
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(Path("~", path.relative_to(Path.home()))) if path.is_relative_to(Path.home()) else filename


def _module(place: str) -> ModuleType:
    if not place.endswith(".py"):
        sys.path.append(os.getcwd())
        return importlib.import_module(place)
    path = Path(place).expanduser().resolve()
    name = f"{_FROM_FILE}{zlib.crc32(os.fsencode(path)):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        sys.path.insert(0, str(path.parent))  # as `python FILE.py` does
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            # Cached bytecode would miss an edit that keeps the file's size and falls in the same second.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load(reference: str) -> Any:
    """`reference` is FILE.py:NAME or MODULE:NAME, and NAME may hold dots."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise UsageError(f"{reference!r} names no function. Write FILE.py:NAME or MODULE:NAME.")
    if place.endswith(".py") and not Path(place).expanduser().is_file():
        raise UsageError(f"There is no file {place!r}.")
    try:
        found: Any = _module(place)
    except (Exception, SystemExit) as error:
        what = "".join(traceback.format_exception_only(error)).strip()
        raise UsageError(f"Importing {place} failed: {what}\n{their_traceback(error)}".strip()) from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise unknown_name(f"function in {place}", part, (each for each in dir(found) if each[0] != "_"))
        found = getattr(found, part)
    return found


def load_function_and_operator(function: str, operator: str) -> tuple[Any, Any]:
    """The function first, since its file may define the operator."""
    return load(function), load(operator) if ":" in operator else operator


def reference_to(function: object) -> str | None:
    """What `load` would find it by, if anything."""
    module = inspect.getmodule(function)
    name = getattr(function, "__name__", None) or getattr(function, "name", "")  # an operator has the latter
    if module is None or getattr(module, name, None) is not function:
        return None
    file = getattr(module, "__file__", None)
    if module.__package__ and not module.__name__.startswith(_FROM_FILE):
        return f"{module.__name__}:{name}"
    return file and f"{nearby(file)}:{name}"
