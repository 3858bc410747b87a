"""A script that shows a finding with nothing but NumPy and the library.

It exits 1 while the divergence is there, and 0 once it is gone.
"""

from __future__ import annotations

import base64
import math
import re
import textwrap
import zlib

import numpy as np

from conformance import causes
from conformance.calls import leaves
from conformance.descriptions import Difference, number
from conformance.graphs import graph_of
from conformance.inquiry import Assessment
from conformance.references.ball import Refused
from conformance.references.formats import FORMATS, Array, DType
from conformance.reports.terminal import printable
from conformance.signatures import Layout
from conformance.trials import PATIENT_CALLS, Subject
from conformance.workers import TIMEOUT

_LITERAL = 64  # values, beyond which they are packed
_WIDTH = 100

_IN_A_CHILD = f"""\
if len(sys.argv) == 1:  # run in a child process, which may crash or hang
    try:
        status = subprocess.run([sys.executable, __file__, "child"], timeout={2 * TIMEOUT:g}).returncode
    except subprocess.TimeoutExpired:
        status = "hung"
    print("got status", status, "instead of a result or an exception")
    sys.exit(int(status != 0))"""

_BITS = """\
def bits(value):
    return tuple(map(bits, value)) if isinstance(value, (tuple, list)) else np.asarray(value).tobytes()
seen = set()"""


def _dtype(dtype: DType) -> str:
    return f"np.{dtype.name}" if hasattr(np, dtype.name) else f"ml_dtypes.{dtype.name}"


def _number(value: object, dtype: DType) -> str:
    return number(value, dtype).replace("inf", "np.inf").replace("nan", "np.nan")


def _array(array: Array) -> str:
    flat = array.ravel()
    bits = flat.view(f"u{array.itemsize}")
    periods = (
        n for n in range(1, _LITERAL + 1) if n < len(bits) > _LITERAL and np.array_equal(bits[n:], bits[:-n])
    )
    period = next(periods, len(bits))
    if period > _LITERAL:
        packed = base64.b64encode(zlib.compress(flat.tobytes(), 9)).decode()
        raw = f'zlib.decompress(base64.b64decode("{packed}"))'
        return f"np.frombuffer({raw}, {_dtype(array.dtype)}).reshape({array.shape}).copy()"
    values = "[" + ", ".join(_number(each, array.dtype) for each in flat[:period]) + "]"
    literal = f"np.array({values}, {_dtype(array.dtype)})"
    if period < len(bits):
        literal = f"np.resize({literal}, {array.shape})"
    elif array.ndim != 1:
        literal += f".reshape({array.shape})"
    return (
        "\n    ".join(textwrap.wrap(literal, _WIDTH, break_long_words=False, break_on_hyphens=False))
        if len(values) > _WIDTH
        else literal
    )


def _inputs(assessment: Assessment) -> list[str]:
    sample = assessment.trial.sample
    lines = []
    for name, value in sample.values.items():
        lines.append(
            f"{name} = [{', '.join(map(_array, value))}]"
            if isinstance(value, list | tuple)
            else f"{name} = {_array(value)}"
        )
        if (layout := sample.layouts.get(name, Layout())) != Layout():
            lines.append(f"{name} = {layout.source(name)}")
    return lines


def _path(structure: object, position: int) -> str:
    """How to reach the output of that number."""
    for turn, part in enumerate(structure) if isinstance(structure, tuple | list) else ():
        count = len(list(leaves(part)))
        if position < count:
            return f"[{turn}]{_path(part, position)}"
        position -= count
    return ""


