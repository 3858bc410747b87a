"""PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .binding import Binder, Binding, Call, Native, Unsupported, literal, parts, resolve_axes, tuple_of
from .composed import composed
from .dialect import Dialect
from .normalization import fits, normalize
from .program import Adapter, Steps, convert_each, lines
from .ratios import average, cosine_similarity

RENAMES = {"axis": "dim", "keepdims": "keepdim", "ddof": "correction"}
FUNCTIONAL = "import torch.nn.functional as F"


class TorchDialect(Dialect):
    def cast(self, value: str, dtype: str) -> str:
        return f"{value}.to(torch.{dtype})"

    def constant(self, value: str) -> str:
        return f"{value}.detach()"

    def take(self, value: str, indices: str, axis: int) -> str:
        return f"{value}.index_select({axis}, torch.as_tensor({indices}, device=x.device))"

    def pad(self, value: str, widths: Sequence[tuple[int, int]], fill: float) -> str:
        last_first = tuple(width for pair in reversed(widths) for width in pair)
        # F.pad would pass the fill through a double, which cannot hold every int64.
        return f"torch.constant_pad_nd({value}, {last_first}, {literal(fill)})"


DIALECT = TorchDialect("torch")


def _needs_dim_for_keepdim(native: Native) -> Binder:
    return lambda call: native.bind(call, {"axis": None, **call.params} if call.params else {})


def _flattens(native: Native, default_axis: int | None) -> Binder:
    """For functions whose `dim` cannot be None."""

    def bind(call: Call) -> Binding:
        if call.params.get("axis", default_axis) is not None:
            return native(call)
        return replace(native.bind(call, {**call.params, "axis": 0}, ["x.flatten()"]), composed=True)

    return bind


def _round(call: Call) -> Binding:
    if "decimals" in call.params and not call.array().is_float:
        raise Unsupported(f"torch.round takes no decimals for {call.array().dtype}")
    return Native("torch.round")(call)


def _cosine_similarity(call: Call) -> Binding:
    dim = call.params.get("axis", 1)  # the function's own default
    if dim is None or isinstance(dim, tuple):
        return cosine_similarity(DIALECT, call)
    suffix = f".unsqueeze({dim})" if call.params.get("keepdims") else ""
    native = Native("F.cosine_similarity", RENAMES, floats_only=True, suffix=suffix, imports=FUNCTIONAL)
    return native.bind(call, call.only("axis", "eps"))


def _normalize(call: Call) -> Binding:
    if fits(call, ("axis", "eps")):
        shape = call.array().shape
        axes = resolve_axes(call.params.get("axis"), len(shape))
        if axes and min(axes) == len(shape) - len(axes):
            native = Native("F.layer_norm", imports=FUNCTIONAL)
            return native.bind(call, call.only("eps"), ["x", literal(shape[min(axes) :])])
    return normalize(DIALECT, call)


class Torch(Adapter):
    packages = ("torch", "numpy")
    imports = "import numpy as np\nimport torch"
    namespace = "torch"
    renames = RENAMES
    bindings = composed(DIALECT) | {
        "average": partial(average, DIALECT),
        "cosine_similarity": _cosine_similarity,
        "cumsum": _flattens(Native("torch.cumsum", RENAMES), default_axis=None),
        "mean": _needs_dim_for_keepdim(Native("torch.mean", RENAMES, floats_only=True)),
        "normalize": _normalize,
        "round": _round,
        "sort": _flattens(Native("torch.sort", RENAMES, suffix=".values"), default_axis=-1),
        "std": Native("torch.std", RENAMES, floats_only=True),
        "sum": _needs_dim_for_keepdim(Native("torch.sum", RENAMES)),
        "var": Native("torch.var", RENAMES, floats_only=True),
    }

    def settings(self, call: Call) -> str:
        return f"torch.set_num_threads({call.threads})"

    def load(self, call: Call, name: str) -> str:
        bfloat16 = any(part.dtype == "bfloat16" for part in parts(call.arguments[name]))

        def convert(array: str) -> str:
            if name in call.backwards:  # tensors have no negative strides
                array = f"({array}.copy('K') if any(step < 0 for step in {array}.strides) else {array})"
            tensor = f"torch.from_numpy({array}{'.view(np.int16)' if bfloat16 else ''})"
            tensor += ".view(torch.bfloat16)" if bfloat16 else ""
            return f"{tensor}.requires_grad_()" if name in call.wrt else tensor

        return convert_each(convert, name, call.holder(name))

    def store(self, call: Call, value: str) -> str:
        if "bfloat16" not in call.dtypes:
            return f"{value}.numpy()"
        bits = f"{value}.view(torch.int16).numpy().view(ml_dtypes.bfloat16)"
        return f"{bits} if {value}.dtype == torch.bfloat16 else {value}.numpy()"

    def gradient(self, call: Call) -> Steps:
        leaves = [f"{name}_leaf = {self.load(call, name)}" for name in call.wrt]
        arguments = (f"{name}_leaf" if name in call.wrt else self.load(call, name) for name in call.operands)
        out, cotangent = f"f({', '.join(arguments)})", self.load(call, "cotangent")
        if call.container:
            pairs = f"pairs = [pair for pair in zip({out}, {cotangent}) if pair[0].requires_grad]"
            backward = lines(pairs, "torch.autograd.backward(*zip(*pairs))")
        else:
            backward = f"{out}.backward({cotangent})"
        gradients = [
            convert_each(lambda leaf: self.store(call, f"{leaf}.grad"), f"{name}_leaf", call.holder(name))
            for name in call.wrt
        ]
        return Steps(
            lines(*leaves, backward, f"got = {tuple_of(gradients)}"), probe=f"f({self.loaded(call)})"
        )


ADAPTER = Torch()
