"""Hold a custom autograd Function's `backward` to its `forward`.

Each call in a wrong `backward` is right. So both are run again on float64 copies, where rounding is out of
the way, and the gradient is held against autograd's own of `forward`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import FunctionCtx, _is_setup_context_defined, _SingleLevelFunction

from conformance.auditing.aten import Tensor, floats_in, is_dense, tensors_in
from conformance.auditing.errors import MOST_DISTANCE
from conformance.auditing.grading import Graded
from conformance.auditing.state import restored
from conformance.auditing.tallies import Tallies
from conformance.auditing.watching import Frame, unwatched
from conformance.causes import Cause

BACKWARD_DIFFERS = Cause(
    "backward-differs",
    "convention",
    "A custom autograd Function's backward is not the derivative of its forward.",
    "Mend its backward, unless that is meant. torch.autograd.gradcheck shows the elements.",
)
_STEP = 2.0**-12  # of a central difference, which only has to tell two slopes apart


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    return super(_SingleLevelFunction, function).apply(*args, **kwargs)


def _forward(function: Any, *args: Any) -> Any:
    if _is_setup_context_defined(function.setup_context):
        return function.forward(*args)
    context: Any = FunctionCtx()
    context.needs_input_grad = tuple(getattr(each, "requires_grad", False) for each in args)
    return function.forward(context, *args)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])


class _Rerun:
    """Of one call of a Function. Its results are summed under fixed random weights."""

    def __init__(self, function: Any, args: tuple[Any, ...], module: Any) -> None:
        self._function, self._args, self._module = function, args, module
        self.inputs = {
            place: each.detach().double().requires_grad_()
            for place, each in enumerate(args)
            if isinstance(each, torch.Tensor) and each.requires_grad
        }

    def results(self, run: Callable[..., Any], inputs: dict[int, Tensor]) -> list[Tensor]:
        copies = [
            each.to(torch.float64 if each.is_floating_point() else each.dtype, copy=True)
            if isinstance(each, torch.Tensor)
            else each
            for each in (inputs.get(place, each) for place, each in enumerate(self._args))
        ]
        with restored(self._module):  # so that each run makes the same random draws
            return list(floats_in(run(self._function, *copies)))

    def gradients(self, loss: Tensor) -> list[Tensor]:
        if not loss.requires_grad:
            return [torch.zeros_like(each) for each in self.inputs.values()]
        return list(torch.autograd.grad(loss, list(self.inputs.values()), materialize_grads=True))

    def distance(self) -> float | str:
        """Of its gradient from the true one, or else why that says nothing."""
        results, generator = self.results(_apply, self.inputs), torch.Generator().manual_seed(0)
        weights = {
            place: torch.randn(each.shape, generator=generator).to(each)
            for place, each in enumerate(results)
            if each.requires_grad
        }

        def loss(results: list[Tensor]) -> Tensor:
            return sum((results[place] * each).sum() for place, each in weights.items())

        got, true = (self.gradients(loss(each)) for each in (results, self.results(_forward, self.inputs)))
        kept = _flat(true).isfinite()
        gap, size = (_flat(got) - _flat(true))[kept].norm(), _flat(true)[kept].norm()
        if gap <= MOST_DISTANCE * size:
            return 0.0
        is_flat = any(mine.any() and not plain.any() for mine, plain in zip(got, true, strict=True))
        if is_flat or any(torch.equal(results[0], each) for each in self.inputs.values()):
            return "it makes a gradient up, for a forward that is flat, opaque or the identity"
        if gap.isfinite():  # autograd is misled by a forward that detaches, so take the slope too
            way = [(mine - plain).nan_to_num(0, 0, 0) / gap for mine, plain in zip(got, true, strict=True)]
            ends = (
                {place: x + step * dx for (place, x), dx in zip(self.inputs.items(), way, strict=True)}
                for step in (_STEP, -_STEP)
            )
            high, low = (loss(self.results(_apply, each)).detach() for each in ends)
            if not abs((high - low) / (2 * _STEP) - _flat(true)[kept] @ _flat(way)[kept]) < gap / 2:
                return "autograd and a central difference disagree on its forward"
        return float(gap / size)


def _check(function: Any, args: tuple[Any, ...], frame: Frame, tallies: Tallies) -> None:
    found: float | str = "it cannot be run again in float64"
    is_sealed = all(map(is_dense, tensors_in(args))) and not any(map(callable, args))
    if is_sealed and not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        try:
            with torch.enable_grad():
                found = _Rerun(function, args, frame.module).distance()
        except Exception:  # the user's code, on a dtype that it never promised to take
            pass
    name = f"{function.__name__}.backward"
    if isinstance(found, str):
        tallies.note_doubt(frame.reversed, name, found)
    elif found:
        evidence = f"In float64 it is off by {found:.2g} of the gradient's size."
        tallies.note_finding(frame.reversed, name, Graded(BACKWARD_DIFFERS, True, 0.0, evidence))


@contextmanager
def checking_backwards(frame: Callable[[], Frame], tallies: Tallies) -> Iterator[None]:
    """No mode sees a Function. But each `Function.apply`, however early it was bound, calls its base's."""
    is_checking = False

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_checking
        is_wanted = torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(args))
        if is_wanted and not is_checking and not function.__module__.startswith("torch."):
            is_checking = True
            with unwatched():
                _check(function, args, frame(), tallies)
            is_checking = False
        return _apply(function, *args, **kwargs)

    setattr(_SingleLevelFunction, "apply", classmethod(apply))  # noqa: B010
    try:
        yield
    finally:
        delattr(_SingleLevelFunction, "apply")