def _check(assessment: Assessment, found: Difference) -> list[str]:
    """Lines that go from `got` to `diverges`."""
    trial = assessment.trial
    graph = graph_of(trial.sample.call)
    if found.place is None or found.value is None:
        outputs = ", ".join(f"got{_path(graph.structure, n)}" for n in range(len(graph.outputs)))
        kinds = [
            (dtype.name, output.shape) for output, dtype in zip(graph.outputs, graph.dtypes, strict=True)
        ]
        return [
            f"kinds = [(each.dtype.name, each.shape) for each in [{outputs}]]",
            f"true = {kinds}",
            'print("got", kinds, "true", true)',
            "diverges = kinds != true",
        ]
    dtype = graph.dtypes[found.place.output]
    cast = "float" if dtype in FORMATS else "int"
    true = float(found.value) if dtype in FORMATS else int(found.value)
    element = ", ".join(map(str, found.place.element)) or "()"
    lines = [
        f"value = {cast}(got{_path(graph.structure, found.place.output)}[{element}])",
        f"true = {_literal(true)}  # correctly rounded to {dtype.name}",
        'print("got", value, "true", true)',
    ]
    blemish = assessment.blemish
    if blemish and blemish.bounds:
        return [
            *lines,
            f"diverges = not {_literal(blemish.bounds[0])} <= value <= {_literal(blemish.bounds[1])}",
        ]
    if blemish or not math.isfinite(true):
        return [*lines, "diverges = repr(value) != repr(true)"]
    # The true value and the answer are each rounded once more. But what was found must never pass.
    allowed = found.allowed + (FORMATS[dtype].gap(true) if dtype in FORMATS and found.allowed else 0)
    if (seen := abs(float(dtype.type(float(found.got))) - true) if dtype in FORMATS else math.inf) <= allowed:
        allowed = seen * 0.99
    return [*lines, f"diverges = not abs(value - true) <= {allowed:.3g}  # what rounding can explain"]


def _literal(value: float) -> str:
    return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")


def _again_and_again(*lines: str) -> list[str]:
    return [f"for _ in range({PATIENT_CALLS}):", textwrap.indent("\n".join(lines), "    ")]


def _against_the_truth(body: str, assessment: Assessment, found: Difference) -> list[str]:
    try:
        assessment.trial.reference.truth()
        work = [body, *_check(assessment, found)]
    except Refused as refusal:
        work = [
            "try:",
            textwrap.indent(body, "    "),
            f'    print("got", got, "true: an error.", {str(refusal)!r})',
            "    diverges = True",
            "except Exception as error:",
            '    print("refused:", error)',
            "    diverges = False",
        ]
    if assessment.trial.varies:
        work = _again_and_again(*work, "if diverges:  # only some calls show it", "    break")
    return [*work, "sys.exit(int(diverges))"]


def _against_one_another(calls: list[str]) -> list[str]:
    return [
        _BITS,
        *calls,
        'print("got", len(seen), "distinct results, true 1")',
        "sys.exit(int(len(seen) > 1))",
    ]


def comment(text: str) -> str:
    """Any text as comment lines. Near a script's top, Python would take "coding: x" for an encoding."""
    plain = re.sub("coding(?=[:=])", "coding ", printable(" ".join(text.split())))
    return textwrap.fill(plain, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def reproducer(subject: Subject, assessment: Assessment, found: Difference) -> str:
    trial, cause = assessment.trial, assessment.cause
    assert cause is not None
    imports, body = subject.script(trial.sample)
    before = [_IN_A_CHILD] if trial.outcome.status in ("crashed", "hung") else []
    keep = "seen.add(bits(got))"
    if cause is causes.NONDETERMINISTIC:
        work = _against_one_another(_again_and_again(body, keep))
    elif cause is causes.BACK_ENDS_DIFFER and subject.twin:
        work = _against_one_another([body, keep, subject.twin.script(trial.sample)[1], keep])
    else:
        work = _against_the_truth(body, assessment, found)
    text = "\n".join([*before, *_inputs(assessment), *work])
    own = {
        f"import {name}"
        for name in ("base64", "subprocess", "sys", "zlib", "ml_dtypes")
        if f"{name}." in text
    }
    lines = sorted(own | {"import numpy as np"} - set(imports.splitlines()))
    title = comment(f"{subject.name}: {trial.sample.call}. {cause.explanation}")
    return "\n".join([title, *dict.fromkeys([*lines, *filter(None, imports.splitlines())]), "", text, ""])
