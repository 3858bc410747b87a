"""Binders for functions that take fewer forms of `axis` than NumPy's do."""

from dataclasses import replace

from ..binding import Binder, Binding, Call, Native, resolve_axes

TORCH_NAMES = {"axis": "dim", "keepdims": "keepdim", "ddof": "correction"}


def flattens(
    native: Native, default_axis: int | None = None, *, negative: bool = True, flat: str = "x.flatten()"
) -> Binder:
    """For a scan or a sort whose axis cannot be None, or unless `negative`, count from the end."""

    def bind(call: Call) -> Binding:
        axis = call.params.get("axis", default_axis)
        if axis is None:
            return native.bind(call, {**call.params, "axis": 0}, [flat])
        if negative:
            return native(call)
        return native.bind(call, {**call.params, "axis": resolve_axes(axis, len(call.array().shape))[0]})

    return bind


def one_axis(native: Native, suffix_along_axis: str = "") -> Binder:
    """For a reduction of the whole array or along one axis, which keeps dimensions only in the latter."""

    def bind(call: Call) -> Binding:
        axis = call.params.get("axis")
        if axis is None:
            kept = f".reshape({(1,) * len(call.array().shape)})" if call.params.get("keepdims") else ""
            return replace(native, suffix=native.suffix + kept).bind(call, call.but("axis", "keepdims"))
        if isinstance(axis, tuple):
            if len(axis) != 1:
                native.refuse("tuple of axes")
            (axis,) = axis
        return replace(native, suffix=suffix_along_axis + native.suffix).bind(
            call, {**call.params, "axis": axis}
        )

    return bind


def single_axis(native: Native) -> Binder:
    """For a function that works along one axis, and never on the whole array."""

    def bind(call: Call) -> Binding:
        if call.params.get("axis", -1) is None:
            native.refuse("axis=None")
        return (one_axis(native) if call.has("axis") else native)(call)

    return bind


def every_axis(native: Native) -> Binder:
    """For a reduction whose axis cannot be None."""

    def bind(call: Call) -> Binding:
        if call.params.get("axis") is not None:
            return native(call)
        return native.bind(call, {**call.params, "axis": tuple(range(len(call.array().shape)))})

    return bind
