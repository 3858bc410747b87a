"""Print, as LLVM IR, the functions that move elements between arrays and registers."""

from __future__ import annotations

from functools import cache

import numpy as np

from conformance.references.cpu.llvm import Function, has_feature, literal, vector, vector_lanes
from conformance.references.cpu.sweep import PLANE_STRIDE
from conformance.references.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS, Array, DType
from conformance.references.kernels import PLANES


def plane_offset(plane: str) -> int:
    return PLANES.index(plane) * PLANE_STRIDE


@cache
def float_element(dtype: DType) -> str | None:
    """The LLVM type that holds a format, if the processor can widen it without a table."""
    names = {FLOAT64: "double", FLOAT32: "float", BFLOAT16: "i16"}
    if has_feature("f16c"):
        names[FLOAT16] = "half"
    return names.get(FORMATS[dtype]) if dtype in FORMATS else None


def as_double(code: Function, element: str, lanes: int, x: str) -> str:
    if element == "i16":  # bfloat16, the upper half of a float
        words = vector("i32", lanes)
        bits = code.value(f"zext {vector('i16', lanes)} {x} to {words}")
        bits = code.value(f"shl {words} {bits}, {literal('i32', 16, lanes)}")
        x = code.value(f"bitcast {words} {bits} to {vector('float', lanes)}")
    elif element == "half":
        x = code.value(f"fpext {vector('half', lanes)} {x} to {vector('float', lanes)}")
    return (
        x
        if element == "double"
        else code.value(f"fpext {vector('float', lanes)} {x} to {vector('double', lanes)}")
    )


def _is_tabled(dtype: DType) -> bool:
    return dtype in FORMATS and not float_element(dtype)


@cache
def widening_table(dtype: DType) -> Array | None:
    """Every value of a format of one or two bytes, by its bits."""
    if not _is_tabled(dtype):
        return None
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)


def _element(dtype: DType) -> str:
    return float_element(dtype) or f"i{8 * dtype.itemsize}"


def _widened(code: Function, dtype: DType, lanes: int, x: str, has_tail: bool) -> dict[str, str]:
    """The planes that hold the elements x."""
    own, double = vector(_element(dtype), lanes), vector("double", lanes)
    if _is_tabled(dtype):
        return {"head": code.load("double", 1, code.pointer("%table"), code.value(f"zext {own} {x} to i64"))}
    if dtype in FORMATS:
        return {"head": as_double(code, _element(dtype), lanes, x)}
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
    assert loads or dtype not in FORMATS or dtype.itemsize > 2, "narrow floats are stored as float32"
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
