"""The interpreter that a worker runs in, which may belong to another environment than the suite."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from conformance.errors import UsageError

_OLDEST = (3, 10)
_PROBE_SECONDS = 60
# Valid in every Python, so that an old one can say which it is.
_PROBE = "import sys; sys.stdout.write('Python %d %d %d' % sys.version_info[:3])"
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_REMEDY = "Give --python an interpreter, such as .venv/bin/python."


def located(python: str | os.PathLike[str]) -> str:
    """An absolute path. Links stay, since a virtual environment's interpreter is one."""
    name = os.path.expanduser(python)
    if found := shutil.which(name):
        return str(Path(found).absolute())
    why = (
        "is a folder"
        if os.path.isdir(name)
        else "is not executable"
        if os.path.exists(name)
        else "was not found"
    )
    raise UsageError(f"Cannot run the interpreter {name!r}: it {why}. {_REMEDY}")


def _is_ours(path: str) -> bool:
    return os.path.samefile(path, sys.executable) and os.path.samefile(
        os.path.dirname(path), os.path.dirname(sys.executable)
    )


def environment_for(path: str) -> dict[str, str]:
    """Our variables, without those that would put another environment's packages ahead of its own.

    Other folders on PYTHONPATH stay: that is how a library's working tree is tested.
    """
    variables = dict(os.environ)
    if _is_ours(path):
        return variables
    variables.pop("PYTHONHOME", None)
    if entries := variables.get("PYTHONPATH"):
        kept = (
            each for each in entries.split(os.pathsep) if Path(each).resolve().name not in _PACKAGE_FOLDERS
        )
        variables["PYTHONPATH"] = os.pathsep.join(kept)
    return variables


def version(python: str | os.PathLike[str]) -> str:
    """As in "3.10.14". Raises UsageError unless a worker can run in it."""
    return _version(located(python))


@cache
def _version(path: str) -> str:
    if _is_ours(path):
        return "{}.{}.{}".format(*sys.version_info)
    try:
        printed = subprocess.run(
            [path, "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment_for(path),
            timeout=_PROBE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        printed = b""
    numbers = printed.rpartition(b"Python ")[2].split()  # a wrapper or a site's hook may print first
    if len(numbers) != 3 or not all(each.isdigit() for each in numbers):
        raise UsageError(f"{path!r} is not a working Python. {_REMEDY}")
    found = tuple(map(int, numbers))
    if found < _OLDEST:
        theirs, oldest = ("{}.{}".format(*each) for each in (found, _OLDEST))
        raise UsageError(f"{path!r} is Python {theirs}. Give --python one of {oldest} or later.")
    return "{}.{}.{}".format(*found)
