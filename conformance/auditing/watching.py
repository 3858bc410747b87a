"""See every ATen call that a model makes, and the module that makes it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from conformance.auditing.aten import COMPOSITE, AtenCall, is_composite, is_plain


@dataclass(eq=False)
class Frame:
    """One call of a module, or its part of the backward pass. Its children's calls are not its own."""

    name: str  # as in `named_modules`
    module: Any
    backward: bool = False
    inputs: tuple[Any, ...] = field(default=(), repr=False)  # while it runs

    @cached_property
    def reversed(self) -> Frame:
        return Frame(self.name, self.module, backward=True)


@contextmanager
def unwatched() -> Iterator[None]:
    """For our own work on tensors, which no mode, gradient or autocast may reach."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """`on_call` must run the call and return its result. `on_entry` and `on_exit` see modules' calls."""

    def __init__(
        self,
        model: Any,
        on_call: Callable[[AtenCall, Frame], Any],
        on_entry: Callable[[Frame], None] = lambda frame: None,
        on_exit: Callable[[Frame, Any], None] = lambda frame, output: None,
    ) -> None:
        super().__init__()
        self._model, self._on_call, self._on_entry, self._on_exit = model, on_call, on_entry, on_exit
        self._stack = [Frame("", model)]
        # Autograd numbers its nodes as it makes them, which tells whose each step backward is.
        self._first_nodes, self._makers = [0], self._stack[:]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as undo:
            for name, module in self._model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    # First in and last out, so that the user's own hooks count as the module's work.
                    enter = partial(self._enter, name)
                    undo.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                    undo.enter_context(module.register_forward_hook(self._leave, always_call=True))
            undo.enter_context(torch.autograd.set_multithreading_enabled(False))
            undo.enter_context(torch.compiler.set_stance("force_eager"))  # or it would compile our hooks
            with self:
                yield

    def _enter(self, name: str, module: Any, inputs: tuple[Any, ...]) -> None:
        self._stack.append(Frame(name, module, inputs=inputs))
        self._mark()
        self._on_entry(self._stack[-1])

    def _leave(self, module: Any, inputs: tuple[Any, ...], output: Any) -> None:
        frame = self._stack.pop()
        self._mark()
        self._on_exit(frame, output)
        frame.inputs = ()

    def _mark(self) -> None:
        self._first_nodes.append(torch._C._autograd._get_sequence_nr())
        self._makers.append(self._stack[-1])

    @property
    def frame(self) -> Frame:
        node = torch._C._current_autograd_node()
        if node is None or len(self._stack) > 1:  # a checkpoint runs modules forward again
            return self._stack[-1]
        return self._makers[bisect_right(self._first_nodes, node._sequence_nr()) - 1].reversed

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not all(map(is_plain, types)):
            return NotImplemented  # a subclass turns it into calls on plain tensors, which come back here
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled() and is_composite(operator):
            with self:  # elsewhere autograd has taken such a call apart already
                return operator._op_dk(COMPOSITE, *args, **kwargs)
        return self._on_call(AtenCall(operator, args, kwargs), self.frame)
