"""Reductions, order statistics and scans."""

from dataclasses import replace

from ..binding import Binder, Binding, Call, Native, Source, Unsupported, absent
from .axes import TORCH_NAMES, every_axis, flattens, one_axis

NO_MASK = {"where": None}
OLD_METHODS = {"method": ("linear", "lower", "higher", "midpoint", "nearest")}


def _in_own_dtype(np: str, name: str) -> Binder:
    """Unless asked, these widen every float to float64."""

    def bind(call: Call) -> Binding:
        own = {"dtype": Source(f"{np}.{call.array().dtype}")} if call.array().is_float else {}
        return whole_ddof(Native(f"{np}.{name}"), call).bind(call, {**call.params, **own})

    return bind


def whole_ddof(native: Native, call: Call) -> Native:
    if not isinstance(call.params.get("ddof", 0), int):
        native.refuse("fractional ddof")
    return native


def _numpy_like(np: str, scipy: str) -> dict[str, Binder]:
    return {
        "corrcoef": _in_own_dtype(np, "corrcoef"),
        "cov": _in_own_dtype(np, "cov"),
        "cummax": flattens(Native(f"{np}.maximum.accumulate")),
        "histogram": Native(f"{np}.histogram", suffix="[0]"),
        "logcumsumexp": flattens(Native(f"{np}.logaddexp.accumulate", floats_only=True)),
        "logsumexp": Native(f"{scipy}.special.logsumexp"),
        "vector_norm": Native(f"{np}.linalg.vector_norm"),
    }


NUMPY = _numpy_like("np", "scipy")

CUPY: dict[str, Binder] = {
    **_numpy_like("cp", "cupyx.scipy"),
    **absent("cupy", "cummax logcumsumexp"),  # its ufuncs accumulate only sums and products
    **{name: Native(f"cp.{name}", lacks=NO_MASK) for name in ("sum", "mean", "var", "std")},
    "quantile": Native("cp.quantile", choices=OLD_METHODS),
}


def _torch(name: str, *, floats_only: bool = False, suffix: str = "") -> Native:
    return Native(f"torch.{name}", TORCH_NAMES, floats_only, suffix, lacks=NO_MASK)


def _needs_dim_for_keepdim(native: Native) -> Binder:
    return lambda call: native.bind(call, {"axis": None, **call.params} if call.params else {})


def _torch_quantile(name: str) -> Binder:
    names = {**TORCH_NAMES, "method": "interpolation"}
    return one_axis(Native(f"torch.{name}", names, dtypes=("float32", "float64"), choices=OLD_METHODS))


def _torch_rows_are_variables(call: Call) -> Binding:
    turned = len(call.array().shape) == 2 and not call.params.get("rowvar", True)
    native = whole_ddof(_torch(call.operator), call)
    return native.bind(call, call.but("rowvar"), ["x.T" if turned else "x"])


def _torch_histogram(call: Call) -> Binding:
    if call.device != "cpu":
        raise Unsupported("torch.histogram runs only on the CPU")
    return _torch("histogram", floats_only=True, suffix=".hist.long()")(call)


def _torch_trapezoid(call: Call) -> Binding:
    return _torch("trapezoid").bind(call, call.but("dx") if call.has("x") else call.but("x"))


TORCH: dict[str, Binder] = {
    **absent("torch", "ptp nanvar nanstd nanmax nanmin"),
    "corrcoef": _torch_rows_are_variables,
    "cov": _torch_rows_are_variables,
    "cummax": flattens(_torch("cummax", suffix=".values")),
    "cumprod": flattens(_torch("cumprod")),
    "cumsum": flattens(_torch("cumsum")),
    "histogram": _torch_histogram,
    "logcumsumexp": flattens(_torch("logcumsumexp", floats_only=True)),
    "logsumexp": every_axis(_torch("logsumexp")),
    "max": every_axis(_torch("amax")),
    "mean": _needs_dim_for_keepdim(_torch("mean", floats_only=True)),
    "median": one_axis(_torch("median"), ".values"),
    "min": every_axis(_torch("amin")),
    "nanmean": _torch("nanmean", floats_only=True),
    "nanmedian": one_axis(_torch("nanmedian"), ".values"),
    "nanquantile": _torch_quantile("nanquantile"),
    "prod": one_axis(_torch("prod")),
    "quantile": _torch_quantile("quantile"),
    "std": _torch("std", floats_only=True),
    "sum": _needs_dim_for_keepdim(_torch("sum")),
    "trapezoid": _torch_trapezoid,
    "var": _torch("var", floats_only=True),
    "vector_norm": _torch("linalg.vector_norm", floats_only=True),
}

_JAX_QUANTILE = Native("jnp.quantile", choices=OLD_METHODS)

JAX: dict[str, Binder] = {
    "cov": lambda call: whole_ddof(Native("jnp.cov"), call)(call),
    "cummax": flattens(Native("jax.lax.cummax"), negative=False),
    "histogram": Native("jnp.histogram", suffix="[0].astype(jnp.int64)"),
    "logcumsumexp": flattens(Native("jax.lax.cumlogsumexp", floats_only=True), negative=False),
    "logsumexp": Native("jax.scipy.special.logsumexp"),
    "nanquantile": replace(_JAX_QUANTILE, function="jnp.nanquantile"),
    "quantile": _JAX_QUANTILE,
    "vector_norm": Native("jnp.linalg.vector_norm"),
}
