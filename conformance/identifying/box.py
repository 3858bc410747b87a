"""A function of unknown make: how it is called, and what is known of it so far."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conformance.calls import Call
from conformance.cases import with_cotangent
from conformance.checking.bindings import TRAILING_SHAPE
from conformance.checking.hosts import Host
from conformance.checking.libraries import LIBRARIES
from conformance.declarations import Arguments, Operator
from conformance.identifying import probes
from conformance.identifying.facts import Fact
from conformance.identifying.models import Model, Observation
from conformance.identifying.serving import Request, Returned, Slot
from conformance.references.formats import DTYPES, DType
from conformance.workers import Outcome

MEASURED = ("axis", "ddof", "eps")  # libraries differ so often that the operator's default is never assumed


class Unaskable(Exception):
    """The function cannot be given this call."""


@dataclass(frozen=True)
class Form:
    """One way to call a function."""

    slots: Mapping[str, Slot]  # where each input and parameter goes
    needed: tuple[str, ...] = ()  # the parameters that every call must have
    library: str = "numpy"
    device: str = "cpu"
    dtype: DType = DTYPES["float32"]
    length: int = probes.USUAL_LENGTH
    padding: tuple[int, int] = (0, 0)  # the axes of length 1 that it wants before and after a line

    def __str__(self) -> str:
        words = (name if isinstance(slot, int) else f"{slot}={name}" for name, slot in self.slots.items())
        place = f" on {self.device}" * (self.device != "cpu")
        rank = f", with {1 + sum(self.padding)} axes" * any(self.padding)
        length = f", in lines of {self.length}" * (self.length != probes.USUAL_LENGTH)
        return f"f({', '.join(words)}), on {self.dtype.name} arrays of {self.library}{place}{rank}{length}"


@dataclass
class Box:
    host: Host
    operator: Operator
    form: Form
    model: Model = field(default_factory=Model)
    ordinary: Sequence[Observation] = ()  # on which it was recognised
    examples: dict[str, Observation] = field(default_factory=dict)  # one for each optional parameter
    omissible: Set[str] = frozenset()  # without these it returns something, but not the operator's result

    def takes(self, name: str) -> bool:
        return name in self.form.slots

    def no_default(self, name: str, topic: str, question: str) -> Fact:
        if name in self.omissible:
            return Fact(topic, question, None, f"without {name} its results fit no candidate")
        return Fact(topic, question, "none: it must be passed")

    def call(self, arguments: Arguments, *, gradient: bool = False) -> Call:
        """float32 and float64 stand for the dtype that the function takes, unless they are mixed."""
        dtypes = {value.dtype for value in arguments.values() if isinstance(value, np.ndarray)}
        usual = dtypes & {DTYPES["float32"], DTYPES["float64"]}
        own = {
            name: value.astype(self.form.dtype)
            for name, value in arguments.items()
            if isinstance(value, np.ndarray) and {value.dtype} == usual
        }
        call = probes.call_of(self.operator, {**arguments, **own})
        return with_cotangent(call, np.ones) if gradient else call

    def ask(self, call: Call) -> Observation:
        return self.ask_all([call])[0]

    def ask_all(self, calls: Iterable[Call]) -> list[Observation]:
        """An observation holds the call as it was made, which may have other parameters."""
        planned: list[Observation | Call] = []
        for call in calls:
            try:
                planned.append(self._completed(call))
            except Unaskable as reason:
                planned.append(Observation(call, Outcome("skipped", message=str(reason))))
        outcomes = iter(self.host.run([self._request(each) for each in planned if isinstance(each, Call)]))
        return [Observation(each, next(outcomes)) if isinstance(each, Call) else each for each in planned]

    def _is_line(self, call: Call) -> bool:
        is_simple = probes.works_on_lines(self.operator) or self.operator.elementwise
        return is_simple and all(each.ndim == 1 for each in call.inputs)

    def _completed(self, call: Call) -> Call:
        if call.gradient and not LIBRARIES[self.form.library].has_autograd:
            raise Unaskable(f"{self.form.library} has no autograd")
        if call.gradient and not isinstance(call.cotangent, np.ndarray):
            raise Unaskable("only the gradient of a single result is probed")
        arguments = dict(call.arguments)
        if self._is_line(call) and "axis" not in self.form.needed and arguments.get("axis") in (0, -1, None):
            arguments.pop("axis", None)
        for name in [name for name in arguments if not self.takes(name)]:
            if not self._is_default(name, arguments.pop(name), call):
                raise Unaskable(f"no keyword for {name} has an effect")
        for name in self.form.needed:
            if name not in arguments and name != TRAILING_SHAPE:
                arguments[name] = self._neutral(name, call)
        return replace(probes.call_of(self.operator, arguments), cotangent=call.cotangent)

    def _is_default(self, name: str, value: Any, call: Call) -> bool:
        if isinstance(value, np.ndarray) or (name in MEASURED and name not in self.model.defaults):
            return False
        default = self.model.defaults.get(name, self.operator.parameters[name].default)
        if name == "axis" and isinstance(default, int) and isinstance(value, int):
            rank = call.inputs[0].ndim
            return rank > 0 and (default - value) % rank == 0
        return bool(value == default)

    def _neutral(self, name: str, call: Call) -> Any:
        if name in probes.LINE_ARRAYS and probes.works_on_lines(self.operator):
            x = call.inputs[0]
            return np.full(probes.line_array_shape(name, x), name != "bias", x.dtype)
        if name in probes.PLAIN_VALUES:
            return probes.PLAIN_VALUES[name][0]
        if self.ordinary and name in self.ordinary[0].call.params:
            return self.ordinary[0].call.params[name]
        raise Unaskable(f"it needs {name}, which this probe lacks")

    def _request(self, call: Call) -> Request:
        form, arguments = self.form, dict(call.arguments)
        if self._is_line(call):
            before, after = form.padding
            for name in call.arrays.keys() - {"weight", "bias"} | (
                call.arrays.keys() & set(self.operator.inputs)
            ):
                arguments[name] = arguments[name].reshape((1,) * before + (-1,) + (1,) * after)
            if arguments.get("axis") in (0, -1):
                arguments["axis"] += -after if arguments["axis"] else before
        if TRAILING_SHAPE in form.needed:
            arguments[TRAILING_SHAPE] = arguments[self.operator.inputs[0]].shape[-1:]
        if arguments.get("dtype"):
            arguments["dtype"] = DTYPES[arguments["dtype"]]
        values = {form.slots[name]: value for name, value in arguments.items()}
        return Request(
            form.library, form.device, values, [form.slots[name] for name in call.wrt], call.cotangent
        )

    def warns(self, seen: Observation) -> bool:
        """Of something that it does not warn of on ordinary input."""
        usual = (each.outcome.warnings for each in self.ordinary if isinstance(each.outcome, Returned))
        return isinstance(seen.outcome, Returned) and bool(seen.outcome.warnings.difference(*usual))

    def failure(self, topic: str, question: str, seen: Observation) -> Fact:
        """For a probe that got no result. That answers it only if a plain call of that shape gets one."""
        outcome = seen.outcome
        if outcome.status == "skipped" or seen.call.gradient or not self._takes_shape_of(seen.call):
            return Fact(topic, question, None, seen.text)
        if outcome.status == "raised":
            kind, _, message = outcome.message.partition(": ")
            return Fact(topic, question, f"raises {kind}", message)
        return Fact(topic, question, "hangs" if outcome.status == "hung" else "crashes", outcome.message)

    def _takes_shape_of(self, call: Call) -> bool:
        operator = self.operator
        if not call.inputs or not call.inputs[0].ndim:
            return True
        kept = (*operator.inputs, *probes.required(operator))
        plain = {name: value for name, value in call.arguments.items() if name in kept}
        if probes.works_on_lines(operator) or operator.elementwise:
            positive = abs(probes.values(call.inputs[0].shape))
            plain |= {name: positive for name in operator.inputs if name in call.arrays}
            plain |= {"axis": -1} if "axis" in call.params else {}
        control = self.ask(self.call(plain))
        return bool(control.arrays) or control.outcome.message.startswith("it had hung")
