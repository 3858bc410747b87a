"""One of two functions: how it is called, and which conventions it follows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from conformance.calls import Call
from conformance.checking.bindings import name_of
from conformance.checking.hosts import Host
from conformance.declarations import Operator
from conformance.errors import UsageError
from conformance.identifying import defaults, epsilon
from conformance.identifying.box import Box
from conformance.identifying.discovery import discover, learn_keywords
from conformance.identifying.models import Model, Observation
from conformance.identifying.serving import serve
from conformance.reports.model import PASSING
from conformance.workers import Outcome


class _HostWithKeywords(Host):
    """Adds keywords in the function's own spelling, of which the operator need know nothing."""

    keywords: Mapping[str, Any] = {}

    def run(self, requests: Sequence[Any]) -> list[Outcome]:
        return super().run([each._replace(values={**each.values, **self.keywords}) for each in requests])


@dataclass
class Side:
    name: str
    function: Callable[..., Any]
    host: _HostWithKeywords
    box: Box
    computes: bool
    conventions: Model  # what it means to compute, without its ways of losing digits
    told: dict[str, Any] = field(default_factory=dict)  # for parameters that it has no default for

    def default(self, name: str) -> Any:
        return self.conventions.defaults.get(name, self.box.operator.parameters[name].default)

    def follow(self, other: Side) -> None:
        """Where it must be given a parameter, it gets the other's default."""
        for name, each in self.box.operator.parameters.items():
            is_plain = each.default is not each.empty and name not in self.box.operator.tensors
            if is_plain and name in self.box.form.needed:
                self.told[name] = each.default if other.default(name) is None else other.default(name)
        self.conventions = self.conventions.with_defaults(**self.told)

    def ask(self, calls: Sequence[Call], keywords: Mapping[str, Any] | None = None) -> list[Observation]:
        self.host.keywords = keywords or {}
        seen = self.box.ask_all(replace(call, params={**self.told, **call.params}) for call in calls)
        return [Observation(call, each.outcome) for call, each in zip(calls, seen, strict=True)]


def _conventions(model: Model) -> Model:
    """A variant that only stands for a default becomes that default, so that two sides can be compared."""
    found = Model(model.defaults)
    for each in model.variants:
        if each.cause.name.startswith("default-") and not callable(each.changes):
            found = found.with_defaults(**each.changes)
        elif not each.vague and each.cause.grade not in PASSING:
            found = found.plus(each)
    return found


def title_of(function: Callable[..., Any]) -> str:
    """The shortest public name that a library has for it, as in `jax.nn.gelu`."""
    inner, name = function.func if isinstance(function, partial) else function, name_of(function)
    package = str(getattr(inner, "__module__", None) or type(inner).__module__).partition(".")[0]
    homes = [
        home
        for home, module in list(sys.modules.items())
        if home.partition(".")[0] == package
        and "._" not in f".{home}"
        and getattr(module, "__dict__", {}).get(name) is inner
    ]
    return f"{min(homes, key=len)}.{name}" if homes else name


@contextmanager
def side_of(function: Callable[..., Any], name: str, operator: Operator) -> Iterator[Side]:
    with _HostWithKeywords(partial(serve, function)) as host:
        try:
            box, computes = discover(function, operator, host)
        except UsageError as error:
            verdict, *attempts = (each.strip() for each in str(error).splitlines())
            first = "".join(f" Called {each.rstrip('.')}." for each in attempts[:1])
            raise UsageError(f"{name}: {verdict}{first}") from None
        learn_keywords(box)
        for ask in (defaults.numbers, defaults.choices, epsilon.facts, defaults.axes) if computes else ():
            list(ask(box))  # each refines the box's model
        yield Side(name, function, host, box, computes, _conventions(box.model))
