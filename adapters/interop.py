"""Read any supported library's array as a NumPy array, or where it lies on a GPU, as a CuPy one."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .wire import dtype_named

_CUDA_MEMORY = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged


def to_numpy(array: Any) -> NDArray[Any]:
    """The same dtype, shape and strides. Host memory is shared wherever the library allows it."""
    # An array of a framework can exist only if the framework has been imported.
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return _from_torch(torch, array)
    if cupy and isinstance(array, cupy.ndarray):
        return np.asarray(array.get(order="A"))
    return np.asarray(array)


def gpu_index(array: Any) -> int | None:
    """Which CUDA device holds the array, if any does."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    try:
        kind, index = array.__dlpack_device__()
    except (BufferError, ValueError):  # spread over several devices, or on one that DLPack has no name for
        return None
    return int(index) if kind in _CUDA_MEMORY else None


def to_cupy(array: Any) -> Any:
    """The same memory. DLPack makes CuPy's current stream wait for the work that fills it."""
    import cupy

    torch = sys.modules.get("torch")
    if isinstance(array, cupy.ndarray):
        return array
    byte, name = np.uint8, str(array.dtype).removeprefix("torch.")
    if torch and isinstance(array, torch.Tensor):
        array, byte = array.detach().resolve_conj().resolve_neg(), torch.uint8
    with cupy.cuda.Device(gpu_index(array)):
        if name.startswith("float8"):  # which CuPy holds, but does not take from DLPack
            return cupy.from_dlpack(array.view(byte)).view(dtype_named(name))
        return cupy.from_dlpack(array)


def _from_torch(torch: Any, tensor: Any) -> NDArray[Any]:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.asarray(tensor.numpy())
    # PyTorch exports only NumPy's own dtypes, so the others travel as integers of the same width.
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(bits.numpy().view(dtype_named(name)))
