"""The driver for a real GPU, through CuPy. Everything goes to CuPy's current stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from conformance.references.formats import Array
from conformance.references.gpu.arrays import DeviceArray

# A contraction into a fused multiply-add would break the error-free transforms.
OPTIONS = ("--fmad=false",)
_OUT_OF_MEMORY = 2  # for the runtime and for the driver


class Cuda:
    def __init__(self, index: int) -> None:
        self.index = index
        self._modules: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Any] = {}

    @contextmanager
    def _stream(self) -> Iterator[int]:
        """Make the card current. A context and a kernel's code take memory too, outside CuPy's pool."""
        try:
            with cupy.cuda.Device(self.index):
                yield cupy.cuda.get_current_stream().ptr
        except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError("The GPU is out of memory.") from error
            raise

    def describe(self) -> dict[str, str]:
        major, rest = divmod(runtime.driverGetVersion(), 1000)
        return {
            "card": runtime.getDeviceProperties(self.index)["name"].decode(),
            "driver": f"CUDA {major}.{rest // 10}",
        }

    def allocate(self, size: int) -> tuple[Any, int]:
        with self._stream():
            memory = cupy.cuda.alloc(size)
        return memory, memory.ptr

    def upload(self, address: int, content: Array) -> None:
        # CUDA has read ordinary memory when this returns. Pinned memory is a caller's, and outlasts the call.
        with self._stream() as stream:
            runtime.memcpyAsync(address, content.ctypes.data, content.nbytes, runtime.memcpyDefault, stream)

    def download(self, address: int, content: Array) -> None:
        with self._stream() as stream:
            runtime.memcpyAsync(content.ctypes.data, address, content.nbytes, runtime.memcpyDefault, stream)
            runtime.streamSynchronize(stream)

    def free_bytes(self) -> int:
        with self._stream():
            pool = cupy.get_default_memory_pool()
            free, limit = runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def export(self, array: DeviceArray) -> Any:
        with self._stream():
            start = array.owner + (array.address - array.owner.ptr)
            return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def launch(self, source: str, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        with self._stream():
            if (source, name) not in self._kernels:
                if source not in self._modules:
                    self._modules[source] = cupy.RawModule(code=source, options=OPTIONS)
                self._kernels[source, name] = self._modules[source].get_function(name)
            self._kernels[source, name]((blocks,), (threads,), tuple(map(np.int64, words)))
