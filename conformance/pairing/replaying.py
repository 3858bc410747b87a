"""Run any part of the PyTorch graph again, with the port's arrays in place of some of its tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from conformance.adapters.interop import to_numpy
from conformance.auditing.aten import AtenCall, Tensor, tensors_in
from conformance.checking.libraries import LIBRARIES
from conformance.pairing.dataflow import Value, View, ancestry
from conformance.references.formats import Array, DType


class Cut(NamedTuple):
    """The elements of a value that the port has supplied. A fused projection gets them a third at a time."""

    data: Tensor
    known: Tensor
    dtype: DType  # of the port's array


def positions(view: View) -> Tensor:
    """Where in the flat value each of its elements lies."""
    return view.of(torch.arange(prod(view.value.shape)).view(view.value.shape))


@dataclass
class Replay:
    cuts: dict[Value, Cut] = field(default_factory=dict)
    _tensors: dict[Value, Tensor] = field(default_factory=dict)

    def cut(self, view: View, array: Array) -> Replay:
        """The same graph, in which the view holds this array."""
        value, given = view.value, LIBRARIES["torch"].load(np.ascontiguousarray(array).reshape(view.shape))
        data, known = torch.zeros(value.shape, dtype=value.dtype), torch.zeros(value.shape, dtype=torch.bool)
        if old := self.cuts.get(value):
            data, known = old.data.clone(), old.known.clone()
        places = positions(view)
        data.view(-1)[places], known.view(-1)[places] = given.to(value.dtype), True
        earlier = {each: tensor for each, tensor in self._tensors.items() if each.time < value.time}
        return Replay({**self.cuts, value: Cut(data, known, array.dtype)}, earlier)

    def without(self, view: View) -> Replay:
        return Replay({value: cut for value, cut in self.cuts.items() if value is not view.value})

    def covers(self, view: View) -> bool:
        return view.value in self.cuts and bool(view.of(self.cuts[view.value].known).all())

    def _parents(self, value: Value) -> Iterator[Value]:
        if value not in self._tensors:
            yield from (each.value for each in value.sources if not self.covers(each))

    def call(self, value: Value) -> AtenCall:
        """The one that makes the value, on copies of what it would overwrite."""
        assert value.call
        call = value.call.with_arguments(lambda each: self.tensor(each) if isinstance(each, View) else each)
        return call.preserved()

    def _run(self, value: Value) -> Tensor:
        tensor: Tensor = value.constant
        if value.call:
            tensor = list(tensors_in(self.call(value).run()))[value.position]
        if cut := self.cuts.get(value):
            tensor = torch.where(cut.known, cut.data, tensor)
        return tensor.contiguous()

    def tensor(self, view: View) -> Tensor:
        if view.value not in self._tensors:
            if self.covers(view):
                return view.of(self.cuts[view.value].data)
            for value in ancestry(view.value, self._parents):
                if value not in self._tensors:
                    self._tensors[value] = self._run(value)
        return view.of(self._tensors[view.value])

    def array(self, view: View) -> Array:
        return to_numpy(self.tensor(view))
