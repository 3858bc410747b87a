"""Elementary and special functions, and activations."""

from ..binding import Binder, Binding, Call, Native, absent

_SPECIAL = ("erf", "erfc", "erfinv", "ndtr", "logit", "xlogy", "gammaln", "digamma")
_ONLY_IN_NETWORKS = "relu leaky_relu elu selu gelu silu mish softplus hardswish hardtanh"


def _numpy_like(library: str, scipy: str) -> dict[str, Binder]:
    names = {name: name for name in _SPECIAL} | {"sigmoid": "expit", "log_sigmoid": "log_expit"}
    return {
        **absent(library, f"rsqrt {_ONLY_IN_NETWORKS}"),
        # These have no float16 loop, and would widen it.
        **{ours: Native(f"{scipy}.special.{its}", lacks_dtypes=("float16",)) for ours, its in names.items()},
    }


NUMPY = _numpy_like("numpy", "scipy")
CUPY = _numpy_like("cupy", "cupyx.scipy")

TORCH: dict[str, Binder] = {
    **absent("torch", "cbrt"),
    **{name: Native(f"F.{name}", floats_only=name != "relu") for name in _ONLY_IN_NETWORKS.split()},
    "arctan2": Native("torch.arctan2", arrays=("x", "y")),
    "gammaln": Native("torch.special.gammaln"),
    "log_sigmoid": Native("F.logsigmoid", floats_only=True),
    "ndtr": Native("torch.special.ndtr"),
}


def _jax_gelu(call: Call) -> Binding:
    return Native("jax.nn.gelu").bind(call, {name: value == "tanh" for name, value in call.params.items()})


JAX: dict[str, Binder] = {
    **{name: Native(f"jax.scipy.special.{name}") for name in _SPECIAL},
    **{
        name: Native(f"jax.nn.{name}")
        for name in ("relu", "leaky_relu", "elu", "selu", "silu", "mish", "log_sigmoid")
    },
    "gelu": _jax_gelu,
    "hardswish": Native("jax.nn.hard_swish"),
    "hardtanh": Native("jax.nn.hard_tanh", lacks={"min_val": -1, "max_val": 1}),
    "ndtr": Native("jax.scipy.special.ndtr", dtypes=("float32", "float64")),
    "rsqrt": Native("jax.lax.rsqrt", floats_only=True),
    "sigmoid": Native("jax.nn.sigmoid", floats_only=True),
    "softplus": Native("jax.nn.softplus", lacks={"beta": 1}),
}
