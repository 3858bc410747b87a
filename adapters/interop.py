"""Read any supported library's array as a NumPy array."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .wire import dtype_named


def to_numpy(array: Any) -> NDArray[Any]:
    """The same dtype, shape and strides. Host memory is shared wherever the library allows it."""
    # An array of a framework can exist only if the framework has been imported.
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return _from_torch(torch, array)
    if cupy and isinstance(array, cupy.ndarray):
        return np.asarray(array.get(order="A"))
    return np.asarray(array)


def _from_torch(torch: Any, tensor: Any) -> NDArray[Any]:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.asarray(tensor.numpy())
    # PyTorch exports only NumPy's own dtypes, so the others travel as integers of the same width.
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(bits.numpy().view(dtype_named(name)))
