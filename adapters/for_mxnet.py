"""Apache MXNet, through `mx.np` and `mx.npx`. Functions that only hand their arrays to NumPy are left out."""

from dataclasses import replace

from .binding import ML_DTYPES, Binder, Binding, Call, Native, Source
from .bindings.axes import one_axis, single_axis
from .bindings.statistics import NO_MASK, OLD_METHODS, whole_ddof
from .program import Steps, Taped, convert_each, lines

_FOR_ANY_NUMBER = "prod max min cumsum sort round rint floor ceil trunc"
_BINARY = "add subtract multiply divide remainder power maximum minimum"
_FOR_FLOATS = (
    "matmul dot hypot arctan2 reciprocal sqrt cbrt exp expm1 log log2 log10 log1p "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
)


def _moment(call: Call) -> Binding:
    return whole_ddof(Native(f"mx.np.{call.operator}", lacks=NO_MASK), call)(call)


def _average(call: Call) -> Binding:
    native = Native("mx.np.average", lacks={"keepdims": False})
    if call.has("weights") and call.array("weights").shape != call.array().shape:
        if len(call.array("weights").shape) != 1:
            native.refuse("weights for several axes")
        return one_axis(native)(call)
    return native(call)


def _layer_norm(call: Call) -> Binding:
    native = Native("mx.npx.layer_norm", {"weight": "gamma", "bias": "beta"}, floats_only=True)
    if not isinstance(axis := call.params.get("axis", -1), int):
        native.refuse("tuple of axes")
    x = call.array()
    neutral = {
        name: Source(f"mx.np.{fill}({x.shape[axis]}, {x.dtype!r})")
        for name, fill in (("weight", "ones"), ("bias", "zeros"))
        if not call.has(name)
    }
    return replace(native, needs=neutral)(call)


def _rectifier(kind: str, **slope: float) -> Native:
    """One function serves them all, so the default of its `slope` is no default of theirs."""
    renames = dict.fromkeys(slope, "slope")
    return Native("mx.npx.leaky_relu", renames, floats_only=True, needs={"act_type": kind, **slope})


def _clip(call: Call) -> Binding:
    native = Native("mx.np.clip")
    if len(call.operands) > 1 or not (call.has("min") or call.has("max")):
        native.refuse("array for a bound" if len(call.operands) > 1 else "call without a bound")
    return native.spelt(f"mx.np.clip(x, {call.source('min')}, {call.source('max')})")


def _histogram(call: Call) -> Binding:
    native = Native("mx.np.histogram", suffix="[0]")
    if not call.has("range"):
        native.refuse("call without a range")
    return native(call)


def _grid(call: Call) -> Binding:
    native = Native(f"mx.np.{call.operator}")
    if call.operands:
        native.refuse("arrays")
    return native(call)


_BINDINGS: dict[str, Binder] = {
    **{name: Native(f"mx.np.{name}") for name in f"{_FOR_ANY_NUMBER} {_BINARY}".split()},
    **{name: Native(f"mx.np.{name}", floats_only=True) for name in _FOR_FLOATS.split()},
    **{name: Native(f"mx.np.{name}", lacks={"keepdims": False}) for name in ("argmax", "argmin")},
    **{name: Native(f"mx.npx.{name}", floats_only=True) for name in ("sigmoid", "erf", "erfinv", "gammaln")},
    **{name: single_axis(Native(f"mx.npx.{name}", floats_only=True)) for name in ("softmax", "log_softmax")},
    **dict.fromkeys(("sum", "mean", "var", "std"), _moment),
    "arange": _grid,
    "average": _average,
    "cast": lambda call: Binding(f"x.astype({call.params['dtype']!r})"),
    "clip": _clip,
    "elu": _rectifier("elu", alpha=1.0),
    "gelu": replace(_rectifier("gelu"), lacks={"approximate": "none"}),
    "histogram": _histogram,
    "layer_norm": _layer_norm,
    "leaky_relu": _rectifier("leaky", negative_slope=0.01),
    "linspace": _grid,
    "quantile": Native("mx.np.quantile", {"method": "interpolation"}, choices=OLD_METHODS),
    "relu": Native("mx.npx.relu"),
    "selu": _rectifier("selu"),
    "softplus": Native(
        "mx.npx.activation", floats_only=True, needs={"act_type": "softrelu"}, lacks={"beta": 1}
    ),
}


class MxNet(Taped):
    packages = ("mxnet", "numpy")
    imports = "import mxnet as mx\nimport numpy as np"
    bindings = _BINDINGS
    only_when_named = True
    lacks_dtypes = (*ML_DTYPES, "int16", "uint16", "uint32", "uint64")
    refusals = r"is non-differentiable|(does|Do) not support `?(float16|int)|only supports float32/float64"

    def settings(self, call: Call) -> str:
        return "mx.npx.set_np()"

    def load(self, call: Call, name: str) -> str:
        return convert_each(lambda array: f"mx.np.array({array}, {array}.dtype)", name, call.holder(name))

    def store(self, call: Call, value: str) -> str:
        return f"{value}.asnumpy()"

    def leaf(self, call: Call, name: str) -> str:
        return lines(super().leaf(call, name), f"{name}_leaf.attach_grad()")

    def backward(self, call: Call, arguments: str, cotangent: str) -> Steps:
        return Steps(
            lines(f"with mx.autograd.record():\n    out = f({arguments})", f"out.backward({cotangent})"),
            probe=self.store(call, f"f({self.loaded(call)})"),
        )


ADAPTER = MxNet()
