"""CuPy, with its own `cupyx.scipy` for what NumPy lacks."""

from .binding import ML_DTYPES, Binding, Call, Native, Unsupported
from .bindings import CUPY
from .composed import composed
from .dialect import Dialect
from .normalization import native_or_composed
from .program import Adapter, convert_each
from .switches import TF32, Switch

_TO_GPU = """\
def to_gpu(array):  # cp.asarray would close the gaps and turn negative strides around
    reaches = [(length - 1) * step if length else 0 for length, step in zip(array.shape, array.strides)]
    first = -sum(reach for reach in reaches if reach < 0)
    memory = np.zeros(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    np.ndarray(array.shape, array.dtype, memory, first, array.strides)[...] = array
    return cp.ndarray(array.shape, array.dtype, cp.asarray(memory).data + first, array.strides)"""


class CuPyDialect(Dialect):
    def take(self, value: str, indices: str, axis: int) -> str:
        return super().take(value, f"cp.asarray({indices})", axis)


DIALECT = CuPyDialect("cp")
_NORMALIZE = native_or_composed(DIALECT, Native("cupyx.scipy.stats.zscore"), "axis", "ddof")


class CuPy(Adapter):
    packages = ("cupy", "numpy")
    imports = "import os\nimport cupy as cp\nimport numpy as np"
    namespace = "cp"
    bindings = composed(DIALECT) | CUPY | {"normalize": _NORMALIZE}
    devices = ("cuda",)
    refusals = "should be installed to use this feature"  # cdist needs cuVS
    forget = "cp.get_default_memory_pool().free_all_blocks()"
    touch_gpu = "cp.asnumpy(cp.asarray(np.ones(1)) + 1)"  # a kernel, so that a missing NVRTC shows too
    switches = (
        Switch(
            "CUPY_TF32",
            "tf32",
            TF32,
            ("float32",),
            default="0",
            careful="0",
            read='os.environ.get("CUPY_TF32", "0")',
            # CuPy reads the variable once. Compute type 0, "to be decided", makes it look again.
            write='os.environ["CUPY_TF32"] = {}\ncp._core.set_compute_type(np.float32, 0)',
        ),
    )

    def bind(self, call: Call) -> Binding:
        if foreign := call.dtypes & set(ML_DTYPES):
            raise Unsupported(f"the adapter passes no {min(foreign)} to cupy")
        return super().bind(call)

    def helpers(self, call: Call) -> str:
        return _TO_GPU

    def load(self, call: Call, name: str) -> str:
        return convert_each(lambda array: f"to_gpu({array})", name, call.holder(name))

    def store(self, call: Call, value: str) -> str:
        return f"cp.asnumpy({value})"


ADAPTER = CuPy()
