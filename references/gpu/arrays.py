"""A strided array in a GPU's memory, with as much of NumPy's interface as the engine uses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.references.ball import Shape
from conformance.references.formats import Array, DType

if TYPE_CHECKING:
    from conformance.references.gpu.card import Card

Tables = dict[int, Array]  # for some axes, the positions to use


@dataclass(frozen=True, eq=False)
class DeviceArray:
    home: Card
    owner: Any  # keeps the memory alive
    address: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def flat(self) -> DeviceArray:
        return self.reshape((self.size,))

    def viewed(self, view: Callable[[Array], Array]) -> DeviceArray:
        """NumPy works out a view's strides on a stand-in, whose elements are never read."""
        stand_in = as_strided(np.empty(1, f"u{self.itemsize}"), self.shape, self.strides, writeable=False)
        seen = view(stand_in)
        moved = seen.ctypes.data - stand_in.ctypes.data
        return DeviceArray(self.home, self.owner, self.address + moved, seen.shape, seen.strides, self.dtype)

    def transpose(self, axes: Sequence[int]) -> DeviceArray:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return DeviceArray(self.home, self.owner, self.address, shape, strides, self.dtype)

    def reshape(self, shape: Sequence[int]) -> DeviceArray:
        if shape == self.shape:
            return self
        try:
            return self.viewed(lambda each: each.reshape(shape, copy=False))
        except ValueError:
            return self.copy().viewed(lambda each: each.reshape(shape, copy=False))

    def copy(self) -> DeviceArray:
        """In C order."""
        result = self.home.empty(self.shape, self.dtype)
        self.home.copy(self, result, self.shape)
        return result

    def _indexed(self, index: Any) -> tuple[DeviceArray, Tables, Shape]:
        """Arrays among the indices pick along their own axes, as with `np.ix_`."""
        parts = index if isinstance(index, tuple) else (index,)
        tables = {axis: part.ravel() for axis, part in enumerate(parts) if isinstance(part, np.ndarray)}
        basic = [slice(None) if axis in tables else part for axis, part in enumerate(parts)]
        # Without an ellipsis, integers alone would read an element.
        view = self.viewed(lambda each: each[tuple(basic) if ... in basic else (*basic, ...)])
        return (
            view,
            tables,
            tuple(len(tables[a]) if a in tables else extent for a, extent in enumerate(view.shape)),
        )

    def __getitem__(self, index: Any) -> DeviceArray:
        view, tables, shape = self._indexed(index)
        if not tables:
            return view
        result = self.home.empty(shape, self.dtype)
        self.home.copy(view, result, shape, source_tables=tables)
        return result

    def __setitem__(self, index: Any, values: Array) -> None:
        view, tables, shape = self._indexed(index)
        source = self.home.put(values)
        assert (source.shape, source.dtype) == (shape, self.dtype)
        self.home.copy(source, view, shape, target_tables=tables)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        content = np.empty(self.shape, self.dtype)
        if self.size:
            steps = zip(self.shape, self.strides, content.strides, strict=True)
            dense = self if all(extent == 1 or own == due for extent, own, due in steps) else self.copy()
            self.home.driver.download(dense.address, content)
        return np.asarray(content, dtype)


class Postponed:
    """An array of a comparison whose summary is known. It takes memory only once its elements are read."""

    def __init__(self, home: Card, make: Callable[[], Array], largest: float = math.nan) -> None:
        self.home, self._make, self.largest = home, make, largest

    @cached_property
    def _array(self) -> DeviceArray:
        return self.home.put(self._make())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __getitem__(self, index: Any) -> DeviceArray:
        return self._array[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._array, dtype)
