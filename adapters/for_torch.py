"""PyTorch, eager or through torch.compile."""

from collections.abc import Sequence
from functools import partial
from types import MappingProxyType

from .binding import ML_DTYPES, Binding, Call, Native, literal, parts, resolve_axes
from .bindings import TORCH
from .bindings.axes import TORCH_NAMES
from .composed import composed
from .dialect import Dialect
from .normalization import fits, normalize
from .program import Steps, Taped, convert_each, forwards, lines
from .ratios import average, cosine_similarity
from .switches import TF32, attribute

_REFUSALS = (
    r"not implemented for '\w+'",
    r"derivative for .* is not implemented",
    r"Promotion for .* is not supported",
    # torch.compile cannot take the call as one graph, or has no compiler.
    r"^(Unsupported|FailOnRecompileLimitHit):|InvalidCxxCompiler",
)

# Without `fullgraph`, a graph break or the limit on recompiling would fall back to eager mode in silence.
# Each signature has its own `f`, so only layouts and thread counts count towards that limit.
_COMPILE = """\
torch._dynamo.config.cache_size_limit = 256
compiled = torch.compile(f, fullgraph=True, dynamic=False)"""

_GRAD = "grad = lambda leaf: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad"

_TO_GPU = """\
def to_gpu(tensor):  # .cuda() alone would close the gaps between elements
    memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,))
    return memory.cuda().as_strided(tensor.shape, tensor.stride())"""

_MATMUL = "torch.backends.cuda.matmul"
SWITCHES = (
    attribute(f"{_MATMUL}.allow_tf32", "tf32", TF32, "float32", default=False),
    attribute("torch.backends.cudnn.allow_tf32", "cudnn-tf32", TF32, "float32", default=True),
    *(
        attribute(
            f"{_MATMUL}.allow_{short}_reduced_precision_reduction",
            f"{dtype}-reduced-precision-reduction",
            f"the partial sums of a {dtype} product may be rounded to {dtype}",
            dtype,
            default=True,
        )
        for short, dtype in (("fp16", "float16"), ("bf16", "bfloat16"))
    ),
)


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


def _cosine_similarity(call: Call) -> Binding:
    dim = call.params.get("axis", 1)  # the function's own default
    if dim is None or isinstance(dim, tuple):
        return cosine_similarity(DIALECT, call)
    suffix = f".unsqueeze({dim})" if call.params.get("keepdims") else ""
    native = Native("F.cosine_similarity", TORCH_NAMES, floats_only=True, suffix=suffix)
    return native.bind(call, call.only("axis", "eps"))


def _normalize(call: Call) -> Binding:
    if fits(call, ("axis", "eps")):
        shape = call.array().shape
        axes = resolve_axes(call.params.get("axis"), len(shape))
        if axes and min(axes) == len(shape) - len(axes):
            native = Native("F.layer_norm")
            return native.bind(call, call.only("eps"), ["x", literal(shape[min(axes) :])])
    return normalize(DIALECT, call)


class Torch(Taped):
    packages = ("torch", "numpy")
    imports = "import numpy as np\nimport torch"
    namespace = "torch"
    renames = TORCH_NAMES
    bindings = (
        composed(DIALECT)
        | TORCH
        | {
            "average": partial(average, DIALECT),
            "cosine_similarity": _cosine_similarity,
            "normalize": _normalize,
        }
    )
    refusals = "|".join(_REFUSALS)
    devices = ("cpu", "cuda")
    named_modes = compiling_modes = ("compile",)
    patience = MappingProxyType({"compile": 5})  # its first call builds C++ headers
    # Left alone, each worker would start a compiling process for each core.
    environments = MappingProxyType({device: {"TORCHINDUCTOR_COMPILE_THREADS": "1"} for device in devices})
    forget = lines("torch.cuda.empty_cache()", 'if "_dynamo" in vars(torch): torch.compiler.reset()')
    touch_gpu = '(torch.ones(1, device="cuda") + 1).item()'
    switches = SWITCHES

    def settings(self, call: Call) -> str:
        return f"torch.set_num_threads({call.threads})"

    def helpers(self, call: Call) -> str:
        return _TO_GPU if call.device == "cuda" else ""

    def load(self, call: Call, name: str) -> str:
        foreign = next((part.dtype for part in parts(call.arguments[name]) if part.dtype in ML_DTYPES), None)

        def convert(array: str) -> str:
            array = forwards(call, name, array)  # tensors have no negative strides
            tensor = f"torch.from_numpy({array})"
            if foreign:
                tensor = f"torch.from_numpy({array}.view(np.{ML_DTYPES[foreign]})).view(torch.{foreign})"
            tensor = f"to_gpu({tensor})" if call.device == "cuda" else tensor
            return f"{tensor}.requires_grad_()" if name in call.wrt else tensor

        return convert_each(convert, name, call.holder(name))

    def store(self, call: Call, value: str) -> str:
        value += ".cpu()" if call.device == "cuda" else ""
        stored = f"{value}.numpy()"
        for dtype in sorted(call.dtypes & set(ML_DTYPES)):
            bits = f"{value}.view(torch.{ML_DTYPES[dtype]}).numpy().view(ml_dtypes.{dtype})"
            stored = f"{bits} if {value}.dtype == torch.{dtype} else {stored}"
        return stored

    def forward(self, call: Call) -> Steps:
        if call.mode != "compile":
            return super().forward(call)
        return self.calling("compiled", call)._replace(definitions=_COMPILE)

    def backward(self, call: Call, arguments: str, cotangent: str) -> Steps:
        f, compiling = ("compiled", _COMPILE) if call.mode == "compile" else ("f", "")
        if call.container:
            pairs = f"pairs = [pair for pair in zip(out, {cotangent}) if pair[0].requires_grad]"
            backward = lines(pairs, "if pairs:\n    torch.autograd.backward(*zip(*pairs))")
        else:
            backward = f"if out.requires_grad:\n    out.backward({cotangent})"
        return Steps(lines(f"out = {f}({arguments})", backward), definitions=lines(compiling, _GRAD))

    def gradient_of(self, leaf: str) -> str:
        return f"grad({leaf})"


ADAPTER = Torch()
