"""`[tool.conformance]` in pyproject.toml. An option on the command line overrides its setting."""

from __future__ import annotations

import os
import sys
import tomllib
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conformance.arguments.gates import BASELINE, GATE_REPORT
from conformance.errors import UsageError
from conformance.gating.files import checked_table, text_of
from conformance.gating.waivers import Waiver, waiver_from
from conformance.reports.stored import Unreadable

_KEYS = {
    "baseline": (str,),
    "python": (str,),
    "out": (str,),
    "strict": (bool,),
    "jobs": (int,),
    "waivers": (list,),
}


@dataclass(frozen=True)
class Settings:
    baseline: str = BASELINE
    python: str = sys.executable
    out: str = GATE_REPORT
    strict: bool = False
    jobs: int | None = None
    waivers: tuple[Waiver, ...] = ()


def _nearest() -> Path | None:
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((Path(os.path.relpath(file)) for file in files if file.is_file()), None)


def _table(path: Path) -> Any:
    with text_of(path) as text:
        try:
            tools = tomllib.loads(text).get("tool", {})
        except tomllib.TOMLDecodeError as error:
            raise Unreadable(f"it is not TOML: {error}") from None
    return tools.get("conformance", {}) if isinstance(tools, dict) else {}


def read_settings(path: Path) -> Settings:
    table, place = _table(path), "[tool.conformance]"
    try:
        table = checked_table(table, _KEYS, "setting")
        if table.get("jobs", 1) < 1:
            raise UsageError("'jobs' must be at least 1.")
        waivers = []
        for number, each in enumerate(table.get("waivers", ()), 1):
            place = f"waiver {number}"
            waivers.append(waiver_from(each))
    except UsageError as error:
        raise UsageError(f"{path}, {place}: {error}") from None
    # Paths start at the file. An interpreter's bare name is looked up as in a shell.
    paths = ["baseline", "out", *["python"] * ("/" in table.get("python", ""))]
    table |= {key: os.path.join(path.parent, os.path.expanduser(table[key])) for key in paths if key in table}
    return replace(Settings(**table), waivers=tuple(waivers))


def settings_for(arguments: Namespace) -> Settings:
    path = Path(arguments.config) if arguments.config else _nearest()
    given = {key: value for key in _KEYS if (value := getattr(arguments, key, None)) is not None}
    return replace(read_settings(path) if path else Settings(), **given)
