"""Hold a layer to what its class says that it is.

Each of its calls may be right while a hook, a patch or a subclass makes it something else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.nn.modules.module import _global_forward_hooks, register_module_forward_hook
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._python_dispatch import _disable_current_modes

from conformance import causes
from conformance.auditing.answers import answer_to
from conformance.auditing.aten import AtenCall, Tensor, floats_within, is_dense
from conformance.auditing.errors import MOST_DISTANCE
from conformance.auditing.grading import Graded, graded, have_equal_bits
from conformance.auditing.state import restored
from conformance.auditing.tallies import Tallies
from conformance.auditing.translation import Step, Untranslated, computes, translate
from conformance.auditing.watching import Frame, Watcher, unwatched
from conformance.causes import Cause
from conformance.errors import UsageError

HOOKED = Cause(
    "changed-by-hook",
    "convention",
    "A hook changes the layer's input or its result.",
    "Remove the hook, unless that is meant.",
)
REDEFINED = Cause(
    "redefined-layer",
    "convention",
    "The layer's forward is replaced by one whose result differs by more than rounding.",
    "Compare it with the forward that it replaces.",
)
# A result that shares no leading digit with the class's is plainly meant to be another function.
_NEAR = 0.1
_NOT_AGAIN = "a patch replaces it, and the two cannot be run again to compare them"
_STANDARD_TENSORS = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}


def _has_children(module: Any) -> bool:
    return next(module.children(), None) is not None


def _is_patched(module: Any) -> bool:
    """A wrapper that sets its own `forward`, as `torch.compile`'s does, has none in its class."""
    original = type(module).forward
    is_put_back = getattr(module.forward, "__func__", None) is original
    return "forward" in vars(module) and original is not torch.nn.Module.forward and not is_put_back


def _promised(module: Any) -> Any:
    """The class whose `forward` a layer replaces, if it replaces one."""
    if _has_children(module):
        return type(module) if _is_patched(module) else None
    standard = (each for each in type(module).__mro__ if each.__module__.startswith("torch.nn.modules."))
    base: Any = next(standard)
    if base.forward not in (type(module).forward, torch.nn.Module.forward):
        return base
    return type(module) if _is_patched(module) else None


def _copied(argument: Any) -> Any:
    is_tensor = isinstance(argument, torch.Tensor)
    return argument.clone(memory_format=torch.contiguous_format) if is_tensor else argument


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
        with _disable_current_modes(), torch.no_grad(), restored(module):
            copies = list(map(_copied, inputs))
            with Watcher(module, record):
                plain = base.forward(module, *copies)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError, Untranslated):
        return None  # a subclass may take other arguments
    return (steps[0], plain) if len(steps) == 1 and isinstance(plain, torch.Tensor) else None


def _distance(got: Tensor, plain: Tensor) -> float:
    return float(torch.dist(got.double(), plain.double()) / plain.double().norm())


def _is_another_function(module: Any, base: Any, output: Tensor, plain: Tensor) -> bool:
    """A subclass may mean to be one. A patch on a layer of the class itself has no such excuse."""
    if type(module) is base:
        return False
    is_near = _distance(output, plain) < _NEAR
    return not (is_near or torch.isclose(output, plain, rtol=_NEAR).double().mean() > 1 - _NEAR)


def _against_class(
    module: Any, base: Any, promise: tuple[Step, Tensor] | None, output: Any
) -> Graded | str | None:
    """A string is the reason why it is not judged."""
    if not (promise and isinstance(output, torch.Tensor) and output.is_floating_point() and is_dense(output)):
        return None
    step, plain = promise
    first, *rest = step.outputs
    assert first is not None
    if (output.shape, output.dtype) != (plain.shape, plain.dtype) or have_equal_bits(output, plain):
        return None
    if not have_equal_bits(first.flatten(), plain.flatten()):
        return None
    if {*module._parameters, *module._buffers} - _STANDARD_TENSORS and type(module) is not base:
        return "a subclass replaces it, and has tensors of its own"
    found = graded(answer_to(step.giving(output.reshape(first.shape), *rest)))
    if found.cause.name == causes.NARROW_INTERMEDIATES.name:  # a layer written out in 16 bits has them
        return found._replace(cause=causes.NARROW_INTERMEDIATES)
    if found.passed or found.names_a_fault:
        return found
    if _is_another_function(module, base, output, plain):
        return "a subclass replaces it by another function"
    return found if found.is_guess else found._replace(cause=REDEFINED)


@contextmanager
def _widened(module: Any, inputs: list[Any], dtype: Any) -> Iterator[list[Any]]:
    """Copies stand in for the module's tensors. Gives copies of the inputs."""

    def widened(each: Any) -> Any:
        if not isinstance(each, torch.Tensor):
            return each
        return each.to(dtype if each.is_floating_point() else each.dtype, copy=True)

    tensors = {name: widened(each) for name, each in (*module.named_parameters(), *module.named_buffers())}
    with restored(module), _reparametrize_module(module, tensors):
        yield list(map(widened, inputs))


