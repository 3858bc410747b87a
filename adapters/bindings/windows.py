"""Resizing, pooling, grids and searches."""

import math
from dataclasses import replace

from ..binding import Binder, Binding, Call, Native, Unsupported, absent
from ..dialect import common_float
from .axes import TORCH_NAMES, flattens


def _resized(call: Call) -> tuple[int, ...]:
    size = call.params["size"]
    return (*call.array().shape[: -len(size)], *size)


def _grids(np: str) -> dict[str, Binder]:
    def bind(call: Call) -> Binding:
        return Native(f"{np}.{call.operator}").bind(call, call.with_dtype_from(np))

    return {"arange": bind, "linspace": bind}


def _zoom(scipy: str, order: int) -> Binder:
    # It has no float16, and every value passes through a float64.
    native = Native(
        f"{scipy}.ndimage.zoom", lacks_dtypes=("float16", "int64", "uint64"), lacks={"antialias": False}
    )

    def bind(call: Call) -> Binding:
        shape = call.array().shape
        if 0 in shape:
            native.refuse("empty array")
        # It rounds n * zoom to the new length, and then works from the two lengths.
        zoom = tuple(new / old for new, old in zip(_resized(call), shape, strict=True))
        corners = call.params.get("align_corners", False)
        return native.bind(call, {"zoom": zoom, "order": order, "mode": "nearest", "grid_mode": not corners})

    return bind


def _numpy_like(library: str, np: str, scipy: str) -> dict[str, Binder]:
    return {
        **absent(library, "avg_pool2d"),
        **_grids(np),
        "interp": Native(f"{np}.interp", dtypes=("float64",)),  # it widens every other dtype
        "resize_linear": _zoom(scipy, order=1),
        "resize_nearest": _zoom(scipy, order=0),
    }


NUMPY = _numpy_like("numpy", "np", "scipy")
CUPY = _numpy_like("cupy", "cp", "cupyx.scipy")


def _torch_resize(call: Call) -> Binding:
    """F.interpolate wants a batch and channels before the axes that it resizes."""
    shape, rank = call.array().shape, len(call.params["size"])
    nearest = call.operator == "resize_nearest"
    native = Native("F.interpolate", floats_only=not nearest, lacks={} if rank == 2 else {"antialias": False})
    if rank > 3:
        native.refuse("more than three axes")
    params = {
        **call.params,
        "mode": "nearest-exact" if nearest else ("linear", "bilinear", "trilinear")[rank - 1],
    }
    if len(shape) == rank + 2:
        return native.bind(call, params)
    batched = f"x.reshape({(1, math.prod(shape[:-rank]), *shape[-rank:])})"
    return replace(native, suffix=f".reshape({_resized(call)})").bind(call, params, [batched])


def _torch_linspace(call: Call) -> Binding:
    native = Native("torch.linspace", {"num": "steps"}, lacks={"endpoint": True}, needs={"num": 50})
    if call.wrt:
        raise Unsupported("torch.linspace has no gradient")
    if any(call.array(name).is_float for name in call.operands) and not call.has("dtype"):
        # It would take its default dtype even beside a tensor.
        call = replace(call, params={**call.params, "dtype": common_float(call.dtypes)})
    return native.bind(call, call.with_dtype_from("torch") | _torch_device(call))


def _torch_device(call: Call) -> dict[str, str]:
    """A function without an array to follow has to be told."""
    return {} if call.device == "cpu" else {"device": call.device}


TORCH: dict[str, Binder] = {
    **absent("torch", "interp"),
    "arange": lambda call: Native("torch.arange").bind(
        call, call.with_dtype_from("torch") | _torch_device(call)
    ),
    "avg_pool2d": Native("F.avg_pool2d", floats_only=True),
    "linspace": _torch_linspace,
    "resize_linear": _torch_resize,
    "resize_nearest": _torch_resize,
    "sort": flattens(Native("torch.sort", TORCH_NAMES, suffix=".values"), default_axis=-1),
}


def _jax_resize(method: str) -> Binder:
    native = Native("jax.image.resize", lacks={"align_corners": False})
    return lambda call: native.bind(call, {"shape": _resized(call), "method": method, **call.but("size")})


JAX: dict[str, Binder] = {
    **absent("jax", "avg_pool2d"),
    **_grids("jnp"),
    "resize_linear": _jax_resize("linear"),
    "resize_nearest": _jax_resize("nearest"),
}
