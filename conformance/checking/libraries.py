"""Hand arrays to a user's function in its own library, and take its gradients."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import reduce
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np

from conformance.adapters.interop import to_numpy
from conformance.errors import UsageError, unknown_name
from conformance.references.formats import FORMATS, Array, DType

_GUARD = 256  # elements after an array, where a kernel that lacks a bounds check reads or writes


class NoGradient(Exception):
    """The library cannot differentiate this function."""


def _steps(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def memory_of(array: Array) -> Array:
    """A copy with the array's strides, which may not be negative. NaN fills its gaps and what follows it."""
    span = sum(max(extent - 1, 0) * step for extent, step in zip(array.shape, _steps(array), strict=True))
    blank = np.nan if array.dtype in FORMATS else 0
    memory = np.full(span + 1 + _GUARD, blank, array.dtype)
    np.ndarray(array.shape, array.dtype, memory.view(np.uint8), 0, array.strides)[...] = array
    return memory


class Library:
    name = "numpy"
    has_strides = True
    has_autograd = False
    compiles = False
    devices: tuple[str, ...] = ("cpu",)
    allocators: tuple[str, ...] = ("empty", "empty_like")

    @property
    def module(self) -> Any:
        return importlib.import_module(self.name)

    def place(self, memory: Array, like: Array, device: str) -> tuple[Any, Any]:
        """The memory in this library, and the array in it."""
        return memory, np.ndarray(like.shape, like.dtype, memory.view(np.uint8), 0, like.strides)

    def load(self, array: Array, device: str = "cpu") -> Any:
        return self.place(memory_of(array), array, device)[1]

    def store(self, value: Any) -> Array:
        return np.array(to_numpy(value), order="C")

    def holds(self, dtype: DType) -> bool:
        return True

    def holding(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        """The state in which the library keeps these arrays' dtypes."""
        return nullcontext()

    def gradients(self, function: Callable[..., Any], inputs: Sequence[Any], cotangents: list[Any]) -> Any:
        raise NoGradient(f"{self.name} has no autograd")


class _Torch(Library):
    name = "torch"
    has_autograd = True
    devices = ("cpu", "cuda")
    allocators = ("empty", "empty_like", "empty_strided", "Tensor.new_empty")

    def place(self, memory: Array, like: Array, device: str) -> tuple[Any, Any]:
        torch = self.module
        held = torch.from_numpy(memory.view(np.uint8)).to(device).view(getattr(torch, like.dtype.name))
        return held, held.as_strided(like.shape, _steps(like))

    def gradients(self, function: Callable[..., Any], inputs: Sequence[Any], cotangents: list[Any]) -> Any:
        torch = self.module
        with torch.enable_grad():
            inputs = [each.detach().requires_grad_() for each in inputs]
            try:
                result = function(*inputs)
            except Exception as error:  # the forward cases show what it does without autograd
                raise NoGradient(f"under autograd it raises {type(error).__name__}") from error
        outputs = result if isinstance(result, tuple | list) else [result]
        pairs = zip(outputs, cotangents, strict=False)
        if not (live := [pair for pair in pairs if getattr(pair[0], "requires_grad", False)]):
            raise NoGradient("its result has no grad_fn")
        if any(output.shape != cotangent.shape for output, cotangent in live):
            raise NoGradient("its result has the wrong shape")
        outputs, cotangents = map(list, zip(*live, strict=True))
        try:
            return torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
        except NotImplementedError as error:
            raise NoGradient("its backward pass is not implemented") from error


class _Jax(Library):
    name = "jax"
    has_strides = False
    has_autograd = compiles = True
    devices = ("cpu", "cuda")
    allocators = ()

    def place(self, memory: Array, like: Array, device: str) -> tuple[Any, Any]:
        return memory, self.module.device_put(np.array(like), self.module.devices(device)[0])

    def holds(self, dtype: DType) -> bool:
        return dtype.itemsize < 8 or self.module.config.jax_enable_x64

    def holding(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        needs_x64 = any(each.dtype in (np.float64, np.int32) for each in arrays)
        return self.module.enable_x64(True) if needs_x64 else nullcontext()

    def gradients(self, function: Callable[..., Any], inputs: Sequence[Any], cotangents: list[Any]) -> Any:
        try:
            result, pull = self.module.vjp(function, *inputs)
        except Exception as error:
            raise NoGradient(f"under jax.vjp it raises {type(error).__name__}") from error
        outputs, structure = self.module.tree.flatten(result)
        if [(each.shape, each.dtype) for each in outputs] != [
            (each.shape, each.dtype) for each in cotangents
        ]:
            raise NoGradient("its result has the wrong shape or dtype")
        return pull(structure.unflatten(cotangents))


class _CuPy(Library):
    name = "cupy"
    devices = ("cuda",)

    def place(self, memory: Array, like: Array, device: str) -> tuple[Any, Any]:
        held = self.module.asarray(memory.view(np.uint8))
        return held, self.module.ndarray(like.shape, like.dtype, held.data, like.strides)


LIBRARIES = {each.name: each for each in (Library(), _Torch(), _Jax(), _CuPy())}


def library_named(name: str, device: str | None = None) -> Library:
    """It is imported, so that a fork need not do so."""
    if name not in LIBRARIES:
        raise unknown_name("library", str(name), LIBRARIES)
    library = LIBRARIES[name]
    if device is not None and str(device) not in library.devices:
        raise UsageError(f"{name} has no device {device!r}. It has {' and '.join(library.devices)}.")
    if not find_spec(name):
        raise UsageError(f"{name} is not installed.")
    importlib.import_module(name)
    return library


@contextmanager
def filling_empty_arrays(value: float) -> Iterator[None]:
    """Inside, an array of floats that is allocated without values holds this one."""

    def filled(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def allocate_and_fill(*arguments: Any, **keywords: Any) -> Any:
            array = allocate(*arguments, **keywords)
            # A library's own code fills what it allocates, and may reinterpret the bytes.
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if "float" in str(array.dtype) and caller not in LIBRARIES:
                getattr(array, "detach", lambda: array)()[...] = value
            return array

        return allocate_and_fill

    with ExitStack() as stack:
        for library in (each for each in LIBRARIES.values() if each.name in sys.modules):
            for path in library.allocators:
                *owners, name = path.split(".")
                owner = reduce(getattr, owners, library.module)
                stack.enter_context(patch.object(owner, name, filled(getattr(owner, name))))
        yield
