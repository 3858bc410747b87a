"""NumPy, with SciPy for what NumPy lacks."""

from .binding import ML_DTYPES, Binding, Call, Native, Unsupported
from .bindings import NUMPY
from .composed import composed
from .dialect import Dialect
from .normalization import native_or_composed
from .program import Adapter

DIALECT = Dialect("np")
_NORMALIZE = native_or_composed(DIALECT, Native("scipy.stats.zscore"), "axis", "ddof")


class NumPy(Adapter):
    packages = ("numpy", "scipy")
    imports = "import numpy as np"
    namespace = "np"
    bindings = composed(DIALECT) | NUMPY | {"normalize": _NORMALIZE}

    def bind(self, call: Call) -> Binding:
        if call.operator != "cast" and (foreign := call.dtypes & set(ML_DTYPES)):
            raise Unsupported(f"numpy has no {min(foreign)}")
        return super().bind(call)


ADAPTER = NumPy()
