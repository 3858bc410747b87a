"""`conformance judge`."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance import causes
from conformance.api import verdict_rows, verdict_text
from conformance.calls import Call
from conformance.descriptions import array_text, kinds_text
from conformance.dumps.disguises import ask_about_bits, doubts_on_dtypes
from conformance.dumps.loading import Dump, Loaded, load_answer
from conformance.dumps.pictures import pictures_of
from conformance.references.ball import Ball
from conformance.reports.dumps import Picture, character_map, render_judgement
from conformance.reports.folder import check_folder, write_folder
from conformance.verdicts import Verdict, verdict_on

FORMAT = 1
_SHOWN = 6  # values, up to which an array is printed
_INCONCLUSIVE = "Inconclusive: the budget has no bound somewhere, or would admit an answer of zeros."


def main(arguments: Namespace) -> int:
    if arguments.out:
        check_folder(Path(arguments.out), "judge")
    loaded = load_answer(arguments)
    answer = loaded.answer
    verdict = verdict_on(answer, strict=arguments.strict)
    ask_about_bits(loaded, verdict)
    pictures, place = pictures_of(loaded, verdict)
    verdict = replace(verdict, place=place, remedy=_remedy(answer.call, verdict))

    notes = [*_caveats(verdict), *doubts_on_dtypes(loaded, verdict)]
    found = verdict_rows(answer, verdict)
    rows = _file_rows(loaded) | found | {"note": "\n".join(notes), "pattern": _pattern(pictures)}
    rows = {label: text for label, text in rows.items() if text}
    data = _data(loaded, verdict, found, pictures, notes)
    extras = {"map": "\n".join(character_map(pictures[0]))} if pictures and pictures[0].bad else {}
    if arguments.out:
        outcome = ("passes" if verdict.conclusive else "is inconclusive") if verdict.passed else "fails"
        page = render_judgement(str(answer.call), verdict.grade, outcome, rows, pictures)
        extras["page"] = str(write_folder(Path(arguments.out), "judge", page, data))
    shown = {label: text for label, text in (rows | extras).items() if text}
    print(json.dumps(data, indent=1) if arguments.json else verdict_text(answer, verdict, shown))
    return int(not verdict.passed)


def _remedy(call: Call, verdict: Verdict) -> str:
    """Where nothing explains a failure, a parameter that was left out is the first thing to rule out."""
    if verdict.cause != causes.UNEXPLAINED.name:
        return verdict.remedy
    left_out = {name: each.default for name, each in call.operator.parameters.items()}
    defaults = [
        f"{name}={value!r}"
        for name, value in left_out.items()
        if name not in call.arguments and not (value is None and Ball in call.operator.kinds[name])
    ]
    return f"If the program does not use {', '.join(defaults)}, say so with --param." if defaults else ""


def _caveats(verdict: Verdict) -> list[str]:
    if verdict.passed:
        return [] if verdict.conclusive else [_INCONCLUSIVE]
    return ["It fails only under --strict."] if verdict.grade == "lossy" else []


def _file_rows(loaded: Loaded) -> dict[str, str]:
    rows: dict[str, list[str]] = {}
    for name, file, array, _ in filter(None, (*loaded.inputs, *loaded.outputs)):
        contents = array_text(array) if array.size <= _SHOWN else kinds_text([array], [array.dtype])
        rows.setdefault(name, []).append(f"{file}  {contents}")
    return {name: "\n".join(texts) for name, texts in rows.items()}


def _pattern(pictures: list[Picture]) -> str:
    """A line for each output, unless none has a bad element."""
    if len(pictures) == 1:
        return pictures[0].where if pictures[0].ulps.size > 1 else ""
    lines = (f"{each.name}: {each.where or 'nowhere'}" for each in pictures)
    return "\n".join(lines) if any(each.bad for each in pictures) else ""


def _data(
    loaded: Loaded, verdict: Verdict, rows: dict[str, str], pictures: list[Picture], notes: list[str]
) -> dict[str, Any]:
    def about(dump: Dump) -> dict[str, Any]:
        array = dump.array
        return {"name": dump.name, "file": dump.file, "dtype": array.dtype.name, "shape": array.shape}

    call, place = loaded.answer.call, verdict.place
    errors = {each.name: {"beyond_budget": each.bad, "pattern": each.where} for each in pictures}
    worst = place and loaded.outputs[place.output]
    return {
        "format": FORMAT,
        "operator": call.operator.name,
        "call": str(call),
        "gradient": call.gradient,
        **{name: getattr(verdict, name) for name in ("grade", "passed", "conclusive", "cause", "likely")},
        "explanation": verdict.explanation,
        "remedy": verdict.remedy,
        "notes": notes,
        "ulps": float(verdict.ulps) if math.isfinite(verdict.ulps) else None,
        "worst": {
            "output": worst.name if worst else None,
            "index": place and place.element,
            **{label: rows.get(label) for label in ("got", "true", "error")},
        },
        "inputs": list(map(about, loaded.inputs)),
        "outputs": [about(dump) | errors.get(dump.name, {}) for dump in loaded.outputs if dump],
    }
