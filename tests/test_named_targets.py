"""The targets that run only when named: torch.compile, and array API namespaces."""

import itertools
import os
import sys

import numpy as np
import pytest

from conformance.errors import UsageError
from conformance.running import lanes
from conformance.targets import Target, known_targets, parse_targets
from conformance.workers import Worker

COMPILE = Target("torch", mode="compile")
STRICT = Target("array_api_strict")
X = np.array([[1, 3], [8, 4]], np.float32)


def names(targets):
    return [target.name for target in targets]


def test_compile_runs_only_when_named():
    assert COMPILE not in known_targets()
    assert names(parse_targets(["torch", "torch:cpu", "torch:cuda"])) == ["torch", "torch:cuda"]
    assert parse_targets(["torch:compile", "torch:cpu:compile"]) == [COMPILE]


def test_compile_serves_reruns_only_when_named():
    def other_modes(*named):
        return [names(each.other_modes) for each in lanes.subjects(parse_targets(named), sys.executable)]

    assert other_modes("torch") == [[]]
    assert other_modes("torch:compile") == [["torch"]]
    assert other_modes("torch", "torch:compile") == [["torch:compile"], ["torch"]]


def test_which_targets_compile():
    targets = parse_targets(["numpy", "torch", "torch:compile", "jax", "array_api_strict"])
    assert names(each for each in targets if each.compiles) == ["torch:compile", "jax:eager", "jax:jit"]


SPY = """
from conformance.adapters.binding import Binding
from conformance.adapters.for_torch import Torch

class Spy(Torch):
    def bind(self, call):
        return Binding(call.params["source"])

    def settings(self, call):  # tracing is what is tested, and Inductor would take a minute
        return "import functools\\ntorch.compile = functools.partial(torch.compile, backend='eager')"

ADAPTER = Spy()
"""


def test_compile_never_falls_back_to_eager(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "spy.py").write_text(SPY)
    ones = np.ones((2, 2, 2, 2), np.float32)
    layouts = [{"x": ones.transpose(order)} for order in itertools.permutations(range(4))][:10]  # over 8
    scaled = {"source": "x * (2 if torch.compiler.is_compiling() else 1)"}
    with Worker("torch", adapter_path=tmp_path / "spy.py") as worker:
        outcomes = worker.run(COMPILE, "spy", scaled, layouts)
        (gradient,) = worker.run(COMPILE, "spy", scaled, [{"x": ones, "cotangent": ones}], ("x",))
        (eager,) = worker.run(Target("torch"), "spy", scaled, layouts[:1])
        (broken,) = worker.run(COMPILE, "spy", {"source": "(torch._dynamo.graph_break(), x)[1]"}, layouts[:1])
    assert [each.output.max() for each in outcomes] == [2] * 10
    assert (gradient.output[0].max(), eager.output.max(), broken.status) == (2, 1, "skipped")


@pytest.fixture(scope="module")
def strict():
    pytest.importorskip("array_api_strict")
    with Worker(STRICT.library) as worker:
        yield lambda operator, params, **values: worker.run(STRICT, operator, params, [values])[0]


@pytest.mark.parametrize(
    ("operator", "params", "values", "expected"),
    [
        ("var", {"axis": 1, "ddof": 1}, {"x": X}, np.float32([2, 8])),
        ("cumsum", {}, {"x": X[::-1]}, np.float32([8, 12, 13, 16])),
        ("power", {"x": 2}, {"y": X}, np.float32([[2, 8], [256, 16]])),
        ("arccosh", {}, {"x": X[0, :1]}, np.float32([0])),
        ("cast", {"dtype": "int8"}, {"x": X[0]}, np.int8([1, 3])),
        ("arange", {"start": 1, "stop": 4, "step": 2, "dtype": "float32"}, {}, np.float32([1, 3])),
    ],
)
def test_a_namespace_is_called_by_the_standard_s_names(strict, operator, params, values, expected):
    np.testing.assert_array_equal(strict(operator, params, **values).output, expected, strict=True)


@pytest.mark.parametrize(
    ("operator", "params", "x", "reason"),
    [
        ("gelu", {}, X, "the array API has no gelu"),
        ("sum", {}, X.astype(np.float16), "array_api_strict has no float16"),
        ("mean", {}, X.astype(np.int32), "api.mean takes no int32"),
        ("add", {"y": 300}, X.astype(np.int8), "the array API does not say how these operands promote"),
        ("add", {"y": 0.5}, X.astype(np.int32), "the array API does not say how these operands promote"),
    ],
)
def test_what_the_standard_leaves_open_is_skipped(strict, operator, params, x, reason):
    outcome = strict(operator, params, x=x)
    assert (outcome.status, outcome.message) == ("skipped", reason)


def test_a_dtype_that_a_namespace_narrows_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "narrow.py").write_text(
        "from numpy import *\n__array_api_version__ = '2023.12'\nasarray = lambda x: array(x, float32)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with Worker("narrow") as worker:
        kept, narrowed = (
            worker.run(Target("narrow"), "sum", {}, [{"x": X.astype(each)}])[0] for each in "fd"
        )
    assert (kept.output, narrowed.message) == (16, "narrow has no float64")


@pytest.mark.parametrize(
    ("module", "message"),
    [("json", "json is not an array API namespace"), ("array_api_strct", "Did you mean 'array_api_strict'")],
)
def test_a_module_that_cannot_serve(module, message):
    with Worker(module) as worker, pytest.raises(UsageError, match=message):
        worker.describe()


@pytest.mark.parametrize(
    "name", ["json;1", "json as a", "json\n", "a..b", ".a", "", "class", "json.__main__"]
)
def test_only_a_module_s_name_enters_source(name):
    with pytest.raises(UsageError, match=r"^No target is named"):
        parse_targets([name])
    with pytest.raises(UsageError, match=r"^No library is named"):
        Worker(name)
