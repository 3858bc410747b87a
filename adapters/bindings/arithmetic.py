"""Arithmetic, rounding and casts."""

from ..binding import ML_DTYPES, Binder, Binding, Call, Native, Source, Unsupported, absent


def _astype(np: str, formats: str) -> Binder:
    """`formats` is the module that has the dtypes which NumPy lacks."""

    def bind(call: Call) -> Binding:
        dtype = call.params["dtype"]
        return Binding(f"x.astype({formats if dtype in ML_DTYPES else np}.{dtype})")

    return bind


def _numpy_like(library: str, np: str, formats: str = "ml_dtypes") -> dict[str, Binder]:
    return {
        **absent(library, "lerp quantize"),
        "cast": _astype(np, formats),
        "clip": lambda call: Native(f"{np}.clip").spelt(
            f"{np}.clip(x, {call.source('min')}, {call.source('max')})"
        ),
        "reciprocal": Native(f"{np}.reciprocal", floats_only=True),  # "not designed to work with integers"
    }


NUMPY = _numpy_like("numpy", "np")
CUPY = _numpy_like("cupy", "cp")
JAX = _numpy_like("jax", "jnp", "jnp") | {"reciprocal": Native("jnp.reciprocal")}

_QUANTIZED = {"int8": "torch.qint8", "uint8": "torch.quint8", "int32": "torch.qint32"}


def _torch_clip(call: Call) -> Binding:
    native = Native("torch.clamp")
    kinds = {name in call.operands for name in ("min", "max") if call.has(name)}
    if len(kinds) != 1:
        native.refuse("number beside a tensor" if kinds else "call without a bound")
    return native(call)


def _torch_quantize(call: Call) -> Binding:
    native = Native("torch.quantize_per_tensor", dtypes=("float32",), suffix=".int_repr()")
    dtype = call.params.get("dtype", "int8")
    if dtype not in _QUANTIZED:
        native.refuse(dtype)
    return native.bind(call, {"zero_point": 0, **call.params, "dtype": Source(_QUANTIZED[dtype])})


def _torch_round(call: Call) -> Binding:
    if "decimals" in call.params and not call.array().is_float:
        raise Unsupported(f"torch.round takes no decimals for {call.array().dtype}")
    return Native("torch.round")(call)


TORCH: dict[str, Binder] = {
    **{
        name: Native(f"torch.{name}", arrays=("x", "y"))
        for name in ("hypot", "ldexp", "logaddexp", "maximum", "minimum", "nextafter")
    },
    "cast": lambda call: Binding(f"x.to(torch.{call.params['dtype']})"),
    "clip": _torch_clip,
    "fmod": Native("torch.fmod", arrays=("x",)),
    "frexp": Native("torch.frexp", floats_only=True),
    "lerp": Native("torch.lerp", floats_only=True, arrays=("x", "y")),
    "power": Native("torch.pow"),
    "quantize": _torch_quantize,
    "rint": Native("torch.round"),
    "round": _torch_round,
}
