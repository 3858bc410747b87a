"""The worker's side of an exhaustive sweep. It makes its own inputs, and answers through shared memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Ranges:
    """Calls a function of one float32 array on blocks of consecutive bit patterns."""

    def __init__(self, function: Callable[[Any], Any], block: int, path: str, shape: tuple[int, ...]) -> None:
        """The file's bytes have the axes: slab, block, output, byte."""
        self._function = function
        self._steps = np.arange(block, dtype=np.uint32)
        self._bits = np.empty_like(self._steps)
        self._shared = np.asarray(np.memmap(path, np.uint8, "r+", shape=shape))

    def __call__(self, slab: int, starts: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """Whether each block's outputs are constant. Of those that are, only one element is written."""
        is_constant = np.zeros(self._shared.shape[1:3], bool)
        for slot, start in enumerate(starts):
            # Keeping the last result stops the allocator from handing its pages back after each slab.
            got = self._last = self._function(np.add(self._steps, start, out=self._bits).view(np.float32))
            for output, array in enumerate(got if isinstance(got, (tuple, list)) else [got]):
                bits = array.view(f"u{array.itemsize}")
                same = is_constant[slot, output] = bits[0] == bits[-1] and bits.min() == bits.max()
                kept = bits[:1] if same else bits
                self._shared[slab, slot, output, : kept.nbytes].view(bits.dtype)[:] = kept
        return is_constant
