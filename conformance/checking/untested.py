"""Say what a check left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from conformance.checking.battery import VAST
from conformance.checking.experiments import is_strided
from conformance.checking.kernels import NO_GRADIENT, Kernel
from conformance.checking.limits import EVERYTHING, USUAL_LARGEST, Limits
from conformance.checking.sittings import BROADCAST_REFUSED, UNDECIDED
from conformance.reports.model import Coverage
from conformance.reports.wording import counted
from conformance.trials import Trial


def _gradients(kernel: Kernel, rows: Sequence[Coverage], ran: Sequence[Trial]) -> Iterator[str]:
    if not kernel.limits.operator.differentiable:
        return
    reasons = [
        reason for row in rows if row.gradient for reason in row.skipped if reason.startswith(NO_GRADIENT)
    ]
    backward = [each for each in ran if each.sample.call.gradient]
    if reasons:
        why = reasons[0].removeprefix(NO_GRADIENT)
        yield f"{'some ' * bool(backward)}gradients, since {why}; pass backward="
    elif not any(row.gradient for row in rows):
        yield "gradients; pass backward="
    pairs = (zip(each.sample.call.wrt, each.answer.got, strict=False) for each in backward)
    if left := dict.fromkeys(name for each in pairs for name, got in each if got is None):
        yield f"the gradient of {', '.join(left)}, which backward leaves out"


def _shapes(limits: Limits, ran: Sequence[Trial]) -> Iterator[str]:
    for name in limits.operator.inputs:
        if not (shapes := [getattr(each.sample.call.arrays.get(name), "shape", ()) for each in ran]):
            continue
        if len(ranks := sorted(set(map(len, shapes)))) > 1:
            longest = max(n for shape in shapes for n in shape)
            yield f"{name} of a rank other than {', '.join(map(str, ranks))}, or longer than {longest:,}"
        elif ranks[0]:
            spans = (
                f"{min(n)}" if min(n) == max(n) else f"{min(n)} to {max(n)}"
                for n in zip(*shapes, strict=True)
            )
            yield f"{name} of a shape outside ({', '.join(spans)})"


def _values(limits: Limits) -> Iterator[str]:
    for bounds in dict.fromkeys(each for each in limits.values.values() if each != EVERYTHING):
        yield f"values outside [{bounds[0]:g}, {bounds[1]:g}], and NaN"
    if any(map(limits.has_usual_values, limits.operator.inputs)):
        yield f"magnitudes over {USUAL_LARGEST:.0e}, subnormals and infinities; values=(-inf, inf) adds them"


def untested(kernel: Kernel, rows: Sequence[Coverage], ran: Sequence[Trial]) -> list[str]:
    limits, operator = kernel.limits, kernel.limits.operator
    notes = [*_gradients(kernel, rows, ran), *_shapes(limits, ran), *_values(limits)]
    notes += [f"dtypes other than {', '.join(limits.dtypes)}"]
    if kernel.library.has_strides and not any(map(is_strided, ran)):
        notes.append("arrays that are not contiguous")
    elif limits.contiguous == "rows":
        notes.append("rows that are not contiguous")
    if any(BROADCAST_REFUSED in row.skipped for row in rows):
        notes.append("broadcasting, where it raises")
    elif not limits.broadcasts:
        notes.append("broadcasting")
    if ran and min(each.sample.call.size for each in ran) > VAST:
        notes.append("some kinds of hard values, since each call is so large; leave the number of rows free")
    if undecided := sum(row.skipped.get(UNDECIDED, 0) for row in rows):
        notes.append(f"{counted(undecided, 'case')} that {UNDECIDED} in time, as beyond float64's range")
    held = {
        name: limits.fixed.get(name, each.default)
        for name, each in operator.parameters.items()
        if name not in limits.named
    }
    if held:
        notes.append(f"anything but {', '.join(f'{name}={value!r}' for name, value in held.items())}")
    unusual = {"axis": "several axes at once", "eps": "eps=0", "ddof": "ddof other than 0 and 1"}
    return notes + [text for name, text in unusual.items() if name in limits.named]
