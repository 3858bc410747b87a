"""`as_test`: one pytest item for each operator and dtype."""

from __future__ import annotations

import inspect
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from conformance.calls import dtype_named
from conformance.catalogue import operator_named
from conformance.checking.api import check
from conformance.checking.outcome import Check
from conformance.declarations import Operator
from conformance.errors import UsageError, unknown_name
from conformance.graphs import graph_of
from conformance.reports.model import Finding
from conformance.testing.expectations import Expectation, expectations_of, listed, unexpected, unmet
from conformance.testing.memory import Memory, Remembered, key_of
from conformance.testing.session import RECORD, record_of
from conformance.witnesses import load

_PLUGINS_OWN = {"out": "Use pytest --conformance-report DIR.", "replay": "Failing witnesses are replayed."}


@dataclass(frozen=True, repr=False)
class _Test:
    function: Callable[..., Any]
    operator: Operator
    dtype: str
    options: Mapping[str, Any]
    expectations: Sequence[Expectation]

    def run(self, item: pytest.Item) -> None:
        seed, memory = item.config.getoption("conformance_seed", None), Memory(item)
        seed = self.options.get("seed", 0) if seed is None else seed
        try:
            result = self._check(seed, [each.witness for each in memory.failures.values()])
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        surprises = unexpected(result.failures, self.expectations)

        def seed_of(finding: Finding) -> int:
            """This run's cases may not show what a remembered witness does."""
            return memory.failures[key_of(finding)].seed if key_of(finding) in memory.failures else seed

        def showing(findings: Iterable[Finding]) -> Check:
            own = [replace(each, replay=_command(item, seed_of(each))) for each in findings]
            return replace(result, findings=own, results=replace(result.results, findings=own))

        if item.config.getoption("conformance_report", None) is not None:
            item.stash[RECORD] = record_of(showing(result.findings).results, result.witnesses)
        memory.keep(
            {
                key_of(each): Remembered(seed_of(each), result.witnesses[each.witness.path])
                for each in surprises
            }
        )
        if surprises:
            rest = [each for each in result.findings if each not in result.failures]
            pytest.fail(str(showing([*surprises, *rest])), pytrace=False)
        if lapsed := unmet(result.failures, self.expectations):
            lines = (f"[XPASS(strict)] {each.reason}" for each in lapsed)
            advice = "This failure was expected, and was not found. If it is fixed, take it out of xfail=."
            pytest.fail("\n".join([*lines, advice, f"  replay  {_command(item, seed)}"]), pytrace=False)
        if result.failures:
            pytest.xfail("; ".join(each.reason for each in self.expectations))
            pytest.fail(str(showing(result.findings)), pytrace=False)  # under --runxfail
        item.add_report_section("call", "conformance", str(result))

    def _check(self, seed: int, witnesses: Sequence[bytes]) -> Check:
        readable = []
        with tempfile.TemporaryDirectory() as folder:
            for number, content in enumerate(witnesses):
                with suppress(OSError, ValueError):
                    (file := Path(folder, f"{number}.npz")).write_bytes(content)
                    graph_of(load(file, self.operator).sample.call)  # a user's operator may have changed
                    readable.append(file)
            options = {**self.options, "dtype": self.dtype, "seed": seed, "replay": readable}
            return check(self.function, self.operator, **options)


def _command(item: pytest.Item, seed: int) -> str:
    """It runs this item alone, from the folder that pytest was started in, with or without the cache."""
    config = item.config
    started: str = getattr(config, "workerinput", {}).get("mainargv", sys.argv)[0]
    is_script = Path(started).stem in ("pytest", "py.test")
    program = started if is_script else sys.executable
    words = [name if shutil.which(name := Path(program).name) == program else program]
    words += [] if is_script else ["-m", "pytest"]
    words += ["-c", config.option.inifilename] if config.option.inifilename else []
    words += [word for plugin in config.option.plugins or () for word in ("-p", plugin)]
    path = os.path.relpath(item.path, config.invocation_params.dir)
    words += [f"{path}::{item.nodeid.partition('::')[2]}"]
    return shlex.join([*words, f"--conformance-seed={seed}"])


def as_test(
    function: Callable[..., Any] | Mapping[Any, Callable[..., Any]],
    operator: str | Operator | None = None,
    /,
    *,
    dtype: Any = "float32",
    xfail: str | Expectation | Sequence[str | Expectation] = (),
    **options: Any,
) -> Callable[..., None]:
    """A pytest test that runs `check`, with one item for each dtype. Give it a name that pytest collects:

        test_softmax = conformance.as_test(my_softmax, "softmax", dtype=["float32", "bfloat16"])

    A dict from operators to functions gives items for each. `xfail` is a reason, a `conformance.xfail`,
    or several. The other options are those of `check`.
    """
    __tracebackhide__ = True
    if isinstance(function, Mapping) != (operator is None):
        raise UsageError("as_test takes a function and its operator, or a dict from operators to functions.")
    for name in options:
        if name in _PLUGINS_OWN:
            raise UsageError(f"as_test takes no {name}. {_PLUGINS_OWN[name]}")
        if name not in (known := inspect.signature(check).parameters):
            raise unknown_name("option of as_test", name, [*known, "xfail"])
    functions: Mapping[Any, Any] = function if isinstance(function, Mapping) else {operator: function}
    dtypes = dict.fromkeys(dtype_named(each).name for each in listed(dtype))
    expectations = expectations_of(xfail)
    tests = [
        _Test(own, found, name, options, [each for each in expectations if each.applies_to(found.name, name)])
        for found, own in zip(map(operator_named, functions), functions.values(), strict=True)
        for name in dtypes
    ]
    if not tests:
        raise UsageError("as_test has no operator, or no dtype, to test.")
    for each in expectations:
        if not any(each in test.expectations for test in tests):
            raise UsageError(
                f"The expected failure {each.reason!r} names no operator and dtype of this test."
            )

    def test(pytestconfig: Any, request: pytest.FixtureRequest, conformance_test: _Test) -> None:
        # The first argument is spare: in a class, it takes `self`.
        conformance_test.run(request.node)

    ids = [f"{each.operator.name}-{each.dtype}" for each in tests]
    return pytest.mark.conformance(pytest.mark.parametrize("conformance_test", tests, ids=ids)(test))
