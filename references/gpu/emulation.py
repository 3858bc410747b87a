"""A driver with no GPU behind it: g++ builds the same CUDA source, and the host runs its threads in turn."""

from __future__ import annotations

import ctypes
import hashlib
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from conformance.references.cpu.llvm import cache_folder
from conformance.references.formats import Array
from conformance.references.gpu.arrays import DeviceArray

_SHIM = files(__package__).joinpath("shim.h").read_text()
_COMMAND = ["g++", "-x", "c++", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-w"]
_MOST_BLOCKS = 5  # so that threads have to stride through large grids
_POISON = 0xA5


@cache
def _launcher(source: str, name: str, count: int) -> Callable[..., None]:
    text = f"{_SHIM}\n{source}\nLAUNCHER({name}({', '.join(f'w[{n}]' for n in range(count))}))\n"
    library = cache_folder() / "emulated" / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            subprocess.run(
                [*_COMMAND, "-", "-o", Path(folder, "draft.so")], input=text, text=True, check=True
            )
            Path(folder, "draft.so").replace(library)
    launch = ctypes.CDLL(str(library)).launch
    launch.argtypes, launch.restype = [ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p], None
    return launch


class Emulator:
    """It counts what a real card would hold and send back, and remembers every source that it ran."""

    def __init__(self, capacity: int = 2**40) -> None:
        self.capacity, self.held, self.peak, self.downloaded = capacity, 0, 0, 0
        self.sources: set[str] = set()

    def describe(self) -> dict[str, str]:
        return {"card": "none: the CUDA source was built for the host", "driver": "none"}

    def allocate(self, size: int) -> tuple[Any, int]:
        if size > self.free_bytes():
            raise MemoryError(f"Out of memory allocating {size:,} bytes.")
        memory = np.full(size, _POISON, np.uint8)
        self._count(size)
        weakref.finalize(memory, self._count, -size)
        return memory, memory.ctypes.data

    def _count(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)

    def upload(self, address: int, content: Array) -> None:
        ctypes.memmove(address, content.ctypes.data, content.nbytes)

    def download(self, address: int, content: Array) -> None:
        self.downloaded += content.nbytes
        ctypes.memmove(content.ctypes.data, address, content.nbytes)

    def free_bytes(self) -> int:
        return self.capacity - self.held

    def export(self, array: DeviceArray) -> Any:
        return array

    def launch(self, source: str, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        self.sources.add(source)
        arguments = np.array(words, np.int64)
        _launcher(source, name, len(words))(min(blocks, _MOST_BLOCKS), threads, arguments.ctypes.data)
