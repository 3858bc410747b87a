"""NumPy, with SciPy for what NumPy lacks."""

from .binding import Binding, Call, Native, Unsupported
from .composed import composed
from .dialect import Dialect
from .normalization import fits, normalize
from .program import Adapter

DIALECT = Dialect("np")


def _normalize(call: Call) -> Binding:
    if not fits(call, ("axis", "ddof")):
        return normalize(DIALECT, call)
    return Native("scipy.stats.zscore", imports="import scipy.stats").bind(call, call.only("axis", "ddof"))


class NumPy(Adapter):
    packages = ("numpy", "scipy")
    imports = "import numpy as np"
    namespace = "np"
    bindings = composed(DIALECT) | {"normalize": _normalize}

    def bind(self, call: Call) -> Binding:
        if "bfloat16" in call.dtypes:
            raise Unsupported("numpy has no bfloat16")
        return super().bind(call)


ADAPTER = NumPy()
