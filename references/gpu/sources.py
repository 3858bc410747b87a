"""Print a pass as a CUDA kernel.

One thread takes one position of the kept axes and one part of the rest, and needs no other thread.
Extents, strides and addresses are arguments, so one source serves every shape.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from conformance.references.cpu.branches import Branch, Step, branched
from conformance.references.formats import DTYPES, DType
from conformance.references.kernels import SETTINGS, Kernel, Kernels, Planes, planes_read
from conformance.references.primitives import Primitive
from conformance.references.scalar import Scalar, Term, assignments, spelling
from conformance.references.stages import Accumulate, Compute

PRELUDE = files(__package__).joinpath("prelude.cu").read_text()
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES.values())}

_CONDITIONS = ("<", ">", "==", "!=", "&", "|", "negation")
_PARAMETER = re.compile(
    r"\b(?:\w+_of\d+|(?:setting|kept|along)\d+|parts(?:_first)?|positions|length|summary|part_(?:start|span|step))\b"
)
_PREFIXES = {"negative": "-", "negation": "!"}
# How often a loop of up to so many statements is unrolled. A short one mostly waits for memory.
_UNROLLED = ((32, 8), (128, 4), (math.inf, 1))
# Unless it is told that it may use 64 registers, the compiler saves some by waiting for each read in turn.
_BOUNDS = "__launch_bounds__(256, 4) "


class Access(NamedTuple):
    """An array that a kernel reads or writes. With no dtype, the arguments say what it holds."""

    dtype: DType | None
    planes: tuple[str, ...]
    picks: tuple[int, ...] = ()  # the steps that give indices into it


class Form(NamedTuple):
    """All that the text of a kernel depends on."""

    kernels: Kernels
    steps: tuple[Access | Compute | Accumulate, ...]
    # "add" terms or "merge" totals into one total, which is then closed or stored as it is.
    fold: tuple[Literal["add", "merge"], Primitive] | None
    closes: bool
    last: Kernel | None
    further: tuple[Access, ...]
    targets: tuple[Access, ...]  # with none, errors and flags only go into a summary
    resumes: bool  # a running sum starts from the totals of the parts before, which are the last array
    kept_rank: int
    along_rank: int
    still: frozenset[int]  # the arrays that a thread reads at one place throughout, and so only once


class Source(NamedTuple):
    text: str
    parameters: tuple[str, ...]


class _Printer:
    def __init__(self, form: Form) -> None:
        self.form, self.kernels = form, form.kernels
        self.arrays = 0
        self.totals: list[str] = []  # declarations
        self.settings = {id(term): f"from_bits(setting{n})" for n, term in enumerate(SETTINGS)}
        self.terms: list[Scalar] = []  # kept alive, since terms are named by their ids

    def array(self) -> int:
        self.arrays += 1
        return self.arrays - 1

    def read(self, access: Access, at: str, values: list[Planes]) -> Planes:
        """A read is a term whose operation is its own text."""
        n = self.array()
        at = "".join(
            [
                at.format(n=n),
                *(f" + (word){{{turn}}} * pick{turn}_of{n}" for turn in range(len(access.picks))),
            ]
        )
        indices = [values[pick]["head"] for pick in access.picks]
        stored = {
            plane: f"*(double *)({at} + {turn} * plane_of{n})" for turn, plane in enumerate(access.planes)
        }
        dtype = f"dtype_of{n}" if access.dtype is None else DTYPE_CODES[access.dtype]
        rest = {"tail": f"read_rest({dtype}, {at})"}
        if "tail" not in self.kernels.planes:
            rest = {"radius": f"fabs({rest['tail']})"}
        if access.dtype is None:
            texts = {
                plane: f"(plane_of{n} ? {text} : {rest.get(plane, '0.0')})" for plane, text in stored.items()
            }
        else:
            texts = {
                plane: stored.get(plane) or rest[plane]
                for plane in planes_read(access.dtype, access.planes, self.kernels.tier)
            }
        texts["head"] = f"read_head({dtype}, {at})"
        return {plane: Term(f"={text}", *indices) for plane, text in texts.items()}

    def total(self) -> tuple[Planes, dict[str, str]]:
        names = {plane: f"total{len(self.totals)}_{plane}" for plane in self.kernels.total_planes}
        self.totals.append(f"double {', '.join(f'{name} = 0.0' for name in names.values())};")
        return {plane: Term(f"={name}") for plane, name in names.items()}, names

    def writes(self, result: Planes, at: str) -> list[tuple[str, list[Scalar]]]:
        if not self.form.targets:
            gathered = "largest = fabs({0}) > largest ? fabs({0}) : largest, seen |= (unsigned){1};"
            return [(gathered, [result["head"], result["error"]])]
        statements = []
        for access in self.form.targets:
            n = self.array()
            dtype = f"dtype_of{n}" if access.dtype is None else DTYPE_CODES[access.dtype]
            for turn, plane in enumerate(access.planes):
                tail = result.get("tail", 0.0) if access.planes == ("head",) else 0.0
                place = f"{at.format(n=n)} + {turn} * plane_of{n}"
                value = result.get(plane, 0.0)  # an element that is only picked has no widths
                statements.append((f"write_value({dtype}, {place}, {{0}}, {{1}});", [value, tail]))
        return statements

    def block(self, statements: list[tuple[str, list[Scalar]]]) -> list[str]:
        """The statements, after all the terms that they need."""
        needed = [term for _, terms in statements for term in terms]
        self.terms += needed
        names = dict(self.settings)
        steps = list(assignments(needed, names))
        # A skipped step leaves a zero behind, and no index may be made from that.
        picked = [name for name, operation, operands in steps if _is_read(operation) and operands]
        results = [*picked, *(spelling(term, names) for term in needed)]
        kinds = {name: "bool" if operation in _CONDITIONS else "double" for name, operation, _ in steps}
        lines = _statements(branched(steps, results) if self.kernels.fuses else steps, kinds, frozenset())
        return lines + [text.format(*(spelling(term, names) for term in terms)) for text, terms in statements]

    def parts(self) -> tuple[list[str], list[str], list[str]]:
        """What a thread does before its loop, in it, and after it."""
        form, kernels = self.form, self.kernels
        values: list[Planes] = []
        updates: list[tuple[str, list[Scalar]]] = []

        def accumulate(kernel: Kernel, term: Planes) -> tuple[Planes, Planes, dict[str, str]]:
            before, names = self.total()
            after = kernel.formula(before, term)
            updates.extend(_assigned(names, after))
            return before, after, names

        for step in form.steps:
            match step:
                case Access():
                    values.append(self.read(step, "at{n}", values))
                case Compute(primitive, free_if_exact, operands):
                    values.append(
                        kernels.step(primitive, free_if_exact).formula(*(values[each] for each in operands))
                    )
                case Accumulate(operand, fold):
                    folding = kernels.folding(fold)
                    total, running, names = accumulate(folding.add_term, values[operand])
                    values.append(folding.close.formula(running))
        if form.fold:
            folding = kernels.folding(form.fold[1])
            total, _, _ = accumulate(folding.add_term if form.fold[0] == "add" else folding.merge, values[-1])
            result = folding.close.formula(total) if form.closes else total
            return [], self.block(updates), self.block(self.writes(result, "start{n} + part * part_of{n}"))
        further = [self.read(access, "at{n}", values) for access in form.further]
        result = form.last.formula(values[-1], *further) if form.last else values[-1]
        body, before = self.block(self.writes(result, "at{n}") + updates), []
        if form.resumes:
            earlier = self.read(
                Access(DTYPES["float64"], kernels.total_planes), "start{n} + earlier * part_of{n}", values
            )
            merged = self.block(_assigned(names, folding.merge.formula(total, earlier)))
            before = ["for (word earlier = 0; earlier < part; earlier++) {", *_indented(merged), "}"]
        return before, body, []


def _assigned(names: dict[str, str], planes: Planes) -> list[tuple[str, list[Scalar]]]:
    return [(f"{name} = {{0}};", [planes[plane]]) for plane, name in names.items()]


def _statements(steps: Sequence[Step | Branch], kinds: dict[str, str], declared: frozenset[str]) -> list[str]:
    lines = []
    for step in steps:
        if isinstance(step, Branch):
            lines += [f"{kinds[name]} {name} = 0;" for name in step.results if name not in declared]
            body = _statements(step.body, kinds, declared.union(step.results))
            lines += [f"if ({'' if step.side[1] else '!'}{step.side[0]}) {{", *_indented(body), "}"]
        else:
            name, operation, operands = step
            operands = [each.lower() if each in ("True", "False") else each for each in operands]
            target = name if name in declared else f"const {kinds[name]} {name}"
            lines.append(f"{target} = {_expression(operation, operands)};")
    return lines


def _is_read(operation: str) -> bool:
    return operation.startswith("=") and operation != "=="


def _expression(operation: str, operands: list[str]) -> str:
    if _is_read(operation):
        return operation[1:].format(*operands)
    if operation in _PREFIXES:
        return _PREFIXES[operation] + operands[0]
    return f"{operation}({', '.join(operands)})" if operation.isalpha() else f" {operation} ".join(operands)


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _unravelled(index: str, axes: str, rank: int, offsets: dict[int, tuple[str, str]]) -> list[str]:
    """Split an index along the axes, the last one fastest, and add each position times its stride."""
    lines = [f"word {axes}_rest = {index};"]
    for axis in range(rank - 1, 0, -1):
        lines += [f"const word {axes}_i{axis} = {axes}_rest % {axes}{axis};", f"{axes}_rest /= {axes}{axis};"]
    lines.append(f"const word {axes}_i0 = {axes}_rest;")
    for n, (name, base) in offsets.items():
        lines.append(
            f"const word {name} = {base}{''.join(f' + {axes}_i{a} * {axes}{a}_of{n}' for a in range(rank))};"
        )
    return lines


@cache
def kernel_source(form: Form) -> Source:
    printer = _Printer(form)
    before, body, after = printer.parts()
    arrays = range(printer.arrays)
    moving = {n: (f"at{n}", f"start{n}") for n in arrays if n not in form.still}
    if form.along_rank == 1:  # an addition is much cheaper than a 64-bit product
        starts = [f"word at{n} = start{n} + first * along0_of{n};" for n in moving]
        inside = body + [f"at{n} += part_step * along0_of{n};" for n in moving]
    else:
        starts, inside = [], _unravelled("first + turn * part_step", "along", form.along_rank, moving) + body
    unrolled = next(times for most, times in _UNROLLED if len(body) <= most)
    task = [
        "const word part = parts_first ? task % parts : task / positions;",
        *_unravelled(
            "parts_first ? task / parts : task % positions",
            "kept",
            form.kept_rank,
            {n: (f"start{n}", f"address_of{n}") for n in arrays},
        ),
        *printer.totals,
        *before,
        "const word first = part * part_start;",
        "const word end = first + part_span < length ? first + part_span : length;",
        *(f"const word at{n} = start{n};" for n in sorted(form.still)),
        *starts,
        # With their number known, the unrolled turns can all start their reads before any computes.
        "const word turns = (end - first + part_step - 1) / part_step;",
        *[f"#pragma unroll {unrolled}"] * form.kernels.fuses,
        "for (word turn = 0; turn < turns; turn++) {",
        *_indented(inside),
        "}",
        *after,
    ]
    lines = ["EACH_TASK(task, positions * parts) {", *_indented(task), "}"]
    if not form.targets:
        ending = "summarise(summary, seen, narrowed_float32(largest) + 1ULL);"
        lines = ["unsigned seen = 0;", "double largest = 0.0;", *lines, ending]
    text = "\n".join(_indented(lines))
    parameters = tuple(sorted(set(_PARAMETER.findall(text))))
    signature = ", ".join(f"word {name}" for name in parameters)
    bounds = _BOUNDS * form.kernels.fuses
    return Source(
        f'{PRELUDE}\nextern "C" __global__ void {bounds}pass({signature}) {{\n{text}\n}}\n', parameters
    )
