"""NumPy lacks bfloat16 and float8, so a file may hold their bits as integers, or their values widened."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from conformance import causes
from conformance.dumps.loading import Dump, Loaded
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.references.formats import FORMATS, Array
from conformance.tensor_files import converted, floats_as_wide_as, may_be_bits
from conformance.verdicts import Verdict

_SAMPLE = 4096
_DISTINCT = 4


def _undeclared(loaded: Loaded) -> list[Dump]:
    return [dump for dump in (*loaded.inputs, *loaded.outputs) if dump and not dump.is_declared]


def _maybe_bits(loaded: Loaded) -> Dump | None:
    """The first file of short integers in a place where floats could be. Labels and indices cannot."""
    call = loaded.answer.call
    labels = set(call.arrays) - {*call.operator.differentiable, *call.operator.inputs[:1]}
    found = (
        dump for dump in _undeclared(loaded) if may_be_bits(dump.array.dtype) and dump.name not in labels
    )
    return next(found, None)


def _about_bits(dump: Dump) -> str:
    dtype = dump.array.dtype
    choices = " or ".join(floats_as_wide_as(dtype))
    return f"{dump.file} holds {dtype}. If those are the bits of floats, give --dtype {choices}"


def ask_about_bits(loaded: Loaded, verdict: Verdict) -> None:
    """Refuse to fail an answer that makes no sense as integers, until the user says that they are."""
    if verdict.passed or not (dump := _maybe_bits(loaded)):
        return
    answer = loaded.answer
    # Bytes are far more often pixels or quantised values than float8, so those get a note instead.
    is_unexplained = verdict.cause == causes.UNEXPLAINED.name and dump.array.itemsize > 1
    if is_unexplained or answer.fit.mismatch == "dtype" or not answer.call.operator.integers:
        raise UsageError(f"{_about_bits(dump)}; if they are integers, --dtype {dump.array.dtype}.")


def doubts_on_dtypes(loaded: Loaded, verdict: Verdict) -> Iterator[str]:
    if (dump := _maybe_bits(loaded)) and (not verdict.passed or dump.array.itemsize > 1):
        yield f"{_about_bits(dump)}."
    for dump in filter(None, () if verdict.passed else loaded.outputs):
        if not dump.is_declared and (name := _narrower_dtype(dump.array)):
            yield (
                f"{dump.file} holds {dump.array.dtype}, but only values of {name}. "
                f"If it was widened for the dump, add @{name} to each such file."
            )
            return
    if loaded.answer.fit.mismatch == "dtype":
        yield from islice(_other_widths(loaded), 1)


def _other_widths(loaded: Loaded) -> Iterator[str]:
    """A program may mean to give int32 indices, or float32 from 16-bit inputs."""
    for dump, due in zip(loaded.outputs, graph_of(loaded.answer.call).dtypes, strict=True):
        if not dump or dump.is_declared or (held := dump.array.dtype).itemsize == due.itemsize:
            continue
        if {held.kind, due.kind} <= {"i", "u"}:
            yield f"If {held} is meant, {dump.file}@{due} judges its values."
        elif {held, due} <= FORMATS.keys() and held.itemsize > due.itemsize:
            yield f"If the program is meant to widen its inputs, add @{held} to each."


def _narrower_dtype(array: Array) -> str | None:
    """One that holds every value, and needs its last bit to: small whole numbers would fit any."""
    for dtype in reversed(FORMATS) if array.dtype in FORMATS else ():
        sample = converted(array.flat[:_SAMPLE], dtype) if dtype.itemsize < array.itemsize else None
        if sample is not None:
            last_bits = sample[np.isfinite(sample)].view(f"u{dtype.itemsize}") & 1
            if (
                len(set(sample.tolist())) >= _DISTINCT
                and last_bits.any()
                and converted(array, dtype) is not None
            ):
                return dtype.name
    return None
