"""PaddlePaddle on the CPU, in dynamic mode."""

from dataclasses import replace

from .binding import Binder, Binding, Call, Native, literal, parts, resolve_axes
from .bindings.axes import flattens, one_axis, single_axis
from .bindings.statistics import NO_MASK, OLD_METHODS
from .program import Steps, Taped, lines

_NAMES = {"keepdims": "keepdim", "ddof": "correction", "eps": "epsilon"}
_REFUSALS = (
    "kernel .* is not registered",
    "Type promotion only support",
    "The data type of input must be",
    "Axis list should not be empty",
    "'epsilon' in Op.* should be between",
)
_GRAD = "grad = lambda leaf: paddle.zeros_like(leaf) if leaf.grad is None else leaf.grad"


def _paddle(name: str, **renames: str) -> Native:
    return Native(f"paddle.{name}", _NAMES | renames, lacks=NO_MASK)


def _floats(name: str, **renames: str) -> Native:
    return replace(_paddle(name, **renames), floats_only=True)


def _functional(name: str, **renames: str) -> Native:
    return _floats(f"nn.functional.{name}", **renames)


def _binary(name: str) -> Native:
    return Native(f"paddle.{name}", arrays=("x", "y"))


def _flag_for_ddof(name: str, flag: str) -> Binder:
    native = replace(_floats(name, ddof=flag), choices={"ddof": (0, 1)})
    return lambda call: native.bind(
        call, {**call.params, **{k: bool(v) for k, v in call.only("ddof").items()}}
    )


def _quantile(call: Call) -> Binding:
    native = replace(_paddle(call.operator, method="interpolation"), choices=OLD_METHODS)
    if call.params.get("axis") == ():
        native.refuse("empty list of axes")
    return native.bind(call, {k: list(v) if isinstance(v, tuple) else v for k, v in call.params.items()})


def _lerp(call: Call) -> Binding:
    weight = "weight" if "weight" in call.operands else literal(float(call.params["weight"]))
    return replace(_binary("lerp"), floats_only=True).bind(call, {}, ["x", "y", weight])


def _cross_entropy(call: Call) -> Binding:
    native = _functional("cross_entropy")
    if call.array("target").is_float:  # its soft labels must sum to one, which ours need not
        native.refuse("arbitrary soft labels")
    return native(call)


def _histogram(call: Call) -> Binding:
    ends = dict(zip(("min", "max"), call.params.get("range") or (), strict=False))
    return _paddle("histogram").bind(call, call.but("range") | ends)


def _cosine_similarity(call: Call) -> Binding:
    suffix = f".unsqueeze({call.params.get('axis', 1)})" if call.params.get("keepdims") else ""
    native = replace(_functional("cosine_similarity", eps="eps"), suffix=suffix)
    return single_axis(native)(replace(call, params=call.but("keepdims")))


def _layer_norm(call: Call) -> Binding:
    native, shape = _functional("layer_norm"), call.array().shape
    axes = sorted(resolve_axes(call.params.get("axis", -1), len(shape)))
    if not axes or axes[0] != len(shape) - len(axes):
        native.refuse("axes but the last ones")
    x, back = ("x", "") if axes[0] else ("x.unsqueeze(0)", ".squeeze(0)")  # it wants a batch
    return replace(native, suffix=back).bind(call, call.but("axis"), [x, literal(shape[axes[0] :])])


def _product(call: Call) -> Binding:
    native = _paddle(call.operator)
    if call.operator == "dot" and any(len(call.array(name).shape) != 1 for name in call.inputs):
        native.refuse("arrays but vectors")
    return native(call)


def _clip(call: Call) -> Binding:
    native = _paddle("clip")
    if any(call.array(name).shape for name in ("min", "max") if name in call.operands):
        native.refuse("array for a bound")
    return native(call)


def _grid(call: Call) -> Binding:
    native = Native(f"paddle.{call.operator}", lacks={"endpoint": True})
    if call.operands:
        native.refuse("arrays")
    return replace(native, needs={"num": 50} if call.operator == "linspace" else {})(call)


def _avg_pool2d(call: Call) -> Binding:
    native = _functional("avg_pool2d", count_include_pad="exclusive")
    if len(call.array().shape) != 4:
        native.refuse("array without a batch")
    return native.bind(call, {**call.params, **{k: not v for k, v in call.only("count_include_pad").items()}})


