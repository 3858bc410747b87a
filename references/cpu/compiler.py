"""Print kernels, and the movers between arrays and registers, as LLVM IR.

They work on whole vectors. A register's planes are padded, so the lanes past the last may hold anything.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from conformance.references.cpu.llvm import Function, literal, vector, vector_lanes
from conformance.references.cpu.sweep import PLANE_STRIDE
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.kernels import PLANES, SETTINGS, Kernel
from conformance.references.scalar import Term, assignments, spelling

_ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "negative": "fneg"}
_COMPARISONS = {"<": "olt", ">": "ogt", "==": "oeq", "!=": "une"}
_LOGIC = {"&": "and", "|": "or", "==": "icmp eq", "!=": "xor", "negation": "xor"}
_TRUTHS = {"False": 0, "True": 1}
_BIAS = 2.0**52 + 1023  # beside 2**52, a whole number lies in the lowest bits


def plane_offset(plane: str) -> int:
    return PLANES.index(plane) * PLANE_STRIDE


class _Values:
    """The values of a formula by name, each a vector of float64s or of conditions."""

    def __init__(self, function: Function, lanes: int) -> None:
        self.function, self.lanes = function, lanes
        self.double, self.word, self.bit = (vector(element, lanes) for element in ("double", "i64", "i1"))
        self.numbers: dict[str, str] = {}
        self.conditions = {word: literal("i1", truth, lanes) for word, truth in _TRUTHS.items()}

    def number(self, word: str) -> str:
        if word in self.conditions:
            return self.function.value(f"uitofp {self.bit} {self.conditions[word]} to {self.double}")
        return self.numbers.get(word) or literal("double", float(word), self.lanes)

    def select(self, condition: str, chosen: str, otherwise: str) -> str:
        return self.function.value(
            f"select {self.bit} {condition}, {self.double} {chosen}, {self.double} {otherwise}"
        )

    def _on_bits(self, x: str, *steps: tuple[str, int]) -> str:
        bits = self.function.value(f"bitcast {self.double} {x} to {self.word}")
        for instruction, operand in steps:
            bits = self.function.value(
                f"{instruction} {self.word} {bits}, {literal('i64', operand, self.lanes)}"
            )
        return self.function.value(f"bitcast {self.word} {bits} to {self.double}")

    def _computed(self, operation: str, *operands: str) -> str:
        if operation in _ARITHMETIC:
            return self.function.value(f"{_ARITHMETIC[operation]} {self.double} {', '.join(operands)}")
        if operation == "binade":
            return self._on_bits(operands[0], ("and", 0x7FF << 52))
        if operation == "exponent":
            biased = self._on_bits(operands[0], ("lshr", 52), ("or", (1023 + 52) << 52))
            return self._computed("-", biased, literal("double", _BIAS, self.lanes))
        if operation == "powtwo":
            biased = self._computed("+", operands[0], literal("double", _BIAS, self.lanes))
            return self._on_bits(biased, ("shl", 52))
        return self.function.intrinsic(operation, self.lanes, *operands)

    def assign(self, steps: Iterable[tuple[str, str, list[str]]]) -> None:
        for name, operation, words in steps:
            if operation == "where":
                self.numbers[name] = self.select(self.conditions[words[0]], *map(self.number, words[1:]))
            elif operation in _LOGIC and all(word in self.conditions for word in words):
                a, b = (self.conditions[word] for word in [*words, "True"][:2])
                self.conditions[name] = self.function.value(f"{_LOGIC[operation]} {self.bit} {a}, {b}")
            elif operation in _COMPARISONS:
                a, b = map(self.number, words)
                test = _COMPARISONS[operation]
                self.conditions[name] = self.function.value(f"fcmp {test} {self.double} {a}, {b}")
            else:
                self.numbers[name] = self._computed(operation, *map(self.number, words))


@cache
def compute_address(
    kernel: Kernel, *, running: bool = False, lone: bool = False, uniform: tuple[int, ...] = ()
) -> int:
    """kernel(count, width, out, base, places, settings, _), on `count` lanes of registers.

    `places` says where each operand lies, in float64s from `base`. An accumulating kernel adds each
    row of `width` lanes to its first operand; a `running` one also writes every total to `out`.
    A `lone` one is for a width of 1. The operands in `uniform` have one lane only.
    """
    names = {id(term): f"setting{position}" for position, term in enumerate(SETTINGS)}
    operands = [{plane: Term("read") for plane in planes} for planes in kernel.reads]
    names |= {id(term): f"{plane}{n}" for n, planes in enumerate(operands) for plane, term in planes.items()}
    results = kernel.formula(*operands)
    steps = list(assignments(results.values(), names))
    words = {plane: spelling(term, names) for plane, term in results.items()}
    used = {*words.values(), *(word for step in steps for word in step[2])}

    code, lanes = (
        Function(kernel.name, "count width out base places settings _"),
        1 if lone else vector_lanes(),
    )
    values = _Values(code, lanes)
    out, base, places, settings = map(code.pointer, ("%out", "%base", "%places", "%settings"))
    inputs = [code.at("double", base, code.load("i64", 1, places, n)) for n in range(len(operands))]

    def read(numbers: Iterable[int], *lane: str) -> None:
        for n in numbers:
            for plane in kernel.reads[n]:
                if f"{plane}{n}" in used:
                    loaded = code.load("double", lanes if lane else 1, inputs[n], *lane, plane_offset(plane))
                    values.numbers[f"{plane}{n}"] = loaded if lane else code.spread("double", loaded, lanes)

    def computed(*lane: str) -> dict[str, str]:
        read((n for n in range(kernel.accumulates, len(operands)) if n not in uniform), *lane)
        values.assign(varying)
        planes = {plane: values.number(word) for plane, word in words.items()}
        for plane, value in planes.items() if running or not kernel.accumulates else ():
            code.store(value, "double", lanes, out, *lane, plane_offset(plane))
        return planes

    for n in range(len(SETTINGS)):
        if f"setting{n}" in used:
            values.numbers[f"setting{n}"] = code.spread("double", code.load("double", 1, settings, n), lanes)
    read(uniform)
    changing = {
        f"{plane}{n}" for n, planes in enumerate(kernel.reads) if n not in uniform for plane in planes
    }
    varying = []
    for step in steps:  # what all the lanes share is computed before the loop
        if changing.isdisjoint(step[2]):
            values.assign([step])
        else:
            changing.add(step[0])
            varying.append(step)

    if not kernel.accumulates:
        with code.loop(0, "%count", lanes) as lane:
            computed(lane)
    elif lone:  # the total stays in the processor's registers
        total = {plane: code.load("double", 1, inputs[0], plane_offset(plane)) for plane in words}
        with code.loop(0, "%count", 1, total) as lane:
            values.numbers |= {f"{plane}0": value for plane, value in total.items()}
            total |= computed(lane)
            with code.only_if(code.value(f"icmp eq i64 {code.value(f'add i64 {lane}, 1')}, %count")):
                for plane, value in total.items():
                    code.store(value, "double", 1, inputs[0], plane_offset(plane))
    else:
        positions = f"<{', '.join(f'i64 {position}' for position in range(lanes))}>"
        with code.loop(0, "%count", "%width") as row:
            length = code.least("%width", code.value(f"sub i64 %count, {row}"))
            with code.loop(0, length, lanes) as lane:
                left = code.spread("i64", code.value(f"sub i64 {length}, {lane}"), lanes)
                inside = code.value(f"icmp slt {values.word} {positions}, {left}")
                old = {p: code.load("double", lanes, inputs[0], lane, plane_offset(p)) for p in words}
                values.numbers |= {f"{plane}0": value for plane, value in old.items()}
                for plane, value in computed(row, lane).items():
                    new = values.select(inside, value, old[plane])
                    code.store(new, "double", lanes, inputs[0], lane, plane_offset(plane))
    return code.address()


def _is_tabled(dtype: DType) -> bool:
    return dtype in FORMATS and dtype.itemsize <= 2


@cache
def widening_table(dtype: DType) -> Array | None:
    """Every value of a format of one or two bytes, by its bits."""
    if not _is_tabled(dtype):
        return None
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)


def _element(dtype: DType) -> str:
    if dtype in FORMATS and not _is_tabled(dtype):
        return "double" if dtype.itemsize == 8 else "float"
    return f"i{8 * dtype.itemsize}"


def _widened(code: Function, dtype: DType, lanes: int, x: str, has_tail: bool) -> dict[str, str]:
    """The planes that hold the elements x."""
    own, double = vector(_element(dtype), lanes), vector("double", lanes)
    if _is_tabled(dtype):
        return {"head": code.load("double", 1, code.pointer("%table"), code.value(f"zext {own} {x} to i64"))}
    if dtype in FORMATS:
        return {"head": x if own == double else code.value(f"fpext {own} {x} to {double}")}
    if dtype.kind == "b":
        own, x = vector("i1", lanes), code.value(f"icmp ne {own} {x}, zeroinitializer")
    convert = "sitofp" if dtype.kind == "i" else "uitofp"
    if dtype.itemsize < 8:
        return {"head": code.value(f"{convert} {own} {x} to {double}")}
    halves = (code.value(f"and {own} {x}, {literal('i64', mask, lanes)}") for mask in (-(2**32), 2**32 - 1))
    high, low = (code.value(f"{convert} {own} {half} to {double}") for half in halves)
    head = code.value(f"fadd {double} {high}, {low}")
    rest = code.value(f"fsub {double} {low}, {code.value(f'fsub {double} {head}, {high}')}")
    return {"head": head} | ({"tail": rest} if has_tail else {"radius": code.intrinsic("fabs", lanes, rest)})


def _narrowed(code: Function, dtype: DType, lanes: int, register: str) -> str:
    """The elements that a register's lanes hold. One that is out of range becomes any integer."""
    own, double = vector(_element(dtype), lanes), vector("double", lanes)
    head = code.load("double", lanes, register)
    if dtype in FORMATS:
        return head if own == double else code.value(f"fptrunc {double} {head} to {own}")
    wide = vector("i32" if dtype.itemsize < 4 else "i64", lanes)

    def whole(x: str) -> str:
        return code.value(f"freeze {wide} {code.value(f'fptosi {double} {x} to {wide}')}")

    if dtype.itemsize < 8:
        return code.value(f"trunc {wide} {whole(head)} to {own}")
    # Quartered, because the head of the largest integers rounds up out of range.
    quarter = whole(code.value(f"fmul {double} {head}, {literal('double', 0.25, lanes)}"))
    back = code.value(f"sitofp {wide} {quarter} to {double}")
    rest = code.value(f"fmul {double} {back}, {literal('double', 4.0, lanes)}")
    total = code.value(f"shl {wide} {quarter}, {literal('i64', 2, lanes)}")
    for part in (
        code.value(f"fsub {double} {head}, {rest}"),
        code.load("double", lanes, register, plane_offset("tail")),
    ):
        total = code.value(f"add {wide} {total}, {whole(part)}")
    return total


