"""NVIDIA DALI's CPU operators. Each call is a pipeline of its own, and an array is a batch of one sample."""

from dataclasses import replace
from typing import Any

from .binding import ML_DTYPES, Binder, Binding, Call, Native, Source, Unsupported, parts, resolve_axes
from .program import Adapter, Steps
from .windows import SLICE_ARGUMENTS, per_axis

_RUN = """\
def run(graph, *batches):
    pipeline = dali.Pipeline(len(batches[0]), num_threads=1, device_id=None, prefetch_queue_depth=1)
    with pipeline:
        dense = ([sample.copy("C") for sample in batch] for batch in batches)
        pipeline.set_outputs(graph(*(fn.external_source([batch]) for batch in dense)))
    return [np.array(sample) for sample in pipeline.run()[0]]"""

_NAMES = {
    "axis": "axes",
    "eps": "epsilon",
    "fill": "fill_values",
    "keepdims": "keep_dims",
    "out_of_bounds": "out_of_bounds_policy",
}
_NORMALIZABLE = ("float32", "int8", "uint8", "int16", "uint16", "int32", "uint32")
_NOT_REDUCED = ("float16", "float64")
_NOT_COMPUTED = ("float16",)


def _params(call: Call) -> dict[str, Any]:
    """With DALI's dtypes, and without None, since it has no way to say that."""
    params = {name: value for name, value in call.params.items() if value is not None}
    if dtype := params.get("dtype"):
        params["dtype"] = Source(f"dali.types.{'FLOAT' if dtype == 'float32' else dtype.upper()}")
    return params


def _normalize(call: Call) -> Binding:
    native, params = Native("fn.normalize", _NAMES), _params(call)
    samples = parts(call.operands["x"])
    if not samples:
        raise Unsupported("the batch is empty")
    for dtype in sorted(call.dtypes.difference(_NORMALIZABLE)):
        native.refuse(dtype)
    for name in ("mean", "stddev"):
        if any(part.dtype != "float32" for part in parts(call.operands.get(name, []))):
            native.refuse(f"array of integers for {name}")
    if "mean" in params and "stddev" in params:  # nothing is reduced then, and it refuses axes
        params.pop("axis", None)
    if "axis" in params:
        params["axis"] = resolve_axes(params["axis"], len(samples[0].shape))
        if not params["axis"]:
            native.refuse("empty tuple of axes")
    return native.bind(call, params)


def _slice(call: Call) -> Binding:
    axes, window = per_axis(call, SLICE_ARGUMENTS)
    native, params = Native("fn.slice", _NAMES), {"axis": axes, **call.only("out_of_bounds", "fill")}
    if call.mode != "positional":
        return native.bind(call, window | params)
    if sorted(name.removeprefix("rel_") for name in window) != ["shape", "start"]:
        native.refuse("positional window but an anchor and a shape")
    anchor, shape = (f"np.float32({list(values)})" for values in window.values())
    flags = {"normalized_anchor": "rel_start" in window, "normalized_shape": "rel_shape" in window}
    return native.bind(call, flags | params, ["x", anchor, shape])


def _crop(call: Call) -> Binding:
    """It wants a layout, so the array becomes a volume with one channel. A size of 0 leaves an axis whole."""
    shape = call.array().shape
    added = 3 - len(shape)
    native = Native("fn.crop", _NAMES)
    if added < 0:
        native.refuse("more than three axes")
    axes, window = per_axis(call, ("shape", "position"))
    params = dict.fromkeys(("crop_d", "crop_h", "crop_w"), 0)
    for name, prefix, letters in (("shape", "crop", "dhw"), ("position", "crop_pos", "zyx")):
        for axis, value in zip(axes, window.get(name, ()), strict=False):
            params[f"{prefix}_{letters[added + axis]}"] = value
    volume = f"fn.reshape(x, shape={(*[1] * added, *shape, 1)}, layout='DHWC')"
    cropped = native.bind(call, params | call.only("rounding", "out_of_bounds", "fill"), [volume])
    return native.spelt(f"fn.squeeze({cropped.expression}, axes={(*range(added), 3)})")


def _reduction(name: str) -> Binder:
    native = Native(f"fn.reductions.{name}", _NAMES, lacks_dtypes=_NOT_REDUCED, lacks={"where": None})
    return lambda call: native.bind(call, _params(call))


def _spread(name: str) -> Binder:
    """These take the mean as an input."""
    native = Native(f"fn.reductions.{name}", _NAMES, lacks_dtypes=_NOT_REDUCED, lacks={"where": None})

    def bind(call: Call) -> Binding:
        mean = _reduction("mean")(replace(call, params={**call.only("axis"), "keepdims": True}))
        return native.bind(call, _params(call), ["x", mean.expression])

    return bind


def _math(name: str) -> Native:
    return Native(f"dali.math.{name}", lacks_dtypes=_NOT_COMPUTED)


def _infix(sign: str) -> Binder:
    def bind(call: Call) -> Binding:
        Native(f"dali's {sign}", lacks_dtypes=_NOT_COMPUTED).check(call)
        return Binding(f"{call.source('x')} {sign} {call.source('y')}")

    return bind


def _clamp(call: Call) -> Binding:
    native = _math("clamp")
    if not (call.has("min") and call.has("max")):
        native.refuse("call without both bounds")
    native.check(call)
    return native.spelt(f"dali.math.clamp(x, {call.source('min')}, {call.source('max')})")


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_ELEMENTARY = ("floor", "ceil", "sqrt", "rsqrt", "cbrt", "exp", "log", "log2", "log10", *_TRIGONOMETRIC)

_BINDINGS: dict[str, Binder] = {
    **{name: _math(name) for name in _ELEMENTARY},
    **{f"arc{name}": _math(f"a{name}") for name in (*_TRIGONOMETRIC, "tan2")},
    **{name: _reduction(name) for name in ("sum", "mean", "max", "min")},
    "add": _infix("+"),
    "cast": lambda call: Native("fn.cast").bind(call, _params(call)),
    "clip": _clamp,
    "crop": _crop,
    "divide": _infix("/"),
    "maximum": _math("max"),
    "minimum": _math("min"),
    "multiply": _infix("*"),
    "normalize": _normalize,
    "power": _math("pow"),
    "slice": _slice,
    "std": _spread("std_dev"),
    "subtract": _infix("-"),
    "var": _spread("variance"),
}


class Dali(Adapter):
    packages = ("nvidia.dali", "numpy")
    imports = "import numpy as np\nimport nvidia.dali as dali\nimport nvidia.dali.fn as fn"
    bindings = _BINDINGS
    modes = ("keywords", "positional")  # the two ways to give `fn.slice` its window
    only_when_named = True
    lacks_dtypes = tuple(ML_DTYPES)

    def bind(self, call: Call) -> Binding:
        if call.mode == "positional" and call.operator != "slice":
            raise Unsupported("only slice has a positional spelling")
        return super().bind(call)

    def helpers(self, call: Call) -> str:
        return _RUN

    def load(self, call: Call, name: str) -> str:
        if call.holder(name):
            return name
        return f"[{name}] * len(x)" if call.holder("x") else f"[{name}]"

    def forward(self, call: Call) -> Steps:
        return Steps(f"got = run(f, {self.loaded(call)}){'' if call.container else '[0]'}")


ADAPTER = Dali()
