"""Parity of a PyTorch model and its JAX port."""

from __future__ import annotations

import importlib.util
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance.adapters.interop import to_numpy
from conformance.adapters.serve import one_line
from conformance.checking.libraries import LIBRARIES
from conformance.checking.loading import is_theirs, nearby
from conformance.errors import UsageError
from conformance.pairing.dataflow import Graph
from conformance.pairing.recording import record
from conformance.reports.pairs import Parity


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _converted(nested: Any, library: str) -> Any:
    """Copies, which a model may overwrite."""

    def convert(each: Any) -> Any:
        return LIBRARIES[library].load(np.array(to_numpy(each), order="C")) if _is_array(each) else each

    return tree_map(convert, nested)


def _failure(who: str, error: Exception, advice: str = "") -> UsageError:
    """With the last line of the user's own that was running."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if is_theirs(each.filename) and "site-packages" not in each.filename]
    place = "".join(f" at {nearby(each.filename)}:{each.lineno}" for each in own[-1:])
    return UsageError(f"{who} fails{place} with {one_line(error).rstrip('.')}.{advice}")


def _recorded(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Graph:
    if isinstance(model, torch.jit.ScriptModule):
        raise UsageError("TorchScript hides the model's layers. Pass the module that it was made from.")
    try:
        graph = record(model, *_converted((inputs, keywords), "torch"))
    except UsageError:
        raise
    except Exception as error:
        raise _failure("The PyTorch model", error) from error
    if not graph.outputs:
        raise UsageError("The PyTorch model returns no tensor, so there is nothing to compare.")
    return graph


def _arrangements(inputs: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    def is_image(each: Any) -> bool:
        return _is_array(each) and each.ndim >= 3 and "float" in str(each.dtype)

    yield "", inputs
    if any(map(is_image, tree_leaves(inputs))):
        moved = tree_map(lambda x: np.moveaxis(to_numpy(x), 1, -1) if is_image(x) else x, inputs)
        yield "The port was given the input with its channels last.", moved


def compare_models(
    model: Any,
    port: Any,
    inputs: Sequence[Any],
    keywords: Mapping[str, Any],
    *,
    variables: Mapping[str, Any] | None,
    port_inputs: Sequence[Any] | None,
    port_keywords: Mapping[str, Any] | None,
    match: Mapping[str, str] | None,
) -> Parity:
    if not importlib.util.find_spec("jax"):
        raise UsageError("A port needs JAX, which is not installed. For two functions, name an operator.")
    import jax

    from conformance.pairing.comparing import Comparison
    from conformance.pairing.matching import Matcher
    from conformance.pairing.ports import callable_port, run_port

    if not any(map(_is_array, tree_leaves((inputs, keywords)))):
        raise UsageError("Two models are compared on an input. Pass one, as in parity(model, port, x).")
    if port_inputs is not None and not isinstance(port_inputs, tuple | list):
        port_inputs = (port_inputs,)
    function, title = callable_port(port, variables)
    graph = _recorded(model, inputs, keywords)
    edges = chain(graph.outputs.values(), graph.calls[0].inputs)
    is_wide = any(view.value.dtype == torch.float64 for view in edges)
    found, errors = [], []
    with jax.enable_x64(True) if is_wide else nullcontext():
        for note, given in _arrangements(inputs) if port_inputs is None else [("", port_inputs)]:
            arguments = _converted((given, keywords if port_keywords is None else port_keywords), "jax")

            def rerun(replacements: Any, arguments: Any = arguments) -> Any:
                return run_port(function, arguments[0], arguments[1], replacements)

            try:
                run = rerun({})
            except UsageError:
                raise
            except Exception as error:
                errors.append(error)
                continue
            matcher = Matcher(graph, run, match or {})
            found.append((sum(tie.is_close for tie in matcher.ties), matcher, rerun, note))
            if matcher.ties and matcher.ties[0].is_close:
                break
        if not found:
            advice = " If it is called in another way, pass port_inputs or port_keywords."
            raise _failure("The port", errors[0], advice) from errors[0]
        _, matcher, rerun, note = max(found, key=lambda each: each[0])
        return Comparison(matcher, rerun, any_axes=port_inputs is not None).result(title, note)
