"""The driver for a real GPU, through CuPy. Everything goes to CuPy's current stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from conformance.references.formats import Array
from conformance.references.gpu.arrays import DeviceArray

# A contraction into a fused multiply-add would break the error-free transforms.
OPTIONS = ("--fmad=false",)


class Cuda:
    def __init__(self, index: int) -> None:
        self.device = cupy.cuda.Device(index)
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}

    def describe(self) -> dict[str, str]:
        runtime = cupy.cuda.runtime
        major, rest = divmod(runtime.driverGetVersion(), 1000)
        return {
            "card": runtime.getDeviceProperties(self.device.id)["name"].decode(),
            "driver": f"CUDA {major}.{rest // 10}",
        }

    def allocate(self, size: int) -> tuple[Any, int]:
        with self.device:
            memory = cupy.empty(size, np.uint8)
        return memory, memory.data.ptr

    def upload(self, content: Array) -> tuple[Any, int]:
        with self.device:
            memory = cupy.asarray(content, blocking=True)  # the host's copy may go at once
        return memory, memory.data.ptr

    def download(self, owner: Any) -> Array:
        with self.device:
            return owner.get()

    def free_bytes(self) -> int:
        with self.device:
            return self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def export(self, array: DeviceArray) -> Any:
        start = array.owner.data + (array.address - array.owner.data.ptr)
        with self.device:
            return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def launch(self, source: str, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        with self.device:
            if (source, name) not in self._kernels:
                if source not in self._modules:
                    self._modules[source] = cupy.RawModule(code=source, options=OPTIONS)
                self._kernels[source, name] = self._modules[source].get_function(name)
            self._kernels[source, name]((blocks,), (threads,), tuple(map(np.int64, words)))