def _in_float64(module: Any, inputs: list[Any]) -> Graded | str | None:
    """A patch against a `forward` of several calls, which has no budget."""
    results = []
    for forward in module.forward, partial(type(module).forward, module):
        with _widened(module, inputs, torch.float64) as wide:
            try:
                results.append(torch.cat([each.flatten() for each in _dense_floats(forward(*wide))]))
            except Exception:  # the user's code, on a dtype that it never promised to take
                return _NOT_AGAIN
    got, plain = results
    if got.shape != plain.shape:
        return "a patch replaces it by one with other results"
    kept = plain.isfinite()
    if have_equal_bits(got, plain) or (distance := _distance(got[kept], plain[kept])) <= MOST_DISTANCE:
        return None
    return Graded(REDEFINED, True, 0.0, f"In float64 they differ by {distance:.2g} of its size.")


def _in_float32(module: Any, base: Any, inputs: list[Any]) -> Graded | str | None:
    """16-bit steps would excuse a fault of some per cent. In float32 it has nowhere to hide."""
    with _widened(module, inputs, torch.float32) as wide:
        promise = _only_step(module, base, wide)
        try:
            output = module.forward(*wide)
        except Exception:  # as above
            return None
        found = _against_class(module, base, promise, output)
    if isinstance(found, Graded) and (found.passed or found.cause.name == causes.NARROW_ARITHMETIC.name):
        return None  # the same function, perhaps with its 16-bit steps spelt out
    return found


def _dense_floats(given: Any) -> list[Tensor]:
    return list(filter(is_dense, floats_within(given)))


class Promises:
    def __init__(self, frame: Callable[[], Frame], tallies: Tallies) -> None:
        self._frame, self._tallies = frame, tallies
        self._inputs: dict[Any, list[Any] | None] = {}  # None if the call is not safe to repeat
        self._unhooked: dict[Any, list[Tensor]] = {}  # what a module's hooks were given

    @contextmanager
    def checking(self, model: Any) -> Iterator[None]:
        with ExitStack() as undo:
            is_global = bool(_global_forward_hooks)  # these run before each module's own
            if is_global:
                first = undo.enter_context(register_module_forward_hook(self._keep_unhooked))
                _global_forward_hooks.move_to_end(first.id, last=False)
            for module in model.modules():
                if isinstance(module, torch.jit.ScriptModule):
                    continue
                if module._forward_pre_hooks:
                    undo.enter_context(module.register_forward_pre_hook(self._keep_unhooked, prepend=True))
                    undo.enter_context(module.register_forward_pre_hook(self._check_hooks))
                if module._forward_hooks and not is_global:
                    undo.enter_context(module.register_forward_hook(self._keep_unhooked, prepend=True))
                if module._forward_hooks or is_global:
                    undo.enter_context(module.register_forward_hook(self._check_hooks))
                if _promised(module):
                    undo.enter_context(module.register_forward_pre_hook(self._keep_inputs, with_kwargs=True))
                    undo.enter_context(module.register_forward_hook(self._check_class, prepend=True))
            yield

    def _keep_unhooked(self, module: Any, *given: Any) -> None:
        """The last of a hook's arguments is what it may replace: the inputs before, and the output after."""
        with unwatched():
            self._unhooked[module] = [each.clone() for each in _dense_floats(given[-1])]

    def _check_hooks(self, module: Any, *given: Any) -> None:
        what = "forward hook" if given[1:] else "forward pre-hook"
        with unwatched():
            for plain, got in zip(self._unhooked.pop(module), _dense_floats(given[-1]), strict=False):
                if got.shape == plain.shape and not have_equal_bits(got.to(plain), plain.to(got).to(plain)):
                    evidence = f"It moves by {_distance(got.to(plain.device), plain):.2g} of its size."
                    found = Graded(HOOKED, True, 0.0, evidence)
                    return self._tallies.note_finding(self._frame(), what, found)

    def _keep_inputs(self, module: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Children's hooks, or an object such as a cache, would notice a second call."""
        is_plain = all(isinstance(each, torch.Tensor | int | float | str | None) for each in inputs)
        is_repeatable = is_plain and not keywords and not _has_children(module)
        with unwatched():
            self._inputs[module] = list(map(_copied, inputs)) if is_repeatable else None

    def _check_class(self, module: Any, _: Any, output: Any) -> None:
        base, inputs = _promised(module), self._inputs.pop(module, None)
        if base is None:  # it has put its class's back
            return
        if inputs is None:
            if _is_patched(module):
                self._tallies.note_doubt(self._frame(), f"{base.__name__}.forward", _NOT_AGAIN)
            return
        evidence = f"Its result is held against that of {base.__name__}.forward"
        promise = _only_step(module, base, inputs)  # under the caller's autocast
        with unwatched(), suppress(Untranslated, UsageError):
            found = _against_class(module, base, promise, output)
            is_open = isinstance(found, Graded) and found.cause.name and output.itemsize == 2
            if is_open and (wide := _in_float32(module, base, inputs)):
                found, evidence = wide, f"{evidence}, with both run in float32"
            elif promise is None and _is_patched(module):
                found = _in_float64(module, inputs)
            if isinstance(found, str):
                self._tallies.note_doubt(self._frame(), f"{base.__name__}.forward", found)
            elif found:
                found = found._replace(evidence=f"{evidence}. {found.evidence}".strip())
                self._tallies.note_finding(self._frame(), f"as {base.__name__}", found)
