"""`conformance audit`."""

from __future__ import annotations

import json
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from conformance.calls import dtype_named
from conformance.checking.libraries import LIBRARIES
from conformance.checking.loading import is_theirs, load, their_traceback
from conformance.errors import UsageError
from conformance.references.formats import WORKING_FORMATS
from conformance.reports.folder import check_folder
from conformance.tensor_files import open_tensor


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    """An error in the user's code is theirs to mend, and gets their frames alone."""
    try:
        yield
    except (UsageError, OSError):
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if not is_theirs(last.filename) and last.name not in ("run", "conduct"):
            raise
        text = traceback.format_exception_only(error)[-1].strip()
        raise UsageError(f"{what} failed: {text}\n{their_traceback(error)}".strip()) from None


def _is_model(found: Any) -> bool:
    return "torch" in sys.modules and isinstance(found, sys.modules["torch"].nn.Module)


def _model(reference: str) -> tuple[Any, list[Any], dict[str, Any]]:
    """A mapping after the model and its inputs holds keyword arguments."""
    found = load(reference)
    if callable(found) and not _is_model(found):
        with _blamed(f"Calling {reference}"):
            found = found()
    model, *inputs = found if isinstance(found, tuple) and found else (found,)
    if not _is_model(model):
        raise UsageError(f"{reference} gives {type(model).__name__}, and audit takes a torch.nn.Module.")
    keywords = dict(inputs.pop()) if inputs and isinstance(inputs[-1], Mapping) else {}
    return model, inputs, keywords


def _files(texts: list[str]) -> Iterator[tuple[str, Any]]:
    for text in texts:
        name, equals, rest = text.partition("=")
        is_named = equals and name.isidentifier() and not os.path.exists(text)
        yield (name, open_tensor(rest)) if is_named else ("", open_tensor(text))


def main(arguments: Namespace) -> int:
    dtype = dtype_named(arguments.dtype) if arguments.dtype else None
    if dtype is not None and dtype not in WORKING_FORMATS:
        raise UsageError(f"--dtype takes {', '.join(map(str, WORKING_FORMATS))}, not {dtype}.")
    check_folder(Path(arguments.out), "audit")
    files = list(_files(arguments.inputs))
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        model, inputs, keywords = _model(arguments.model)
        torch = LIBRARIES["torch"]
        device = str(next((each.device for each in model.parameters()), "cpu"))
        tensors = [(name, torch.load(np.array(array), device)) for name, array in files]
        if tensors:
            inputs = [each for name, each in tensors if not name]
            keywords = {name: each for name, each in tensors if name}
        if dtype is not None:
            wanted = getattr(torch.module, dtype.name)
            model, inputs, keywords = torch.module.utils._pytree.tree_map_only(
                lambda each: _is_model(each) or (torch.module.is_tensor(each) and each.is_floating_point()),
                lambda each: each.to(wanted),
                (model, inputs, keywords),
            )
        from conformance.auditing.conducting import conduct  # which needs PyTorch

        with _blamed("The model"):
            found = conduct(model, tuple(inputs), keywords, arguments.backward, arguments.strict)
    page = found.write(arguments.out)
    print(json.dumps(found.to_data(), indent=1) if arguments.json else f"{found}\n\nReport: {page}")
    return 0 if found.passed else 1 if found.failures else 2
