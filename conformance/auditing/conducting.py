"""Run a model once, with every call judged and shadowed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map

import conformance
from conformance.auditing.aten import AtenCall, Tensor, floats_in, floats_within, is_dense, tensors_within
from conformance.auditing.backwards import checking_backwards
from conformance.auditing.grading import Grader
from conformance.auditing.promises import Promises
from conformance.auditing.shadows import Methods, Shadows
from conformance.auditing.state import Backups, restored
from conformance.auditing.tallies import Tallies
from conformance.auditing.threads import on_torch_threads
from conformance.auditing.translation import Untranslated, computes
from conformance.auditing.watching import Frame, Watcher, unwatched
from conformance.errors import UsageError
from conformance.reports.audits import Audit

Loss = Callable[[Any], Any]


class _Auditor:
    def __init__(self, model: Any, dtype: Any, backups: Backups) -> None:
        self.backups, self.grader, self.tallies = backups, Grader(), Tallies()
        self.shadows = Shadows(dtype, model.parameters(), self.tallies.errors_of)
        self.watcher = Watcher(model, self._on_call, on_exit=self._on_exit)
        self.promises = Promises(lambda: self.watcher.frame, self.tallies)
        self.methods = Methods(
            lambda tensor: self.shadows.widen(tensor, self.watcher.frame), self._on_exposure
        )

    def _on_exposure(self, tensor: Tensor) -> None:
        with unwatched():
            if not isinstance(tensor, torch.nn.Parameter):  # or all weights might be copied
                self.backups.keep([tensor])
            self.shadows.expose(tensor)

    def _on_call(self, call: AtenCall, frame: Frame) -> Any:
        if call.is_view:
            return call.run()
        with unwatched():
            self.backups.keep(call.written)
            self.backups.keep_generator(call.named.get("generator"))
            self.shadows.before(call, frame)
            before = call.preserved()
        result = call.run()
        with unwatched():
            self.backups.note_new(call, result)
            if computes(call, result):
                try:
                    self.tallies.note_call(frame, call, self.grader.grade(call, result, before))
                except (Untranslated, UsageError) as reason:
                    self.tallies.note_unjudged(frame, call, str(reason))
            self.shadows.after(call, result, frame)
        return result

    def _on_exit(self, frame: Frame, output: Any) -> None:
        with unwatched():
            self.shadows.close(frame, floats_within(output))


def _check(model: Any, given: Any) -> Any:
    """Returns the model's dtype."""
    tensors = [*model.parameters(), *tensors_within(given), *model.buffers()]
    if any(torch.nn.parameter.is_lazy(each) for each in tensors):
        raise UsageError("The model has lazy parameters, which an audit would create. Call it once first.")
    if any(each.is_meta for each in tensors):
        raise UsageError("Some tensors are on the meta device, and have no values. Load the weights first.")
    return next((each.dtype for each in floats_in(tensors)), torch.get_default_dtype())


def _as_leaf(argument: Any) -> Any:
    """So that the backward pass reaches the inputs, and stops there."""
    if isinstance(argument, torch.Tensor) and argument.is_floating_point() and argument.requires_grad:
        return argument.detach().requires_grad_()
    return argument


def _pull(output: Any, backward: bool | Loss) -> tuple[Tensor, Tensor]:
    """What to differentiate, and its cotangent."""
    if callable(backward):
        output = backward(output)
    elif isinstance(output, Mapping) and output.get("loss") is not None:
        output = output["loss"]
    first = next((each for each in floats_within(output) if each.requires_grad), None)
    if first is None:
        raise UsageError("No output has a gradient. Unfreeze a parameter, or give an input requires_grad.")
    with unwatched():
        if not first.ndim:
            return first, torch.ones_like(first)
        return first, torch.randn(first.shape, generator=torch.Generator().manual_seed(0)).to(first)


def conduct(
    model: Any, inputs: tuple[Any, ...], keywords: dict[str, Any], backward: bool | Loss, strict: bool
) -> Audit:
    dtype = _check(model, (inputs, keywords))
    restoring = restored(model, tensors_within((inputs, keywords)))
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(bool(backward)),
        restoring as backups,
        on_torch_threads(),
    ):
        if backward:
            inputs, keywords = tree_map(_as_leaf, (inputs, keywords))
        auditor = _Auditor(model, dtype, backups)
        with auditor.promises.checking(model), auditor.watcher.watching(), auditor.methods:
            with checking_backwards(lambda: auditor.watcher.frame, auditor.tallies):
                output = model(*inputs, **keywords)
            if backward:
                leaves = (*model.parameters(), *tensors_within((inputs, keywords)))
                loss, cotangent = _pull(output, backward)
                if loss.ndim:  # what overflows in 16 bits hangs on the cotangent's size, which we made up
                    auditor.shadows.end_forecasts()
                wanted = [each for each in leaves if each.requires_grad]
                gradients = torch.autograd.grad(loss, wanted, cotangent, allow_unused=True)
                with unwatched():
                    auditor.shadows.hand_over(floats_in(gradients), None)
        with unwatched():
            first = next(filter(is_dense, floats_within(output)), None)
            error = None if first is None else auditor.shadows.total_error(first)
            layers = auditor.tallies.layers()
    if not layers:
        raise UsageError("The model made no floating-point call, so there is nothing to audit.")
    return Audit(
        model=type(model).__name__,
        dtype=str(dtype).removeprefix("torch."),
        strict=strict,
        error=error,
        layers=layers,
        findings=auditor.tallies.findings(),
        unjudged=auditor.tallies.unjudged(),
        restarts=sorted(auditor.shadows.restarts),
        versions={"conformance": conformance.__version__, "torch": str(torch.__version__)},
    )
