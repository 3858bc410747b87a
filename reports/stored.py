"""What all stored files share: atomic writes, and a reason that names the damage when one cannot be read."""

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from conformance.reports.privacy import private

TRUNCATED = "it is truncated. Restore it, or make it again"
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)


class Unreadable(ValueError):
    """The reason, as a clause that can follow "Cannot read FILE: "."""


def read_text(path: Path) -> str:
    """Without a byte-order mark, and with plain line ends."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8 text") from None
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise Unreadable(f"it has a merge conflict at line {line}. Resolve it, or take one side whole")
    return text


def json_text(data: dict[str, Any]) -> str:
    """Strict and private JSON, of plain data and dataclasses, with a line for each row of a list."""
    encode = json.JSONEncoder(allow_nan=False, default=vars).encode

    def spread(value: object) -> str:
        return (
            "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"
            if value and isinstance(value, list)
            else encode(value)
        )

    fields = private(data)
    return "{\n" + ",\n".join(f" {encode(name)}: {spread(value)}" for name, value in fields.items()) + "\n}\n"


def json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        is_at_end = "\n" not in text[error.pos :].rstrip() and error.msg != "Extra data"
        if is_at_end and text.lstrip()[:1] in ("", "{"):
            raise Unreadable(TRUNCATED) from None
        raise Unreadable(f"it is not JSON, from line {error.lineno} on") from None


def check_format(found: object, known: int) -> None:
    if isinstance(found, int) and found > known:
        raise Unreadable(
            f"it has format {found}, which is newer than this version's {known}."
            " Upgrade numerical-conformance"
        )
    if found != known:
        raise Unreadable(f"it has format {found!r}, and this version reads {known}. Make it again")


def write_atomically(path: Path, data: bytes) -> None:
    real = path.resolve()  # a link stays a link
    write_together({real.name: data}, real.parent)


def write_together(files: dict[str, bytes], out: Path) -> None:
    """All of the files or none: stage each beside a copy of what it replaces, then rename."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".staging-") as staging:
        moves = [
            (Path(staging, f"{number}.new"), out / name, Path(staging, f"{number}.old"))
            for number, name in enumerate(files)
        ]
        for (new, target, old), data in zip(moves, files.values(), strict=True):
            new.write_bytes(data)
            if target.exists():
                shutil.copy2(target, old)
        try:
            for new, target, _ in moves:
                target.parent.mkdir(exist_ok=True)
                new.replace(target)
        except BaseException:
            # Ask the disk what moved: Ctrl-C can land between a rename and any record of it.
            for new, target, old in reversed(moves):
                if new.exists():
                    continue
                if old.exists():
                    old.replace(target)
                else:
                    target.unlink()
            raise
