"""Follow a run in other precisions, to tell each module's own error from the one that it inherits.

Every call is repeated on shadows of its tensors. A shadow belongs to a storage, so views need no work.
The `carried` shadow is a float64 run of the whole model. The others start afresh in each module, from the
values that it really got: one in float64, and one for each 16-bit format. They grade nothing.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from conformance.auditing.aten import AtenCall, Tensor, floats_in, is_dense
from conformance.auditing.errors import Errors, is_mask, largest_size
from conformance.auditing.stand_ins import stand_in, tiles
from conformance.auditing.translation import ALLOCATIONS, computes
from conformance.auditing.watching import Frame


class Lane(NamedTuple):
    name: str
    narrow: Any = None  # the dtype that it rounds to between calls, which are made in float32

    @property
    def dtype(self) -> Any:
        return torch.float32 if self.narrow else torch.float64


CARRIED, LOCAL = Lane("carried"), Lane("local")
NARROW = (Lane("float16", torch.float16), Lane("bfloat16", torch.bfloat16))


@dataclass(eq=False)
class _Shadows:
    dtype: Any  # of the real values
    owner: Frame | None = None  # whose work all but the carried shadow follow
    flats: dict[Lane, Tensor] = field(default_factory=dict)
    is_widened: bool = False  # the owner asked for float32, which a 16-bit run would honour
    measured: set[object] = field(default_factory=set)  # the views that have been handed over
    exposed: Tensor | None = None  # its bytes as last seen, if code outside PyTorch can write them

    def pass_to(self, frame: Frame | None) -> None:
        if frame is not self.owner:
            self.owner, self.is_widened = frame, False
            self.flats = {lane: flat for lane, flat in self.flats.items() if lane is CARRIED}


def _like(tensor: Tensor, flat: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _bytes(tensor: Tensor) -> Tensor:
    return _whole(tensor).view(torch.uint8)


def _flat(real: Tensor, shadow: Tensor) -> Tensor:
    """A shadow's values where the real ones lie in their storage."""
    size = len(_whole(real))
    if (shadow.stride(), shadow.storage_offset()) == (real.stride(), 0) and len(_whole(shadow)) == size:
        return _whole(shadow)
    flat = shadow.new_zeros(size)
    _like(real, flat).copy_(shadow)
    return flat


