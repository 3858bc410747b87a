"""What crosses the process boundary: JSON, raw buffers with their strides, and a progress mark."""

import functools
import importlib
import json
import mmap
import socket
import struct
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_SIZES = struct.Struct("<QQ")  # of the JSON and of the payload
_ALIGNMENT = 64  # vector kernels peel by address, so a chance alignment could change the bits
_JOIN_BELOW = 1 << 20  # under this many bytes a copy is cheaper than more system calls


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's own dtypes first, so that ml_dtypes is needed only for the formats that it adds."""
    try:
        return np.dtype(name)
    except TypeError:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
        return np.dtype(scalar)


@functools.cache
def _dtype_code(dtype: np.dtype[Any]) -> str:
    if dtype.type.__module__.startswith("ml_dtypes"):
        return dtype.name
    if dtype.kind not in "biufc":
        raise TypeError(f"expected an array of numbers, not of dtype {dtype}")
    return dtype.str


def _span(array: NDArray[Any]) -> tuple[Bytes, int]:
    """The memory from the lowest element to the highest, gaps included, and the first element's offset."""
    if array.flags.forc:
        return array.ravel("K").view(np.uint8), 0
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    size = sum(map(abs, reaches)) + array.itemsize
    memory = np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,))
    return memory, -sum(reach for reach in reaches if reach < 0)


class Payload:
    """The buffers of one outgoing message."""

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.size = 0

    def add(self, value: Any) -> Any:
        """Take an array, or tuples and lists of them, and return the JSON that `unpack` needs."""
        if isinstance(value, (tuple, list)):
            return {"tuple" if isinstance(value, tuple) else "list": [self.add(item) for item in value]}
        array = np.asarray(value)
        code = _dtype_code(array.dtype)
        memory, first = _span(array)
        place = [code, array.shape, array.strides, self.size + first]
        padding = -memory.size % _ALIGNMENT
        self.chunks += memory.data, bytes(padding)
        self.size += memory.size + padding
        return place


def unpack(place: Any, payload: Bytes) -> Any:
    """Writable views of the payload. No two of them share memory."""
    if isinstance(place, dict):
        ((kind, items),) = place.items()
        values = [unpack(item, payload) for item in items]
        return tuple(values) if kind == "tuple" else values
    code, shape, strides, offset = place
    return np.ndarray(shape, dtype_named(code), payload, offset, strides)


def send(channel: socket.socket, header: Any, payload: Payload | None = None) -> None:
    payload = payload or Payload()
    text = json.dumps(header).encode()
    chunks = [_SIZES.pack(len(text), payload.size) + text, *payload.chunks]
    for chunk in [b"".join(chunks)] if payload.size < _JOIN_BELOW else chunks:
        channel.sendall(chunk)


def receive(channel: socket.socket) -> tuple[Any, Bytes]:
    """Raises EOFError when the other side has gone."""
    text_size, size = _SIZES.unpack(_fill(channel, bytearray(_SIZES.size)))
    header = json.loads(_fill(channel, bytearray(text_size)))
    room = np.empty(size + 2 * _ALIGNMENT, np.uint8)  # NumPy refuses to view an empty buffer
    payload = room[-room.ctypes.data % _ALIGNMENT :]
    _fill(channel, payload[:size])
    return header, payload


def _fill(channel: socket.socket, buffer: Any) -> Any:
    rest = memoryview(buffer)
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return buffer


class Progress:
    """Which value set the worker is on, and since when.

    It lies in shared memory, so it survives a crash and costs no message.
    """

    PREPARING = -1
    _RECORD = struct.Struct("qd")
    SIZE = _RECORD.size

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, self.SIZE)

    def mark(self, index: int) -> None:
        # Not pack_into: it zeroes the record first, and a reader could take that for a very old mark.
        self._memory[:] = self._RECORD.pack(index, time.monotonic())

    def read(self) -> tuple[int, float]:
        index, since = self._RECORD.unpack(self._memory[:])
        return index, since
