"""Run a PyTorch model once, and write down its graph.

Views need no record of their own: a tensor is a window on a storage, and a storage holds a known value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from conformance.auditing.aten import COMPOSITE, AtenCall, Tensor, is_composite, is_dense, tensors_in
from conformance.auditing.state import Backups, restored
from conformance.auditing.translation import ALLOCATIONS, Untranslated, computes, translate
from conformance.auditing.watching import Frame, Watcher, unwatched
from conformance.errors import UsageError
from conformance.pairing.dataflow import ORDERINGS, Formula, Graph, ModuleCall, Value, View, Window, labelled

_PICKS = (
    "embedding",
    "upsample_nearest",
    "_upsample_nearest_exact",
    "replication_pad",
    "reflection_pad",
    *ORDERINGS,
)
_TWO_RESULTS = ("var_mean", "std_mean")  # a formula has one


def _window(tensor: Tensor) -> Window:
    return Window(tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))


def _in_memory_order(window: Window, like: Tensor) -> Window:
    order = sorted(range(like.ndim), key=lambda axis: -like.stride(axis))
    shape, strides = (tuple(part[axis] for axis in order) for part in (window.shape, window.strides))
    return Window(shape, strides, window.offset)


def _memory(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _fills_memory(tensor: Tensor) -> bool:
    return bool(tensor.numel() == _memory(tensor).numel())


def _key(tensor: Tensor) -> Any:
    return StorageWeakRef(tensor.untyped_storage())


class _Recorder:
    def __init__(self, model: Any, backups: Backups) -> None:
        self.graph, self._backups = Graph(type(model).__name__), backups
        self.watcher = Watcher(model, self._on_call, self._enter, self._leave)
        self._contents: dict[Any, View] = {}  # of each storage, as it lies in memory
        self._running: list[ModuleCall] = []
        named = chain(model.named_parameters(remove_duplicate=False), model.named_buffers())
        for name, tensor in named:
            if tensor.is_floating_point() and tensor.numel():
                self.graph.weights[name] = view = self.view(tensor.detach())
                view.value.weight = view.value.weight or name

    def _new(self, like: Tensor, **fields: Any) -> Value:
        self.graph.values.append(Value(len(self.graph.values), tuple(like.shape), like.dtype, **fields))
        _ = self.graph.values[-1].is_given  # now, while its sources know theirs, so that nothing recurses
        return self.graph.values[-1]

    def view(self, tensor: Tensor) -> View:
        if not is_dense(tensor) or tensor.is_complex() or tensor.device.type != "cpu":
            raise UsageError(
                "parity follows dense, real tensors on the CPU, but the PyTorch model has a "
                f"{tensor.dtype} tensor of layout {tensor.layout} on {tensor.device}."
            )
        held = self._contents.get(_key(tensor))
        if held is None or held.value.dtype != tensor.dtype:
            memory = _memory(tensor).detach()
            held = View(self._new(memory, constant=memory.clone() if held else memory))
            self._contents.setdefault(_key(tensor), held)
        view = View(held.value, (*held.windows, _window(tensor)))
        self.graph.views[view] = None
        return view

    def _viewed(self, argument: Any) -> Any:
        return self.view(argument) if isinstance(argument, torch.Tensor) else argument

    def floats(self, nested: Any) -> list[View]:
        with unwatched():
            tensors = (each for each in tree_leaves(nested) if isinstance(each, torch.Tensor))
            return [self.view(each) for each in tensors if each.is_floating_point() and each.numel()]

    def _enter(self, frame: Frame) -> None:
        prefix = f"{frame.name}." * bool(frame.name)
        weights = {name: view for name, view in self.graph.weights.items() if name.startswith(prefix)}
        for parent in self._running[-1:]:
            parent.is_leaf = False
        self._running.append(ModuleCall(frame.name, self.floats(frame.inputs), weights=weights))
        self.graph.calls.append(self._running[-1])

    def _leave(self, frame: Frame, output: Any) -> None:
        self._running.pop().outputs = self.floats(output)

    def _store(self, tensor: Tensor, value: Value) -> None:
        """The tensor now holds this value."""
        if not _fills_memory(tensor):
            arguments = self.view(_memory(tensor)), View(value), *_window(tensor)
            scatter = AtenCall(torch.ops.aten.as_strided_scatter.default, arguments, {})
            whole = self._new(_memory(tensor), module=value.module, call=scatter, moves=True)
            self._contents[_key(tensor)] = View(whole)
        elif tensor.is_contiguous():
            self._contents[_key(tensor)] = View(value)
        else:
            plain = _window(torch.empty(tensor.shape, device="meta"))
            self._contents[_key(tensor)] = View(value, (_in_memory_order(plain, tensor),))
        self.view(tensor)

    def _alias(self, copy: Tensor, original: Tensor) -> None:
        """A copy holds the same value, so that a cut through either is one through both."""
        source = self.view(original)
        windows = (*source.windows[:-1], _in_memory_order(source.windows[-1], copy))
        self._contents[_key(copy)] = View(source.value, windows)

    def _on_call(self, call: AtenCall, frame: Frame) -> Any:
        if is_composite(call.operator):  # from a rule or a decomposition
            with self.watcher:
                return call.operator._op_dk(COMPOSITE, *call.args, **call.kwargs)
        if call.is_view:
            result = call.run()
            self.floats(result)  # any of them may be the layout of the port
            return result
        if call.is_random:
            raise UsageError(
                f"The module {self.graph.place(frame.name)!r} draws random numbers, which no port can "
                "repeat. Call model.eval() first, or pass the noise as an input."
            )
        recorded = call.with_arguments(self._viewed)
        for tensor in call.written:
            if (value := self.view(tensor).value).constant is not None:
                value.constant = value.constant.clone()
                self._backups.keep([tensor])
        before, known = call.preserved(), set(map(_key, call.tensors)) - set(map(_key, call.written))
        result = call.run()
        fresh = [(n, each) for n, each in enumerate(tensors_in(result)) if _key(each) not in known]
        if call.name == "clone" and _fills_memory(result):
            self._alias(result, call.args[0])
            return result
        if call.name in ALLOCATIONS or call.name.startswith("new_") or call.name.endswith("_like"):
            return result  # no input's values are in it, so it is a constant when it is first read
        moves, formula, gap = not computes(call, result) or call.name.startswith(_PICKS), None, ""
        if not moves and fresh and call.tensors:
            try:
                formula = self._formula(call, result, before)
            except Untranslated as reason:
                gap = str(reason)
            if (gap or call.name in _TWO_RESULTS) and (parts := self._decomposed(call)) is not NotImplemented:
                return parts
        for position, tensor in fresh:
            own = (
                {"formula": formula, "gap": gap}
                if not position
                else {"gap": "only its first result is defined"}
            )
            fields = {"module": frame.name, "call": recorded, "position": position, "moves": moves, **own}
            self._store(tensor, self._new(tensor, **fields))
        return result

    def _formula(self, call: AtenCall, result: Any, before: AtenCall) -> Formula:
        """A rule may view or convert its tensors, and that is recorded too."""
        for copy, tensor in zip(before.tensors, call.tensors, strict=True):
            if copy is not tensor:  # the storage has been overwritten, but not yet its record
                self._alias(copy, tensor)
        with self.watcher:
            step = translate(call, result, before)
        given = dict(zip(step.operator.inputs, step.inputs, strict=True)) | step.params
        plain = {name: tuple(each) if isinstance(each, list) else each for name, each in given.items()}
        return Formula(step.operator, {name: self._viewed(each) for name, each in plain.items()})

    def _decomposed(self, call: AtenCall) -> Any:
        """PyTorch's own account of a call in simpler ones, for which there may be formulas."""
        if call.written or call.operator not in decomposition_table:
            return NotImplemented
        start = len(self.graph.values)
        with self.watcher:
            result = decomposition_table[call.operator](*call.args, **call.kwargs)
        for value in self.graph.values[start:]:
            value.part_of = call.name
        return result


def record(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Graph:
    with restored(model) as backups, torch.no_grad():
        recorder, fuses = _Recorder(model, backups), torch.backends.mha.get_fastpath_enabled()
        # Either would hide whole layers in one call.
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), recorder.watcher.watching():
                output = model(*inputs, **keywords)
        finally:
            torch.backends.mha.set_fastpath_enabled(fuses)
        for label, each in labelled(output, tree_leaves):
            if isinstance(each, torch.Tensor) and each.numel():
                recorder.graph.outputs[label] = recorder.view(each)
    return recorder.graph
