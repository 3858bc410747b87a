"""Every operator in exact rational arithmetic, correctly rounded. Shares no code with the suite.

Most are formulas on single numbers (`real.py`), whose gradients come from a tape. Those in `founding.py`
and `rearranging.py` work on whole arrays (`exact.py`), which is fast enough for long ones.
"""

import numpy as np

from oracle import arithmetic, elementary, founding, grids, layers, rearranging, statistics  # noqa: F401
from oracle.exact import round_to
from oracle.formulas import FORMULAS

__all__ = ["FORMULAS", "ON_ARRAYS", "backward", "forward", "is_formula", "round_to"]

ON_ARRAYS = founding.OPERATORS | rearranging.OPERATORS


def is_formula(operator, arguments):
    return operator not in ON_ARRAYS or "where" in arguments


@np.errstate(all="ignore")
def forward(operator, arguments):
    if is_formula(operator, arguments):
        return FORMULAS[operator].exactly(arguments)
    return ON_ARRAYS[operator][0](**arguments)


@np.errstate(all="ignore")
def backward(operator, arguments, cotangent, lean=1):
    """The vector-Jacobian product for each differentiable input, in that input's dtype.

    At a kink, `lean` (1 or -1) chooses between the one-sided slopes.
    """
    if is_formula(operator, arguments):
        return FORMULAS[operator].exactly(arguments, cotangent, lean)
    return ON_ARRAYS[operator][1](cotangent, **arguments)
