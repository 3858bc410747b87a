"""The side that runs the function: arrays into its library, and results back."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conformance.calls import leaves
from conformance.checking.libraries import LIBRARIES, Library, NoGradient
from conformance.references.formats import FORMATS, Array
from conformance.workers import Outcome

Slot = int | str  # a position or a keyword
NO_DEVICE = "its input could not be put on the GPU"
_ARRAY_TYPES = {"torch": "Tensor", "jax": "Array", "cupy": "ndarray"}


class Request(NamedTuple):
    library: str
    device: str
    values: Mapping[Slot, Any]
    wrt: Sequence[Slot] = ()
    cotangent: Array | None = None


@dataclass(frozen=True)
class Returned(Outcome):
    arrays: Sequence[Array] = ()
    library: str = "numpy"  # of the result
    warnings: frozenset[str] = frozenset()


def _library_of(value: Any) -> str:
    loaded = ((name, getattr(sys.modules.get(name), kind, ())) for name, kind in _ARRAY_TYPES.items())
    return next((name for name, kind in loaded if isinstance(value, kind)), "numpy")


def _stored(library: Library, value: Any) -> Array | None:
    array = library.store(value)
    return array if array.dtype in FORMATS or array.dtype.kind in "iub" else None


def serve(function: Callable[..., Any], request: Request) -> Outcome:
    library = LIBRARIES[request.library]

    def load(value: Any) -> Any:
        if isinstance(value, np.dtype):
            return getattr(library.module, value.name, value)
        return library.load(value, request.device) if isinstance(value, np.ndarray) else value

    def call(*changed: Any) -> list[Any]:
        given = loaded | dict(zip(request.wrt, changed, strict=False))
        positions = sorted(slot for slot in given if isinstance(slot, int))
        keywords = {slot: value for slot, value in given.items() if isinstance(slot, str)}
        return list(leaves(function(*(given[slot] for slot in positions), **keywords)))

    # Only float64 may change a library's mode, so that the dtypes that it gives are those that users get.
    wide = [each for each in request.values.values() if getattr(each, "dtype", None) == np.float64]
    with library.holding(wide):
        try:
            loaded = {slot: load(value) for slot, value in request.values.items()}
        except (RuntimeError, AssertionError):  # as CuPy and PyTorch say that there is no GPU
            if request.device == "cpu":
                raise
            return Outcome("skipped", message=NO_DEVICE)
        with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="warn"):
            results = call()
        arrays = [_stored(library, each) for each in results]
        if not arrays or arrays[0] is None:
            what = "nothing" if not results else "None" if results[0] is None else type(results[0]).__name__
            return Outcome("skipped", message=f"it returns {what} instead of an array of real numbers")
        if request.cotangent is not None:
            if request.cotangent.size != arrays[0].size:
                return Outcome("skipped", message="its result has another shape than the operator's")
            cotangent = load(request.cotangent.reshape(arrays[0].shape).astype(arrays[0].dtype))
            inputs = [loaded[slot] for slot in request.wrt]
            try:
                gradients = library.gradients(lambda *changed: call(*changed)[0], inputs, [cotangent])
            except NoGradient as reason:
                return Outcome("skipped", message=str(reason))
            arrays = [_stored(library, each) for each in gradients]
    return Returned(
        "returned",
        arrays=[each for each in arrays if each is not None],
        library=_library_of(results[0]),
        warnings=frozenset(str(each.message) for each in caught or ()),
    )
