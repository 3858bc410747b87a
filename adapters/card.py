"""Ask NVIDIA's driver about the card. This takes next to no time where there is none."""

import ctypes
import functools
from typing import NamedTuple

_OUT_OF_MEMORY = 2  # the driver's status


class NoCard(Exception):
    """The message says what is missing."""


class Card(NamedTuple):
    name: str
    memory: int  # bytes
    driver: str

    def describe(self) -> dict[str, str]:
        return {"card": f"{self.name}, {self.memory / 2**30:.0f} GiB", "driver": self.driver}


@functools.cache
def first_card() -> Card:
    """The one that every library uses unless told otherwise. Asking takes none of its memory."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoCard("no NVIDIA driver is installed") from None
    device, version, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name = ctypes.create_string_buffer(256)
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetName(name, len(name), device)
        or cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        or cuda.cuDriverGetVersion(ctypes.byref(version))
    )
    if status:
        raise NoCard(f"the NVIDIA driver finds no GPU (CUDA error {status})")
    supported = f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    return Card(name.value.decode(), memory.value, ", ".join(filter(None, [_release(), supported])))


def is_full() -> bool:
    """Whether the card has no room for this process's context. If it has, the process keeps one."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    device, context = ctypes.c_int(), ctypes.c_void_p()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    )
    return bool(status == _OUT_OF_MEMORY)


def _release() -> str:
    """The driver's own number, which only its management library knows. A container may lack that."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ""
    release = ctypes.create_string_buffer(80)
    if not nvml.nvmlInit_v2():
        nvml.nvmlSystemGetDriverVersion(release, len(release))
        nvml.nvmlShutdown()
    return release.value.decode()
