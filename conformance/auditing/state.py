"""Leave a model, its inputs and the random generators as they were."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from conformance.auditing.aten import AtenCall, Tensor, is_dense, tensors_in
from conformance.auditing.watching import unwatched


class Backups:
    """Copies of memory that was there before, each made just before the first write to it."""

    def __init__(self) -> None:
        self._seen = WeakIdKeyDictionary()  # storages that are copied already, or need no copy
        self._copies: list[tuple[Any, Any]] = []
        self._generators: dict[int, tuple[Any, Tensor]] = {}

    def keep(self, tensors: Iterable[Tensor]) -> None:
        for storage in (each.untyped_storage() for each in tensors if is_dense(each)):
            if storage not in self._seen:
                self._seen[storage] = True
                self._copies.append((storage, storage.clone()))

    def keep_generator(self, generator: Any) -> None:
        """Each call shows the same generator as a new object."""
        if generator is not None:
            self._generators.setdefault(generator._cdata, (generator, generator.get_state()))

    def note_new(self, call: AtenCall, result: Any) -> None:
        old = [each.untyped_storage() for each in call.tensors if is_dense(each)]
        for storage in (each.untyped_storage() for each in tensors_in(result) if is_dense(each)):
            if not any(storage is each for each in old):
                self._seen[storage] = True

    def restore(self) -> None:
        with unwatched():
            for storage, saved in self._copies:
                storage[: len(saved)].copy_(saved)
            for generator, state in self._generators.values():
                generator.set_state(state)


def _refill(container: Any, saved: Any) -> None:
    container.clear()
    container.extend(saved) if isinstance(container, list) else container.update(saved)


def _rebind(tensor: Tensor, data: Tensor, grad: Tensor | None, requires_grad: bool) -> None:
    if is_dense(data) and not tensor.is_set_to(data):
        tensor.data = data
    if tensor.is_leaf and tensor.grad is not grad:
        tensor.grad = grad
    if tensor.is_leaf and tensor.requires_grad != requires_grad:
        tensor.requires_grad = requires_grad


def _undoings(model: Any, inputs: Iterable[Tensor]) -> Iterator[Callable[[], object]]:
    """Attributes are put back one level deep, which reaches parameters, buffers, children and hooks."""
    for module in model.modules():
        attributes = vars(module)
        for container in (attributes, *attributes.values()):
            if isinstance(container, dict | list | set):
                yield partial(_refill, container, copy.copy(container))
    for tensor in (*model.parameters(), *model.buffers(), *filter(is_dense, inputs)):
        grad = tensor.grad if tensor.is_leaf else None
        yield partial(_rebind, tensor, tensor.data, grad, tensor.requires_grad)
    yield partial(random.setstate, random.getstate())
    yield partial(np.random.set_state, np.random.get_state())


@contextmanager
def restored(model: Any, inputs: Iterable[Tensor] = ()) -> Iterator[Backups]:
    """Buffers are put back. So is any other tensor that is given to `Backups.keep` before it is written."""
    backups = Backups()
    with ExitStack() as undo:
        cards = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        undo.enter_context(torch.random.fork_rng(cards))
        for undoing in _undoings(model, inputs):
            undo.callback(undoing)
        with unwatched():
            backups.keep(model.buffers())
        undo.callback(backups.restore)
        yield backups
