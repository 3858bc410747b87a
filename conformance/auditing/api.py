"""`conformance.audit`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from conformance.errors import UsageError
from conformance.reports.audits import Audit


def audit(
    model: Any,
    /,
    *inputs: Any,
    backward: bool | Callable[[Any], Any] = False,
    strict: bool = False,
    **keywords: Any,
) -> Audit:
    """Run `model(*inputs, **keywords)`, and judge each operator call on the inputs that it really got.

    With `backward=True` the backward pass is judged too: of the output's `loss` if it has one, and else of
    its first tensor under a fixed random cotangent. A function from the output to a loss may stand for True.
    With `strict`, a `lossy` call does not pass. The model, the inputs and the random state stay as they were.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise UsageError(f"audit takes a torch.nn.Module, not {type(model).__name__}.")
    from conformance.auditing.conducting import conduct

    return conduct(model, inputs, keywords, backward, strict)
