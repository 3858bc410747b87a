"""Every operator in exact rational arithmetic, correctly rounded. Shares no code with the suite."""

import numpy as np

from oracle import arithmetic, rearranging
from oracle.exact import round_to

__all__ = ["backward", "forward", "round_to"]

OPERATORS = arithmetic.OPERATORS | rearranging.OPERATORS


@np.errstate(all="ignore")
def forward(operator, arguments):
    function, _ = OPERATORS[operator]
    return function(**arguments)


@np.errstate(all="ignore")
def backward(operator, arguments, cotangent):
    """The vector-Jacobian product for each differentiable input, in that input's dtype."""
    _, gradient = OPERATORS[operator]
    return gradient(cotangent, **arguments)