@cache
def mover_address(dtype: DType, *, loads: bool, has_tail: bool = False) -> int:
    """kernel(count, run, stride, register, memory, offsets, table).

    The lanes come in runs of `run`, each of which starts at its entry of `offsets`, in bytes, and
    then steps by `stride` elements: 1 or 0. No byte of memory outside the runs is touched.
    """
    assert loads or not _is_tabled(dtype), "narrow floats are stored as float32"
    element, full = _element(dtype), vector_lanes()
    code = Function(
        f"{'load' if loads else 'store'}_{element}", "count run stride register memory offsets table"
    )
    register, memory, offsets = map(code.pointer, ("%register", "%memory", "%offsets"))

    def first_of(lane: str) -> str:
        return code.at("i8", memory, code.load("i64", 1, offsets, lane))

    def move(lanes: int, place: str, *lane: str) -> None:
        if not loads:
            code.store(
                _narrowed(code, dtype, lanes, code.at("double", register, *lane)), element, lanes, place
            )
            return
        for plane, value in _widened(code, dtype, lanes, code.load(element, lanes, place), has_tail).items():
            code.store(value, "double", lanes, register, *lane, plane_offset(plane))

    with code.only_if(code.value("icmp eq i64 %run, 1")), code.loop(0, "%count", 1) as lane:
        move(1, first_of(lane), lane)
    with code.only_if(code.value("icmp ne i64 %run, 1")), code.loop(0, "%count", "%run") as start:
        length, first = code.least("%run", code.value(f"sub i64 %count, {start}")), first_of(start)
        with code.only_if(code.value("icmp ne i64 %stride, 0")):
            whole = "0"
            if not _is_tabled(dtype):
                whole = code.value(f"and i64 {length}, {-full}")
                with code.loop(0, whole, full) as lane:
                    move(full, code.at(element, first, lane), start, lane)
            with code.loop(whole, length, 1) as lane:
                move(1, code.at(element, first, lane), start, lane)
        with code.only_if(code.value("icmp eq i64 %stride, 0")):
            if not loads:  # the result of a sum, which has one lane
                move(1, first, start)
            else:
                planes = _widened(code, dtype, 1, code.load(element, 1, first), has_tail)
                planes = {plane: code.spread("double", value, full) for plane, value in planes.items()}
                with code.loop(0, length, full) as lane:
                    for plane, value in planes.items():
                        code.store(value, "double", full, register, start, lane, plane_offset(plane))
    return code.address()
