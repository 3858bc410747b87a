"""A waiver lets some changes through, for a stated reason, and perhaps only for some versions or days."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from conformance.calls import dtype_named
from conformance.catalogue import operator_named
from conformance.errors import UsageError, unknown_name
from conformance.gating.files import checked_table
from conformance.reports.changes import BLOCKING_IF_STRICT, Change, Comparison
from conformance.reports.overview import library_of
from conformance.targets import ADAPTERS, parse_targets

_NAMES = ("operator", "target", "dtype", "cause", "kind")
_KEYS = dict.fromkeys(_NAMES, (str, list)) | {
    "gradient": (bool,),
    "reason": (str,),
    "versions": (str,),
    "expires": (date, str),
}


@dataclass(frozen=True)
class Waiver:
    reason: str
    scope: Mapping[str, Sequence[Any]]  # a field of a change, and the values that it may have
    versions: SpecifierSet | None = None  # of the target's library
    expires: date | None = None  # the last day on which it holds

    def __str__(self) -> str:
        scope = "; ".join(f"{key} {', '.join(map(str, values))}" for key, values in self.scope.items())
        return f'The waiver for {scope} ("{self.reason}")'

    def reaches(self, operator: str, target: str) -> bool:
        """A target's name covers its modes, and a library's name its devices."""
        names = self.scope.get("target", [target])
        is_named = any(f"{target}:".startswith(f"{name}:") or target in _meant(name) for name in names)
        return is_named and operator in self.scope.get("operator", [operator])

    def covers(self, change: Change) -> bool:
        others = (getattr(change, key) in values for key, values in self.scope.items() if key != "target")
        return self.reaches(change.operator, change.target) and all(others)

    def is_for(self, version: str) -> bool:
        try:
            return self.versions is None or self.versions.contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


def _meant(name: str) -> list[str]:
    return [target.name for target in parse_targets([name])]


def _checked_name(key: str, name: Any) -> str:
    if not isinstance(name, str):
        raise UsageError(f"{key!r} must hold names in quotes, not {name!r}.")
    if key == "kind" and name not in BLOCKING_IF_STRICT:
        raise unknown_name("kind of change", name, BLOCKING_IF_STRICT)
    if key == "target":
        parse_targets([name])
    return (
        operator_named(name).name if key == "operator" else dtype_named(name).name if key == "dtype" else name
    )


def waiver_from(table: Any) -> Waiver:
    table = checked_table(table, _KEYS, "key")
    if not table.get("reason", "").strip():
        raise UsageError("It needs a 'reason'.")
    listed = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
    scope: dict[str, list[Any]] = {
        key: [_checked_name(key, name) for name in listed[key]] for key in _NAMES if key in table
    }
    if not all(scope.values()) or not scope.keys() & {"operator", "cause"}:
        raise UsageError("It must name an 'operator' or a 'cause', and no list may be empty.")
    if "gradient" in table:
        scope["gradient"] = listed["gradient"]
    try:
        versions = SpecifierSet(table["versions"]) if "versions" in table else None
        expires = date.fromisoformat(str(table["expires"])) if "expires" in table else None
    except InvalidSpecifier:
        raise UsageError(
            f"'versions' must be a range such as \">=2.3,<2.4\", not {table['versions']!r}."
        ) from None
    except ValueError:
        raise UsageError(f"'expires' must be a date such as 2030-12-31, not {table['expires']!r}.") from None
    return Waiver(" ".join(table["reason"].split()), scope, versions, expires)


def _version(target: str, versions: Mapping[str, str]) -> str:
    library = library_of(target)
    package = ADAPTERS[library].packages[0] if library in ADAPTERS else library
    return versions.get(package) or versions.get(package.partition(".")[0], "unknown")


def _why_stale(waiver: Waiver, comparison: Comparison, today: date) -> str:
    if waiver.expires and waiver.expires < today:
        return f"expired on {waiver.expires}"
    targets = {each.target for each in comparison.checked if waiver.reaches(each.operator, each.target)}
    if not targets:  # it may serve another baseline of the same project
        return "reaches nothing in this baseline"
    versions = {f"{library_of(target)} {_version(target, comparison.new)}" for target in targets}
    if not any(waiver.is_for(_version(target, comparison.new)) for target in targets):
        return f"is for versions {waiver.versions}, and this is {', '.join(sorted(versions))}"
    return "matches no change"


def waived(comparison: Comparison, waivers: Sequence[Waiver], today: date) -> Comparison:
    """With each change's waiver, and a line for each waiver that did nothing."""
    changes, used = [], set[int]()
    for change in comparison.changes:
        holding = {
            number: waiver
            for number, waiver in enumerate(waivers)
            if change.kind in BLOCKING_IF_STRICT
            and waiver.covers(change)
            and waiver.is_for(_version(change.target, comparison.new))
            and today <= (waiver.expires or today)
        }
        used |= holding.keys()
        changes.append(replace(change, waiver=next((each.reason for each in holding.values()), "")))
    # After a gap nobody knows whether a waiver was needed.
    idle = [waiver for number, waiver in enumerate(waivers) if number not in used and not comparison.gaps]
    stale = [f"{waiver} {_why_stale(waiver, comparison, today)}." for waiver in idle]
    return replace(comparison, changes=changes, stale=stale)