class Shadows:
    """`dtype` is the model's own: a 16-bit run would change the tensors that have it."""

    def __init__(self, dtype: Any, weights: Iterable[Tensor], errors_of: Callable[[Frame], Errors]) -> None:
        self._weights = WeakIdKeyDictionary(
            {each.untyped_storage(): True for each in weights if is_dense(each)}
        )
        self._dtype, self._errors_of = dtype, errors_of
        self._lanes = [CARRIED, LOCAL, *(lane for lane in NARROW if lane.narrow != dtype)]
        self._of = WeakIdKeyDictionary()
        self._owned: dict[Frame, WeakSet[_Shadows]] = defaultdict(WeakSet)
        self._widened: dict[Frame, Any] = defaultdict(WeakIdKeyDictionary)
        self.restarts: set[str] = set()  # the calls that no shadow could follow

    def _found(self, tensor: Tensor) -> _Shadows | None:
        found: _Shadows | None = self._of.get(tensor.untyped_storage()) if is_dense(tensor) else None
        return found if found and found.dtype == tensor.dtype else None

    def _held(self, lane: Lane, tensor: Tensor, frame: Frame) -> Tensor | None:
        found = self._found(tensor)
        if found and lane in found.flats and (lane is CARRIED or found.owner is frame):
            return _like(tensor, found.flats[lane])
        return None

    def _is_narrowed(self, tensor: Tensor) -> bool:
        return bool(tensor.dtype == self._dtype or tensor.itemsize == 2)

    def _read(self, lane: Lane, values: Tensor, real: Tensor) -> Tensor:
        if lane.narrow and self._is_narrowed(real):
            rounded = values.to(lane.narrow)
            may_mask = values.numel() and real.untyped_storage() not in self._weights
            # A mask would be the narrow format's lowest number.
            if may_mask and is_mask(values.amin().item(), real.dtype):
                masks = is_mask(values, real.dtype) & values.isfinite()
                rounded = rounded.masked_fill(masks, torch.finfo(lane.narrow).min)
            return rounded.float()
        return values.to(lane.dtype, copy=values is real)

    def end_forecasts(self) -> None:
        self._lanes = [CARRIED, LOCAL]

    def widen(self, tensor: Tensor, frame: Frame) -> None:
        if is_dense(tensor):
            self._widened[frame][tensor.untyped_storage()] = True

    def _is_widened(self, tensor: Tensor, frame: Frame) -> bool:
        found = self._found(tensor)
        is_derived = bool(found and found.owner is frame and found.is_widened)
        return is_derived or tensor.untyped_storage() in self._widened[frame]

    def expose(self, tensor: Tensor) -> None:
        """From now on NumPy, or a kernel of the user's own, may write to it unseen."""
        if (found := self._found(tensor)) and found.exposed is None:
            found.exposed = _bytes(tensor).clone()

    def _drop_if_stale(self, tensor: Tensor) -> None:
        found = self._found(tensor)
        if found and found.exposed is not None and not torch.equal(found.exposed, _bytes(tensor)):
            self.restarts.add("a write from outside PyTorch")
            self._of[tensor.untyped_storage()] = _Shadows(tensor.dtype)
            self.expose(tensor)

    def _forget(self, tensors: Iterable[Tensor]) -> None:
        for tensor in filter(is_dense, tensors):
            self._of.pop(tensor.untyped_storage(), None)

    def _claim(self, tensor: Tensor, frame: Frame) -> _Shadows:
        found = self._of[tensor.untyped_storage()] = self._found(tensor) or _Shadows(tensor.dtype)
        found.pass_to(frame)
        found.measured.clear()
        self._owned[frame].add(found)
        return found

    def before(self, call: AtenCall, frame: Frame) -> None:
        """Measure what it takes from other modules, and shadow what it will overwrite."""
        self.hand_over(call.tensors, frame)
        for tensor in filter(is_dense, call.written):
            if tensor.untyped_storage() in self._of and not self._found(tensor):
                self._forget([tensor])
                self.restarts.add("a write to a tensor's bits")
        for tensor in filter(is_dense, floats_in(call.written)):
            flats = self._claim(tensor, frame).flats
            for lane in self._lanes:
                if lane not in flats:
                    whole = _whole(tensor)
                    flats[lane] = self._read(lane, whole, whole)

    def after(self, call: AtenCall, result: Any, frame: Frame) -> None:
        inputs = list(floats_in(call.tensors))
        for tensor in call.written:
            if (found := self._found(tensor)) and found.exposed is not None:
                found.exposed = _bytes(tensor).clone()
        if call.name in ALLOCATIONS or not any(True for _ in floats_in([result, call.written])):
            return
        is_computed = computes(call, result)
        if not call.written and not (is_computed and inputs) and not any(map(self._found, inputs)):
            return  # the real values serve every lane
        try:
            is_widened = any(self._is_widened(each, frame) for each in inputs)
            self._follow(*stand_in(call, result), frame, is_widened)
        except (RuntimeError, TypeError, ValueError):  # such as a kernel that takes no float64
            self._forget(call.written)
            if not call.is_random:
                self.restarts.add(call.name)
            return
        if is_computed and not is_widened and self._lanes[-1].narrow:
            for tensor in filter(self._is_narrowed, floats_in(result)):
                self._errors_of(frame).note_size(largest_size(tensor), call.name)

    def _repeat(self, call: AtenCall, frame: Frame) -> dict[Lane, list[Tensor]]:
        """Its floating-point results in each lane."""
        read: dict[object, Tensor] = {}  # both float64 lanes read the same weights

        def shadow(lane: Lane, argument: Any) -> Any:
            if isinstance(argument, torch.dtype) and argument.is_floating_point:
                return lane.dtype
            if not isinstance(argument, torch.Tensor):
                return argument
            if not argument.is_floating_point():
                return argument.clone() if any(argument is each for each in call.written) else argument
            if (held := self._held(lane, argument, frame)) is not None:
                return held
            if (key := (lane.narrow, id(argument))) not in read:
                read[key] = self._read(lane, argument, argument)
            return read[key]

        return {
            lane: list(floats_in(call.with_arguments(partial(shadow, lane)).run())) for lane in self._lanes
        }

    def _follow(self, call: AtenCall, result: Any, frame: Frame, is_widened: bool) -> None:
        if call.is_random or not all(map(is_dense, call.tensors)):
            raise ValueError("No shadow can follow it.")
        made, *rest = (self._repeat(tile, frame) for tile in tiles(call))
        if rest:
            made = {lane: [torch.cat([each[lane][0] for each in (made, *rest)], 1)] for lane in made}
        written = [each.untyped_storage() for each in call.written]
        for position, real in enumerate(floats_in(result)):
            is_written = any(real.untyped_storage() is each for each in written)
            found = self._claim(real, frame)
            found.is_widened = is_widened
            for lane, results in made.items():
                values = results[position]
                if values.shape != real.shape:  # an output that the caller did not ask for
                    continue
                if lane.narrow and not is_widened:
                    values = self._read(lane, values, real)
                if not is_written:
                    found.flats[lane] = _flat(real, values)
                elif values is not results[position]:
                    _like(real, found.flats[lane]).copy_(values)

    def hand_over(self, tensors: Iterable[Tensor], taker: Frame | None) -> None:
        """A module's error is measured on what leaves it: its results, and its children's inputs."""
        for tensor in tensors:
            self._drop_if_stale(tensor)
            found = self._found(tensor)
            view = found and (tensor.shape, tensor.stride(), tensor.storage_offset())
            if not found or not (owner := found.owner) or owner is taker or view in found.measured:
                continue
            if (taker and taker.backward and not owner.backward) or LOCAL not in found.flats:
                continue  # it was only saved for the backward pass
            found.measured.add(view)
            shadows = {lane: _like(tensor, flat) for lane, flat in found.flats.items()}
            narrow = {
                lane.name: self._read(lane, each, tensor) if found.is_widened else each
                for lane, each in shadows.items()
                if lane.narrow
            }
            self._errors_of(owner).add(tensor, shadows[LOCAL], shadows[CARRIED], narrow)

    def close(self, frame: Frame, outputs: Iterable[Tensor]) -> None:
        self.hand_over(
            (each for each in outputs if (found := self._found(each)) and found.owner is frame), None
        )
        self._widened.pop(frame, None)
        for found in self._owned.pop(frame, ()):
            if found.owner is frame:
                found.pass_to(None)

    def total_error(self, tensor: Tensor) -> float | None:
        """Against the float64 run."""
        self._drop_if_stale(tensor)
        found, errors = self._found(tensor), Errors()
        if not found or CARRIED not in found.flats:
            return None
        carried = _like(tensor, found.flats[CARRIED])
        errors.add(tensor, carried, carried, {})
        return errors.share("total") if errors.unit > math.ulp(1.0) else None


_EXPOSING = (torch.Tensor.numpy, torch.Tensor.data_ptr, torch.Tensor.__array__, torch.Tensor.__dlpack__)


class Methods(TorchFunctionMode):  # type: ignore[misc]
    """What never reaches the dispatcher: `x.float()` in a float32 model, and taking a tensor's address."""

    def __init__(self, on_widening: Callable[[Tensor], None], on_exposure: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._on_widening, self._on_exposure = on_widening, on_exposure

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.float or (
            function in (torch.Tensor.to, torch.Tensor.type)
            and any(each is torch.float32 for each in (*args, *(kwargs or {}).values()))
        ):
            self._on_widening(result)
        elif function in _EXPOSING:
            self._on_exposure(args[0])
        return result
