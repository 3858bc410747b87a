"""Any namespace that follows the Python array API standard, reached by the name of its module."""

import keyword
from dataclasses import replace

import numpy as np

from .binding import ML_DTYPES, Binder, Binding, Call, Native, Unsupported
from .bindings.axes import flattens
from .program import Adapter, forwards

_NO_MASK = {"where": None}
_FOR_ANY_NUMBER = "add subtract multiply floor_divide remainder maximum minimum floor ceil trunc matmul"
_FOR_FLOATS = "divide reciprocal hypot logaddexp nextafter sqrt exp expm1 log log2 log10 log1p"
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


def is_module_name(text: str) -> bool:
    """Only such a name may enter source. Importing a package's `__main__` would run its program."""
    return text.isascii() and all(
        word.isidentifier() and not keyword.iskeyword(word) and not word.startswith("__")
        for word in text.split(".")
    )


def _flat(native: Native, default_axis: int | None = None) -> Binder:
    return flattens(native, default_axis, flat="api.reshape(x, (-1,))")


def _with_dtype(native: Native) -> Binder:
    return lambda call: native.bind(call, call.with_dtype_from("api"))


def _linspace(call: Call) -> Binding:
    native = Native("api.linspace", needs={"num": 50})
    if call.operands or not all("float" in dtype for dtype in call.dtypes):
        native.refuse("arrays" if call.operands else "integer dtype")
    return _with_dtype(native)(call)


def _astype(call: Call) -> Binding:
    return Native("api.astype").bind(call, {}, ["x", f"api.{call.params['dtype']}"])


def _dot(call: Call) -> Binding:
    if any(len(call.array(name).shape) != 1 for name in call.inputs):
        raise Unsupported("the array API has dot only for vectors")
    return Native("api.vecdot")(call)


_MOMENT = Native("api.mean", {"ddof": "correction"}, floats_only=True, lacks=_NO_MASK)

_STANDARD: dict[str, Binder] = {
    **{name: Native(f"api.{name}") for name in _FOR_ANY_NUMBER.split()},
    **{name: Native(f"api.{name}", floats_only=True) for name in (*_FOR_FLOATS.split(), *_TRIGONOMETRIC)},
    **{f"arc{name}": Native(f"api.a{name}", floats_only=True) for name in (*_TRIGONOMETRIC, "tan2")},
    **{name: Native(f"api.{name}") for name in ("prod", "max", "min", "argmax", "argmin", "clip")},
    **{name: replace(_MOMENT, function=f"api.{name}") for name in ("mean", "var", "std")},
    "arange": _with_dtype(Native("api.arange")),
    "cast": _astype,
    "cumprod": _flat(Native("api.cumulative_prod")),
    "cumsum": _flat(Native("api.cumulative_sum")),
    "dot": _dot,
    "linspace": _linspace,
    "power": Native("api.pow"),
    "rint": Native("api.round"),
    "round": Native("api.round", lacks={"decimals": 0}),
    "searchsorted": Native("api.searchsorted"),
    "sort": _flat(Native("api.sort"), default_axis=-1),
    "sum": Native("api.sum", lacks=_NO_MASK),
    "vector_norm": Native("api.linalg.vector_norm", floats_only=True),
}


def _is_specified(call: Call) -> bool:
    """Whether the standard says how these operands promote."""
    dtypes = {call.array(name).dtype for name in call.operands if name != "where"}
    if not dtypes or all("float" in dtype for dtype in dtypes):
        return True
    if any("float" in dtype or dtype == "bool" for dtype in dtypes):
        return call.operator == "cast"
    if call.operator == "clip" and len(dtypes) > 1:
        return False
    if "uint64" in dtypes and any(dtype.startswith("int") for dtype in dtypes):
        return False
    limits = np.iinfo(np.result_type(*dtypes))
    numbers = (call.params.get(name) for name in (*call.inputs, "min", "max"))
    return all(
        isinstance(each, int) and limits.min <= each <= limits.max for each in numbers if each is not None
    )


class ArrayApi(Adapter):
    namespace = "api"
    bindings = _STANDARD
    refusals = "min must be less than or equal to max"  # the standard leaves such a `clip` open

    def __init__(self, module: str) -> None:
        if not is_module_name(module):
            raise ValueError(f"{module!r} is not the name of a module")
        self._module = module
        self.packages = (module.partition(".")[0], "numpy")
        self.imports = f"import numpy as np\nimport {module} as api"
        reason = f"{module} is not an array API namespace: it has no __array_api_version__"
        self.unfit = f"'' if hasattr(api, '__array_api_version__') else {reason!r}"

    def bind(self, call: Call) -> Binding:
        if call.operator not in self.bindings:
            raise Unsupported(f"the array API has no {call.operator}")
        if foreign := call.dtypes & set(ML_DTYPES):
            raise Unsupported(f"the array API has no {min(foreign)}")
        if not _is_specified(call):
            raise Unsupported("the array API does not say how these operands promote")
        return super().bind(call)

    def lack(self, call: Call) -> str:
        # A namespace may have a dtype's name and still narrow it, as jax.numpy does to float64.
        kept = "hasattr(api, name) and api.asarray(np.zeros(1, name)).dtype == getattr(api, name)"
        return (
            f"next(('{self._module} has no ' + name for name in {sorted(call.dtypes)} if not ({kept})), '')"
        )

    def load(self, call: Call, name: str) -> str:
        return f"api.asarray({forwards(call, name, name)})"

    def store(self, call: Call, value: str) -> str:
        return f"np.from_dlpack(api.asarray({value}))"
