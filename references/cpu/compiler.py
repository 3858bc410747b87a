"""Print kernels as LLVM IR.

They work on whole vectors. A register's planes are padded, so the lanes past the last may hold anything.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from conformance.references.cpu.branches import Branch, Step, branched
from conformance.references.cpu.llvm import Function, literal, vector, vector_lanes
from conformance.references.cpu.movers import as_double, plane_offset
from conformance.references.kernels import SETTINGS, Kernel

_ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "negative": "fneg"}
_COMPARISONS = {"<": "olt", ">": "ogt", "==": "oeq", "!=": "une"}
_LOGIC = {"&": "and", "|": "or", "==": "icmp eq", "!=": "xor", "negation": "xor"}
WIDE_LANES = 32 if vector_lanes() == 8 else 8  # as many as the registers can bear
_TRUTHS = {"False": 0, "True": 1}
_BIAS = 2.0**52 + 1023  # beside 2**52, a whole number lies in the lowest bits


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

    def _branch(self, branch: Branch, within: str) -> None:
        code, (condition, holds), mask = self.function, branch.side, f"i{self.lanes}"
        lanes = code.value(f"bitcast {self.bit} {self.conditions[condition]} to {mask}")
        lanes = code.value(
            f"and {mask} {within}, {lanes if holds else code.value(f'xor {mask} {lanes}, -1')}"
        )
        is_taken, before = code.value(f"icmp ne {mask} {lanes}, 0"), code.block
        with code.only_if(is_taken):
            self.assign(branch.body, lanes)
            last = code.block
        for name in branch.results:
            kind, table = (
                (self.bit, self.conditions) if name in self.conditions else (self.double, self.numbers)
            )
            table[name] = code.value(f"phi {kind} [zeroinitializer, %{before}], [{table[name]}, %{last}]")

    def assign(self, steps: Iterable[Step | Branch], within: str = "-1") -> None:
        """`within` has a bit for each lane that needs the values."""
        for step in steps:
            if isinstance(step, Branch):
                self._branch(step, within)
                continue
            name, operation, words = step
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


class Form(NamedTuple):
    """How a kernel meets its operands, which are given by their positions."""

    running: bool = False  # it writes every total to `out`
    kept: int = 0  # vectors that hold all its totals in the processor's registers; 0 leaves them in memory
    wide: bool = False  # it takes several vectors at once, so that each step has others to overlap with
    uniform: tuple[int, ...] = ()  # these have one lane only
    direct: tuple[tuple[int, str], ...] = ()  # these hold the address of a run of floats of this type
    ragged: bool = False  # such a run may end within a vector, and the memory after it must not be read


class _Printer:
    def __init__(self, kernel: Kernel, form: Form) -> None:
        (steps, self.words), operands = kernel.traced(), kernel.reads
        self.kernel, self.form, self.lanes = kernel, form, WIDE_LANES if form.wide else vector_lanes()
        self.used = {*self.words.values(), *(word for step in steps for word in step[2])}

        code = self.code = Function(kernel.name, "count width out base places settings _")
        self.values = _Values(code, self.lanes)
        self.out, base, places, settings = map(code.pointer, ("%out", "%base", "%places", "%settings"))
        self.inputs = [code.at("double", base, code.load("i64", 1, places, n)) for n in range(len(operands))]
        for n, _ in form.direct:
            self.inputs[n] = code.load("ptr", 1, self.inputs[n])
        shared = {f"setting{n}": (settings, n) for n in range(len(SETTINGS))}
        shared |= {f"{p}{n}": (self.inputs[n], plane_offset(p)) for n in form.uniform for p in operands[n]}
        for name, place in shared.items():
            if name in self.used:
                self.values.numbers[name] = code.spread("double", code.load("double", 1, *place), self.lanes)
        changing = {f"{p}{n}" for n, planes in enumerate(operands) for p in planes} - shared.keys()
        varying = []
        for step in steps:  # what all the lanes share is computed before the loop
            if changing.isdisjoint(step[2]):
                self.values.assign([step])
            else:
                changing.add(step[0])
                varying.append(step)
        self.steps = branched(varying, self.words.values())

    def load(self, register: str, planes: Iterable[str], *lane: str) -> dict[str, str]:
        return {p: self.code.load("double", self.lanes, register, *lane, plane_offset(p)) for p in planes}

    def store(self, register: str, planes: dict[str, str], *lane: str) -> None:
        for plane, value in planes.items():
            self.code.store(value, "double", self.lanes, register, *lane, plane_offset(plane))

    def first_lanes(self, count: str) -> str:
        positions = f"<{', '.join(f'i64 {position}' for position in range(self.lanes))}>"
        limit = self.code.spread("i64", count, self.lanes)
        return self.code.value(f"icmp slt {self.values.word} {positions}, {limit}")

    def run(self, element: str, operand: int, lane: Iterable[str], is_whole: bool) -> str:
        place, left = self.code.at(element, self.inputs[operand], *lane), "%count"
        if is_whole or not self.form.ragged:
            return self.code.load(element, self.lanes, place)
        for each in lane:
            left = self.code.value(f"sub i64 {left}, {each}")
        return self.code.masked_load(element, self.lanes, place, self.first_lanes(left))

    def computed(self, *lane: str, is_whole: bool = False) -> dict[str, str]:
        for n in range(self.kernel.accumulates, len(self.inputs)):
            planes = [
                p for p in self.kernel.reads[n] if f"{p}{n}" in self.used and n not in self.form.uniform
            ]
            if element := dict(self.form.direct).get(n):
                loaded = {
                    "head": as_double(self.code, element, self.lanes, self.run(element, n, lane, is_whole))
                }
            else:
                loaded = self.load(self.inputs[n], planes, *lane)
            self.values.numbers |= {f"{plane}{n}": value for plane, value in loaded.items()}
        self.values.assign(self.steps)
        results = {plane: self.values.number(word) for plane, word in self.words.items()}
        if self.form.running or not self.kernel.accumulates:
            self.store(self.out, results, *lane)
        return results

    def added(self, totals: dict[str, str], *lane: str, is_whole: bool = False) -> dict[str, str]:
        self.values.numbers |= {f"{plane}0": value for plane, value in totals.items()}
        return self.computed(*lane, is_whole=is_whole)

    def keep(self, count: str, new: dict[str, str], old: dict[str, str], *lane: str) -> None:
        """Store new totals in the first `count` lanes of a vector."""
        inside = self.first_lanes(count)
        changed = {p: self.values.select(inside, new[p], old[p]) for p in new if new[p] != old[p]}
        self.store(self.inputs[0], changed, *lane)

    def accumulate(self) -> None:
        code, total = self.code, self.inputs[0]
        whole = "0"
        if self.form.kept:
            whole = code.value(f"sub i64 %count, {code.value('urem i64 %count, %width')}")
            starts = [str(n * self.lanes) for n in range(self.form.kept)]
            first = {start: self.load(total, self.words, start) for start in starts}
            totals = {start + plane: value for start in starts for plane, value in first[start].items()}

            def at(start: str) -> dict[str, str]:
                return {plane: totals[start + plane] for plane in self.words}

            with code.only_if(code.value(f"icmp ne i64 {whole}, 0")):
                with code.loop(0, whole, "%width", (self.values.double, totals)) as row:
                    for start in starts:
                        new = self.added(at(start), row, start, is_whole=True)
                        totals |= {start + plane: value for plane, value in new.items()}
                for start in starts:
                    self.keep(code.value(f"sub i64 %width, {start}"), at(start), first[start], start)
        with code.loop(whole, "%count", "%width") as row:
            length = code.least("%width", code.value(f"sub i64 %count, {row}"))
            with code.loop(0, length, self.lanes) as lane:
                old = self.load(total, self.words, lane)
                self.keep(code.value(f"sub i64 {length}, {lane}"), self.added(old, row, lane), old, lane)


@cache
def compute_address(kernel: Kernel, form: Form) -> int:
    """kernel(count, width, out, base, places, settings, _), on `count` lanes of registers.

    `places` says where each operand lies, in float64s from `base`. An accumulating kernel adds each
    row of `width` lanes to its first operand.
    """
    printer = _Printer(kernel, form)
    if kernel.accumulates:
        printer.accumulate()
    else:
        with printer.code.loop(0, "%count", printer.lanes) as lane:
            printer.computed(lane)
    return printer.code.address()
