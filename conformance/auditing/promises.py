"""Hold a layer to what its class says that it is.

Each of its calls may be right while a hook, a patch or a subclass makes it something else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from conformance import causes
from conformance.auditing.answers import answer_to
from conformance.auditing.aten import AtenCall, Tensor, floats_in, is_dense
from conformance.auditing.grading import Graded, graded, have_equal_bits
from conformance.auditing.translation import Step, Untranslated, computes, translate
from conformance.auditing.watching import Frame, Watcher, unwatched
from conformance.causes import Cause
from conformance.errors import UsageError

HOOKED = Cause(
    "changed-by-hook",
    "convention",
    "A forward hook changes the layer's result.",
    "Remove the hook, unless that is meant.",
)
REDEFINED = Cause(
    "redefined-layer",
    "convention",
    "The layer's forward is replaced by one that computes nearly the same, but not within the budget.",
    "Compare it with the forward that it replaces.",
)
# A result that shares no leading digit with the class's is plainly meant to be another function.
_NEAR = 0.1


def _promised(module: Any) -> Any:
    """The class whose `forward` a layer replaces, if it replaces one."""
    if next(module.children(), None) is not None:
        return None
    standard = (each for each in type(module).__mro__ if each.__module__.startswith("torch.nn.modules."))
    base: Any = next(standard)
    if base.forward not in (type(module).forward, torch.nn.Module.forward):
        return base
    return type(module) if "forward" in vars(module) else None


def _only_step(module: Any, base: Any, inputs: list[Any]) -> tuple[Step, Tensor] | None:
    """What the class's `forward` does, if that is one call that we can judge, and its result."""
    steps: list[Step] = []

    def record(call: AtenCall, frame: Frame) -> Any:
        before = call.preserved()
        result = call.run()
        if computes(call, result) and call.name != "_to_copy":
            steps.append(translate(call, result, before))
        return result

    try:
        with _disable_current_modes(), torch.no_grad(), Watcher(module, record):
            plain = base.forward(module, *inputs)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError, Untranslated):
        return None  # a subclass may take other arguments
    return (steps[0], plain) if len(steps) == 1 and isinstance(plain, torch.Tensor) else None


def _distance(got: Tensor, plain: Tensor) -> float:
    return float(torch.dist(got.double(), plain.double()) / plain.double().norm())


def _against_class(step: Step, plain: Tensor, output: Tensor) -> Graded | None:
    first, *rest = step.outputs
    assert first is not None
    if (output.shape, output.dtype) != (plain.shape, plain.dtype) or have_equal_bits(output, plain):
        return None
    if not have_equal_bits(first.flatten(), plain.flatten()):
        return None
    answer = answer_to(step.giving(output.reshape(first.shape), *rest))
    found = graded(answer)
    if found.cause.name == causes.NARROW_INTERMEDIATES.name:  # a layer written out in 16 bits has them
        return found._replace(cause=causes.NARROW_INTERMEDIATES)
    if found.passed or found.names_a_fault:
        return found
    if not _distance(output, plain) < _NEAR:
        return None
    return found if found.is_guess else found._replace(cause=REDEFINED)


def _dense_floats(output: Any) -> list[Tensor]:
    return list(filter(is_dense, floats_in(tree_leaves(output))))


class Promises:
    """`report` takes what was checked, in place of a call's name, and its grade."""

    def __init__(self, report: Callable[[str, Graded], None]) -> None:
        self._report = report
        self._inputs: dict[Any, list[Any]] = {}
        self._outputs: dict[Any, list[Tensor]] = {}

    @contextmanager
    def checking(self, model: Any) -> Iterator[None]:
        with ExitStack() as undo:
            for module in model.modules():
                if module._forward_hooks:
                    undo.enter_context(module.register_forward_hook(self._keep_output, prepend=True))
                    undo.enter_context(module.register_forward_hook(self._check_hooks))
                if not isinstance(module, torch.jit.ScriptModule) and _promised(module):
                    undo.enter_context(module.register_forward_pre_hook(self._keep_inputs))
                    undo.enter_context(module.register_forward_hook(self._check_class, prepend=True))
            yield

    def _keep_output(self, module: Any, inputs: Any, output: Any) -> None:
        with unwatched():
            self._outputs[module] = [each.clone() for each in _dense_floats(output)]

    def _check_hooks(self, module: Any, inputs: Any, output: Any) -> None:
        with unwatched():
            for plain, got in zip(self._outputs.pop(module), _dense_floats(output), strict=False):
                if got.shape == plain.shape and not have_equal_bits(got.to(plain), plain.to(got).to(plain)):
                    evidence = f"It moves by {_distance(got.to(plain.device), plain):.2g} of its size."
                    return self._report("forward hook", Graded(HOOKED, True, 0.0, evidence))

    def _keep_inputs(self, module: Any, inputs: tuple[Any, ...]) -> None:
        with unwatched():
            self._inputs[module] = [
                each.clone(memory_format=torch.contiguous_format) if isinstance(each, torch.Tensor) else each
                for each in inputs
            ]

    def _check_class(self, module: Any, inputs: Any, output: Any) -> None:
        base = _promised(module)
        promise = _only_step(module, base, self._inputs.pop(module))
        if promise and isinstance(output, torch.Tensor) and output.is_floating_point():
            with unwatched(), suppress(Untranslated, UsageError):
                if found := _against_class(*promise, output):
                    evidence = f"Its result is held against that of {base.__name__}.forward."
                    self._report(f"as {base.__name__}", found._replace(evidence=evidence))
