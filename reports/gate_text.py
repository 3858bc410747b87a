"""A comparison in words: for a terminal, a pull request and a CI server."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from conformance.reports.changes import KINDS, Change, Comparison
from conformance.reports.privacy import private
from conformance.reports.terminal import describe_finding, printable
from conformance.reports.wording import counted, first_few

_TERMINAL_ROWS = 8  # for each section
_MARKDOWN_ROWS = 25  # for each section, so that all fits in one comment
_CELL = 200  # characters


def sections(comparison: Comparison) -> dict[str, list[Change]]:
    """Those that are not empty, the gravest first."""
    found: dict[str, list[Change]] = {"Blocking": [], "Waived": [], "Not blocking": [], "Fixed": []}
    for change in comparison.changes:
        rest = "Waived" if change.waiver else "Fixed" if change.kind == "fixed" else "Not blocking"
        found["Blocking" if comparison.blocks(change) else rest].append(change)
    return {title: changes for title, changes in found.items() if changes}


def headline(comparison: Comparison) -> str:
    blocking = counted(len(comparison.blocking), "blocking change")
    if comparison.gaps:
        return "Incomplete: some cases could not be compared" + f", and the rest show {blocking}" * bool(
            comparison.blocking
        )
    return f"Blocked: {blocking}" if comparison.blocking else "Passed: nothing blocks"


def moved_versions(comparison: Comparison) -> list[str]:
    old = comparison.old
    return [
        f"{name} {old[name]} → {new}" for name, new in comparison.new.items() if old.get(name, new) != new
    ]


def extent(comparison: Comparison) -> str:
    checked = comparison.checked
    cases, operators = sum(each.cases for each in checked), {each.operator for each in checked}
    targets = ", ".join(dict.fromkeys(each.target for each in checked))
    moved = "; ".join(moved_versions(comparison)) or "The versions are the same" * bool(comparison.new)
    sentences = [
        f"The baseline has {counted(cases, 'case')} of {counted(len(operators), 'operator')} on {targets}"
    ]
    return " ".join(f"{each}." for each in [*sentences, moved, "Strict" * comparison.strict] if each)


def gap_lines(comparison: Comparison) -> list[str]:
    operators = defaultdict[str, set[str]](set)
    for gap in comparison.gaps:
        operators[gap.reason].add(gap.operator)
    return [
        printable(f"Not compared ({first_few(sorted(names), 3)}): {reason}.")
        for reason, names in operators.items()
    ]


def place(change: Change) -> str:
    return f"{change.operator}{' gradient' * change.gradient} {change.dtype}"


def movement(change: Change) -> str:
    grades = " → ".join(dict.fromkeys([change.before, change.after]))
    return f"{grades}, {change.cause}" if change.cause else grades


def _line(change: Change) -> str:
    seen = f"{change.count:,} of {counted(change.cases, 'case')}"
    return f"{KINDS[change.kind]}: {change.target} {place(change)} ({movement(change)}; {seen})"


def summary(comparison: Comparison) -> list[str]:
    lines = [extent(comparison)]
    for title, changes in sections(comparison).items():
        lines += ["", f"{title} ({len(changes):,})"]
        for change in changes[:_TERMINAL_ROWS]:
            lines += [f"  {_line(change)}", *[f"    {change.waiver}"] * bool(change.waiver)]
        if len(changes) > _TERMINAL_ROWS:
            lines.append(f"  ... and {len(changes) - _TERMINAL_ROWS:,} more.")
    if comparison.stale:
        lines += ["", f"Stale waivers ({len(comparison.stale)})", *(f"  {each}" for each in comparison.stale)]
    return list(map(printable, [*lines, "", f"{headline(comparison)}."]))


def accepted(comparison: Comparison) -> list[str]:
    """What a new baseline takes on that the old one did not have."""
    kinds = Counter(KINDS[change.kind] for change in comparison.changes)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()) or "none"
    return [f"Changes from the baseline that this replaces: {counts}.", *gap_lines(comparison)]


def _code(text: str) -> str:
    """A library's words must not become a link, a mention or a cell of their own."""
    text = printable(text if len(text) <= _CELL else f"{text[:_CELL]}...")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}".replace("|", r"\|") if text else ""


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@#]", lambda found: f"&#{ord(found[0])};", printable(text))


def _table(changes: Sequence[Change]) -> Iterator[str]:
    yield "| Change | Target | Operator | Grade and cause | Cases | For example |"
    yield "|---|---|---|---|--:|---|"
    for change in changes[:_MARKDOWN_ROWS]:
        witness = change.finding and change.finding.witness
        example = f"{witness.call}: got {witness.got}, true {witness.true}" if witness else change.example
        notes = " ".join(filter(None, [change.detail, change.waiver and f"Waived: {change.waiver}"]))
        words = [KINDS[change.kind], change.target, place(change), movement(change)]
        cells = [*map(_prose, words), f"{change.count:,} of {change.cases:,}"]
        yield f"| {' | '.join(cells)} | {_code(example)} {_prose(notes[:_CELL])} |"
    if len(changes) > _MARKDOWN_ROWS:
        yield f"\nThe report has {len(changes) - _MARKDOWN_ROWS:,} more."


def markdown(comparison: Comparison) -> str:
    comparison = private(comparison)
    blocks = [f"## Numerical gate. {headline(comparison)}", _prose(extent(comparison))]
    blocks += map(_prose, gap_lines(comparison)[:_MARKDOWN_ROWS])
    for title, changes in sections(comparison).items():
        blocks += [f"### {title} ({len(changes):,})", "\n".join(_table(changes))]
    if comparison.stale:
        blocks += ["### Stale waivers", "\n".join(f"- {_prose(each)}" for each in comparison.stale)]
    return "\n\n".join(blocks) + "\n"


def _in_full(changes: Sequence[Change]) -> str:
    parts = []
    for change in changes:
        lines = [_line(change), change.example, change.detail, change.waiver and f"Waived: {change.waiver}"]
        parts.append("\n".join(map(printable, filter(None, lines))))
        parts += [describe_finding(change.finding)] if change.finding else []
    return "\n\n".join(parts)


def junit(comparison: Comparison) -> bytes:
    """A suite for each target, and a test for each operator."""
    comparison = private(comparison)
    changes, gaps = defaultdict(list), defaultdict(list)
    for change in comparison.changes:
        changes[change.target, change.operator].append(change)
    for gap in comparison.gaps:
        gaps[gap.target, gap.operator].append(gap.reason)
    root, add = ElementTree.Element("testsuites", name="conformance gate"), ElementTree.SubElement
    targets = dict.fromkeys(each.target for each in comparison.checked)
    suites = {target: add(root, "testsuite", name=printable(target)) for target in targets}
    for each in comparison.checked:
        key = each.target, each.operator
        test = add(
            suites[each.target], "testcase", classname=printable(each.target), name=printable(each.operator)
        )
        if blocking := list(filter(comparison.blocks, changes[key])):
            failure = add(test, "failure", message=printable(_line(blocking[0])), type=blocking[0].kind)
            failure.text = _in_full(blocking)
        elif gaps[key]:
            add(test, "error", message=printable(f"Not compared: {gaps[key][0]}."))
        elif not each.cases:
            add(test, "skipped", message="No case of it ran for the baseline.")
        if others := [change for change in changes[key] if not comparison.blocks(change)]:
            add(test, "system-out").text = _in_full(others)
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for group in (root, *suites.values()):
        group.attrib.update({name: str(len(group.findall(f".//{tag}"))) for name, tag in counts.items()})
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
