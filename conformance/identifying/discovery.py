"""Find by trial how a function is called, and whether it computes the operator at all."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, product
from typing import Any

import numpy as np

from conformance.calls import Call
from conformance.checking.bindings import TRAILING_SHAPE, spellings
from conformance.checking.hosts import Host
from conformance.checking.libraries import LIBRARIES
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.identifying import probes
from conformance.identifying.box import Box, Form
from conformance.identifying.models import Observation
from conformance.identifying.recognition import narrower_formats, recognised
from conformance.identifying.serving import NO_DEVICE, Returned, Slot
from conformance.references.formats import DTYPES

_NEVER_PASSED = ("keepdims", "returned", "batch", "where")  # no question needs them
_RUNNING = ("running_mean", "running_var")  # neither can be passed alone
_FIXED_LENGTHS = (16, 32, 64, 128, 256, 512, 768, 1024, 2048, 4096)
_MOST_RETURNING = 16  # ways to call it that give a result, before it counts as another function


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return None


def _by_position(operator: Operator, needed: Sequence[str]) -> Form:
    return Form({name: place for place, name in enumerate((*operator.inputs, *needed))}, tuple(needed))


def _declared(operator: Operator, signature: inspect.Signature) -> Form | None:
    """What its signature demands, if every name in it is known."""
    ours = {word: name for name in (*operator.parameters, TRAILING_SHAPE) for word in spellings(name)}
    ours |= {name: name for name in operator.parameters}
    slots: dict[str, Slot] = dict(_by_position(operator, ()).slots)
    for place, each in list(enumerate(signature.parameters.values()))[len(slots) :]:
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            if each.name not in ours:
                return None
            slots[ours[each.name]] = each.name if each.kind is each.KEYWORD_ONLY else place
    return Form(slots, tuple(slots)[len(operator.inputs) :])


def _guessed(operator: Operator) -> Iterator[Form]:
    """The fewest arguments first. eps comes before axis, since a small axis would pass for an eps."""
    required, has_lines = probes.required(operator), probes.works_on_lines(operator)
    arrays = [name for name in operator.tensors if name in probes.LINE_ARRAYS or not has_lines]
    runs = [(), *(tuple(arrays[a:b]) for a, b in combinations(range(len(arrays) + 1), 2))]
    numbers = [name for name in ("eps", "axis", "ddof", "decimals", "num") if name in operator.parameters]
    tails = [each for count in range(3) for each in combinations(numbers, count)]
    heads = [required, (TRAILING_SHAPE,)] if has_lines and "eps" in numbers else [required]
    heads += [()] * (required == ("dtype",))  # its result shows which
    orders = [head + run + tail for tail, head, run in product(tails, heads, runs)]
    yield from (_by_position(operator, order) for order in sorted(orders, key=len))
    for name in dict.fromkeys((*numbers, *required)):
        plain = _by_position(operator, [each for each in required if each != name])
        yield from (Form({**plain.slots, name: word}, (*plain.needed, name)) for word in spellings(name))


def _binds(signature: inspect.Signature, form: Form) -> bool:
    slots = form.slots.values()
    try:
        signature.bind(
            *(s for s in slots if isinstance(s, int)), **{s: s for s in slots if isinstance(s, str)}
        )
    except TypeError:
        return False
    return True


def _forms(function: Callable[..., Any], operator: Operator) -> Iterator[Form]:
    """Libraries that are not loaded yet come last, since importing one takes seconds."""
    signature, arrangements = _signature(function), list(_guessed(operator))
    if signature:
        declared = _declared(operator, signature)
        if declared and declared.needed and set(probes.required(operator)) <= set(declared.needed):
            arrangements = [declared]
        arrangements = [each for each in arrangements if _binds(signature, each)]
    if not arrangements:
        inputs = ", ".join((*operator.inputs, *probes.required(operator)))
        raise UsageError(
            f"The signature {signature} does not fit {operator.name}({inputs}). "
            "Wrap the function, and give its other arguments there."
        )
    has_lines = probes.works_on_lines(operator) or operator.elementwise
    paddings = [(0, 0), (1, 0), (2, 0), (0, 1)] if has_lines else [(0, 0)]
    # Each round has a dtype, a length, and the paddings that are tried with them.
    rounds = [("float32", probes.USUAL_LENGTH, paddings)]
    rounds += [(name, probes.USUAL_LENGTH, paddings[:2]) for name in ("float64", "bfloat16", "float16")]
    rounds += [("float32", length, paddings[1:2]) for length in _FIXED_LENGTHS]
    # A function that only calls methods takes any library's arrays, and an annotation says which are meant.
    annotations = (
        " ".join(str(each.annotation) for each in signature.parameters.values()) if signature else ""
    )
    installed = [name for name in LIBRARIES if name in sys.modules or importlib.util.find_spec(name)]
    names = sorted(installed, key=lambda name: name not in annotations)
    for is_loaded, device in product((True, False), ("cpu", "cuda")):
        chosen = [n for n in names if (n in sys.modules) == is_loaded and device in LIBRARIES[n].devices]
        for (dtype, length, tried), library, form in product(rounds, chosen, arrangements):
            placed = replace(form, library=library, device=device, dtype=DTYPES[dtype], length=length)
            yield from (replace(placed, padding=padding) for padding in tried)


def _tried(box: Box) -> list[Observation]:
    """The ordinary calls that it returns from, or else one that it does not."""
    form, operator = box.form, box.operator
    calls = probes.ordinary(
        operator, form.dtype, [n for n in form.needed if n != TRAILING_SHAPE], form.length
    )
    if not calls:
        return []
    is_uniform = probes.works_on_lines(operator) or operator.elementwise
    first = box.ask_all(calls[:2] if is_uniform else calls)
    if probes.works_on_lines(operator) and not any(map(_has_number, first)):  # as a power mean would do
        positive = list(map(probes.with_positive_input, calls))
        if all(map(_has_number, again := box.ask_all(positive[:2]))):
            calls, first = positive, again
    for each in first:
        if each.outcome.status in ("hung", "crashed"):
            raise UsageError(f"The function could not be probed on ordinary input: {_described(each)}")
    failed = [each for each in first if not each.arrays]
    if failed and (is_uniform or len(failed) == len(first)):
        return failed[:1]
    return [each for each in (*first, *box.ask_all(calls[len(first) :])) if each.arrays]


def _has_number(seen: Observation) -> bool:
    return bool(seen.arrays) and not np.isnan(seen.arrays[0].astype(np.float64)).all()


def _described(seen: Observation) -> str:
    trace = textwrap.indent(getattr(seen.outcome, "trace", ""), "    ")
    return f"{seen.text}\n{trace}".rstrip()


def discover(function: Callable[..., Any], operator: Operator, host: Host) -> tuple[Box, bool]:
    """The function in a box, and whether it computes the operator."""
    returning: list[Box] = []
    failures: dict[str, tuple[Form, Observation]] = {}
    for form in _forms(function, operator):
        fitting = [each.form for each in returning if not _is_stretched(each)]
        is_last_resort = form.library not in sys.modules or form.device != "cpu"
        if len(fitting) == _MOST_RETURNING or (returning and is_last_resort):
            break
        # Another dtype or length is for a function that refuses the usual one, and would only blur the view.
        if fitting and (form.dtype, form.length) != (fitting[0].dtype, fitting[0].length):
            continue
        box = Box(host, operator, form)
        box.ordinary = _tried(box)
        if box.ordinary and box.ordinary[0].arrays:
            fewer = (set(each.form.needed) for each in returning if set(each.form.needed) < set(form.needed))
            box.omissible = {name for needed in fewer for name in form.needed if name not in needed}
            returning.append(box)
            if model := recognised(box):
                return _at_home(replace(box, model=model)), True
        elif box.ordinary and box.ordinary[0].outcome.message != NO_DEVICE:
            earlier = failures.get(form.library)
            if not earlier or _is_about_arguments(earlier[1]) > _is_about_arguments(box.ordinary[0]):
                failures[form.library] = form, box.ordinary[0]
    returning.sort(key=_is_stretched)
    for box in returning[:2]:
        for narrow in narrower_formats(box):
            if model := recognised(box, narrow):
                return _at_home(replace(box, model=model)), True
    if returning:
        return returning[0], False
    tried = {_described(seen): form for form, seen in reversed(failures.values())}
    lines = (f"  as {form}: {text}" for text, form in reversed(tried.items()))
    raise UsageError("\n".join([f"No way of calling the function as {operator.name} gave a result.", *lines]))


def _is_stretched(box: Box) -> bool:
    """Whether a column has been broadcast against an array inside the function, such as a weight."""
    seen = box.ordinary[0]
    return bool(box.form.padding[1]) and seen.arrays[0].size > seen.call.size


def _is_about_arguments(seen: Observation) -> bool:
    return seen.outcome.message.startswith("TypeError")


def _at_home(box: Box) -> Box:
    """A function that converts what it is given is better probed with the arrays that it returns."""
    outcome = box.ordinary[0].outcome
    if not isinstance(outcome, Returned) or outcome.library in ("numpy", box.form.library):
        return box
    device = LIBRARIES[outcome.library].devices[0]
    home = replace(box, form=replace(box.form, library=outcome.library, device=device))
    home.ordinary = home.ask_all(each.call for each in box.ordinary)
    model = all(each.arrays for each in home.ordinary) and recognised(home, box.model.narrow)
    return replace(home, model=model) if model else box


def _examples(box: Box, name: str) -> Iterator[tuple[Call, Call]]:
    """Calls with a parameter, each beside one that should give another result."""
    operator, form, plain = box.operator, box.form, box.ordinary[0].call
    needed = [each for each in form.needed if each != TRAILING_SHAPE]
    if name == "axis" and probes.works_on_lines(operator):
        plain = probes.lines(
            operator, (3, form.length), form.dtype, [n for n in needed if n not in probes.LINE_ARRAYS]
        )
        plain = probes.with_positive_input(plain)
    elif name == "eps":
        plain = probes.scaled(
            plain, dict.fromkeys(operator.inputs, 2**-8 / float(np.nanmax(abs(plain.inputs[0]))))
        )
    if name in probes.PLAIN_VALUES and (name != "axis" or probes.works_on_lines(operator)):
        first, second = (replace(plain, params={**plain.params, name: v}) for v in probes.PLAIN_VALUES[name])
        yield second, first
    elif name in probes.LINE_ARRAYS and probes.works_on_lines(operator):
        array = probes.lines(operator, (form.length,), form.dtype, [name]).arrays[name]
        yield replace(plain, arrays={**plain.arrays, name: array}), plain
    else:
        partners = _RUNNING if name in _RUNNING else (name,)
        asked = [box.call(each.arguments) for each in operator.questions if name in each.arguments]
        cases = islice(probes.drawn(operator, form.dtype, [*needed, *partners]), 6)
        for call in chain((probes.dwarfing_eps(each) for (each,) in cases), asked):
            rest = {each: value for each, value in call.arguments.items() if each not in partners}
            yield call, probes.call_of(operator, rest)


def _differ(first: Observation, second: Observation) -> bool:
    def bits(seen: Observation) -> list[Any]:
        return [(each.shape, each.dtype, each.tobytes()) for each in seen.arrays]

    return bool(first.arrays and second.arrays) and bits(first) != bits(second)


def learn_keywords(box: Box) -> None:
    """A keyword counts only if it changes the result, since `**kwargs` takes any."""
    for name in box.operator.parameters:
        if box.takes(name) or name in _NEVER_PASSED:
            continue
        words = [word for word in spellings(name) if word == name or word not in box.operator.parameters]
        for (given, other), word in product(_examples(box, name), words):
            slots = {each: each for each in _RUNNING} if name in _RUNNING else {name: word}
            trial = replace(box, form=replace(box.form, slots={**box.form.slots, **slots}))
            if (seen := trial.ask(given)).arrays and _differ(seen, trial.ask(other)):
                box.form, box.examples[name] = trial.form, seen
                break