_FOR_ANY_NUMBER = (
    "sum nansum mean max min prod cumsum argmax argmin nanmedian searchsorted "
    "reciprocal round floor ceil trunc sqrt rsqrt exp expm1 log log2 log10 log1p "
    "sin cos tan sinh cosh tanh erf erfinv logit digamma"
)
_FOR_FLOATS = "nanmean var logsumexp logcumsumexp cdist sinc gammaln"
_BINARY = (
    "add subtract multiply divide floor_divide remainder hypot logaddexp maximum minimum ldexp nextafter"
)
_FUNCTIONAL = (
    "relu leaky_relu elu selu silu mish softplus sigmoid log_sigmoid hardswish conv2d pairwise_distance "
    "binary_cross_entropy binary_cross_entropy_with_logits kl_div mse_loss"
)

_BINDINGS: dict[str, Binder] = {
    **{name: _paddle(name) for name in _FOR_ANY_NUMBER.split()},
    **{name: _floats(name) for name in _FOR_FLOATS.split()},
    **{name: _binary(name) for name in _BINARY.split()},
    **{name: _functional(name) for name in _FUNCTIONAL.split()},
    **{f"arc{name}": _paddle(f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "arange": _grid,
    "arctan2": _binary("atan2"),
    "avg_pool2d": _avg_pool2d,
    "cast": lambda call: Binding(f"x.astype(paddle.{call.params['dtype']})"),
    "clip": _clip,
    "corrcoef": _floats("linalg.corrcoef"),
    "cosine_similarity": _cosine_similarity,
    "cov": _flag_for_ddof("linalg.cov", "ddof"),
    "cross_entropy": _cross_entropy,
    "cummax": replace(_paddle("cummax"), suffix="[0]"),
    "cumprod": flattens(_paddle("cumprod", axis="dim")),
    "dot": _product,
    "frexp": replace(_paddle("frexp"), dtypes=("float32", "float64")),
    "gelu": _functional("gelu"),
    "group_norm": _functional("group_norm", groups="num_groups"),
    "hardtanh": _functional("hardtanh", min_val="min", max_val="max"),
    "histogram": _histogram,
    "huber_loss": _functional("smooth_l1_loss"),
    "instance_norm": _functional("instance_norm", eps="eps"),
    "l2_normalize": single_axis(_functional("normalize")),
    "layer_norm": _layer_norm,
    "lerp": _lerp,
    "linspace": _grid,
    "log_softmax": single_axis(_functional("log_softmax")),
    "matmul": _product,
    "median": one_axis(_paddle("median")),
    "nanquantile": _quantile,
    "power": Native("paddle.pow", arrays=("x",)),
    "quantile": _quantile,
    "rint": _paddle("round"),
    "softmax": single_axis(_functional("softmax")),
    "sort": flattens(_paddle("sort"), default_axis=-1),
    "std": _flag_for_ddof("std", "unbiased"),
    "trapezoid": lambda call: _floats("trapezoid").bind(call, call.but("dx" if call.has("x") else "x")),
    "vector_norm": _floats("linalg.vector_norm", ord="p"),
}


class Paddle(Taped):
    packages = ("paddle", "numpy")
    imports = "import numpy as np\nimport paddle"
    bindings = _BINDINGS
    only_when_named = True
    lacks_dtypes = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")
    refusals = "|".join(_REFUSALS)

    def load(self, call: Call, name: str) -> str:
        # Paddle reads uint16 as bfloat16.
        bits = ".view(np.uint16)" if parts(call.arguments[name])[0].dtype == "bfloat16" else ""
        return f"paddle.to_tensor({name}{bits}{', stop_gradient=False' if name in call.wrt else ''})"

    def store(self, call: Call, value: str) -> str:
        stored = f"{value}.numpy()"
        if "bfloat16" in call.dtypes:
            return f"{stored}.view(ml_dtypes.bfloat16) if {value}.dtype == paddle.bfloat16 else {stored}"
        return stored

    def backward(self, call: Call, arguments: str, cotangent: str) -> Steps:
        backward = f"if not out.stop_gradient:\n    out.backward({cotangent})"
        return Steps(lines(f"out = f({arguments})", backward), definitions=_GRAD)

    def gradient_of(self, leaf: str) -> str:
        return f"grad({leaf})"


ADAPTER = Paddle()
