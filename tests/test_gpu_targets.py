"""The GPU targets, as far as they can be tested without a card: on a stand-in driver and a stand-in CuPy."""

import ast
import inspect
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import test_adapters
from test_workers import LAYOUTS

from conformance import witnesses
from conformance.adapters.binding import Call, Operand
from conformance.adapters.serve import NO_MEMORY
from conformance.adapters.switches import flipped
from conformance.cases import Case
from conformance.cli import main
from conformance.errors import UsageError
from conformance.fits import Answer
from conformance.lineup import why_no_card
from conformance.reports.model import Results
from conformance.running.examination import examine
from conformance.signatures import Operand as Drawn
from conformance.targets import ADAPTERS, Target, parse_targets
from conformance.trials import NO_REFERENCE_MEMORY, OUR_CPU, OUR_CUDA, subject_for
from conformance.truths import Reference
from conformance.workers import Worker

CUPY = Target("cupy", "cuda")
WITHOUT_FLOAT8 = [each for each in test_adapters.FORWARD if "float8" not in repr(each)]  # which cupy skips
QUICK = ["--dtype", "float32", "--profile", "quick", "--jobs", "1"]

without_a_card = pytest.mark.skipif(not why_no_card(), reason="this machine has a GPU")

DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strcpy(name, "Paper 100"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 8UL << 30; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return getenv("NO_CONTEXT") ? 2 : 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
"""

# NumPy under CuPy's name. FAULT picks what its sum does wrong.
STAND_IN = """
import itertools, os, types
import numpy as np

__version__ = "0.1"
FAULT = os.environ.get("FAULT")
calls = itertools.count()
state = types.SimpleNamespace(tf32=None, lost=False)
_core = types.SimpleNamespace(set_compute_type=lambda dtype, kind: setattr(state, "tf32", None))
get_default_memory_pool = lambda: types.SimpleNamespace(free_all_blocks=lambda: None)
asnumpy = np.asarray

class OutOfMemoryError(MemoryError): pass

class Pointer:
    def __init__(self, memory): self.memory = memory
    def __add__(self, offset): return self.memory, offset

class Uploaded(np.ndarray):
    data = property(Pointer)

def __getattr__(name):
    return getattr(np, name)

def asarray(array):
    if state.lost:
        raise RuntimeError("cudaErrorIllegalAddress")
    if "NO_CONTEXT" in os.environ:
        raise RuntimeError("no supported devices found")
    if os.path.exists(os.environ.get("FULL", "")):
        raise RuntimeError("cudaErrorMemoryAllocation: out of memory")
    return np.array(array).view(Uploaded)

def ndarray(shape, dtype, memptr, strides):
    return np.ndarray(shape, dtype, *memptr, strides)

def strides_of(x):
    return np.array(x.strides)

def matmul(x, y):
    if state.tf32 is None:
        state.tf32 = os.environ.get("CUPY_TF32", "0") != "0"
    if state.tf32:
        x, y = ((each.view("u4") & 0xFFFFE000).view("f4") for each in (x, y))
    return np.matmul(x, y) * np.float32(2 if FAULT == "doubles" else 1)

def sum(x, **options):
    total = np.sum(x, **options)
    if FAULT == "memory" and np.isnan(x).any():
        raise OutOfMemoryError("allocating 8 bytes")
    if FAULT == "address" and np.isnan(x).any():
        state.lost = True
        asarray(x)
    if FAULT in ("jitter", "race") and next(calls) % 3 == 2:
        return np.nextafter(total, np.float32(np.inf)) if FAULT == "jitter" else total * 2
    return total
"""


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    (folder / "cupy.py").write_text(STAND_IN)
    command = ["g++", "-x", "c", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return folder


@pytest.fixture
def fake_gpu(stand_ins, monkeypatch):
    """For the processes that start from now on."""
    monkeypatch.setenv("PYTHONPATH", str(stand_ins))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins))
    monkeypatch.delenv("CUPY_TF32", raising=False)


@pytest.fixture
def worker(fake_gpu):
    with Worker("cupy") as worker:
        yield worker


def command(*words):
    return subprocess.run([sys.executable, "-m", "conformance", *words], capture_output=True, text=True)


def status_of(script, **variables):
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True)
    assert done.stdout.startswith(b"got"), done.stderr
    return done.returncode


def sums(*recipes):
    return [Case("sum", "float32", False, {"x": Drawn((5,))}, {}, recipes, 0)]


PRODUCTS = [
    Case("matmul", "float32", False, {"x": Drawn((3, 4)), "y": Drawn((4, 2))}, {}, ("ordinary",) * 3, 0)
]


def test_names():
    names = [each.name for each in parse_targets(["cupy:cuda", "cupy", "torch:cuda", "jax:cuda", "torch"])]
    assert names == ["cupy", "torch:cuda", "jax:cuda:eager", "jax:cuda:jit", "torch"]
    with pytest.raises(UsageError):
        parse_targets(["cupy:cpu"])


@without_a_card
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "numpy,cupy"], "cupy needs a GPU, but"),
        (["--target", "torch:cuda"], "torch:cuda needs a GPU, but"),
        (["--target", "jax:cuda:jit"], "jax:cuda needs a GPU, but"),
        (["--target", "numpy", "--reference-device", "cuda"], "GPU"),
        (["--reference-device", "cdua"], "Did you mean 'cuda'?"),
    ],
)
def test_asking_for_a_gpu_that_is_not_there(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.delenv("CONFORMANCE_EMULATE_GPU", raising=False)
    assert main(["run", *words, "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@without_a_card
@pytest.mark.parametrize("library", ["torch", "jax", "cupy"])
def test_a_real_library_does_not_fall_back_to_the_cpu(library):
    pytest.importorskip(library)
    with Worker(library, "cuda") as worker, pytest.raises(UsageError, match="cannot use the GPU: "):
        worker.describe()


def test_what_a_worker_may_see_of_the_card(tmp_path):
    (tmp_path / "spy.py").write_text(
        "from conformance.adapters.for_jax import Jax\n"
        "class Spy(Jax):\n"
        "    packages, imports, switches = ('numpy',), 'import os', ()\n"
        "    touch_gpu = '''assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false' '''\n"
        "ADAPTER = Spy()\n"
    )
    with Worker("jax", "cuda", adapter_path=tmp_path / "spy.py") as worker:
        worker.describe()
    before = set(psutil.Process().children())
    with Worker("jax", adapter_path=tmp_path / "spy.py") as worker:
        worker.describe()
        (child,) = set(psutil.Process().children()) - before
        assert (child.environ()["CUDA_VISIBLE_DEVICES"], child.environ()["JAX_PLATFORMS"]) == ("", "cpu")


@pytest.mark.parametrize("library", ["torch", "jax", "cupy"])
def test_the_real_switches_flip_and_come_back(library):
    pytest.importorskip(library)
    adapter, namespace = ADAPTERS[library], {}
    exec(adapter.imports, namespace)

    def values():
        return {each: eval(each.read, namespace) for each in adapter.switches}

    defaults = {each: each.default for each in adapter.switches}
    for switch in adapter.switches:
        with flipped(switch, namespace):
            assert values() == defaults | {switch: switch.careful}
        assert values() == defaults


def test_the_real_cupy_takes_every_call(worker):
    cp = pytest.importorskip("cupy")
    policies = [{"start": -2, "end": 6, "out_of_bounds": each} for each in ("wrap", "pad")]
    calls = [each[:3] for each in WITHOUT_FLOAT8]
    calls += [("slice", params, {"x": test_adapters.ROW}) for params in policies]
    calls += [("normalize", {"axis": 0, "ddof": 1}, {"x": test_adapters.X})]
    checked = set()
    for operator, params, values in calls:
        imports, body = worker.script(CUPY, operator, params, values)
        exec(imports, namespace := {})
        for node in ast.walk(ast.parse(body)):
            function = node.func if isinstance(node, ast.Call) else node
            name = ast.unparse(function)
            if isinstance(function, ast.Attribute) and name.startswith(("cp.", "cupyx.")) and "(" not in name:
                found = eval(name, namespace)
                checked.add(name)
                if function is not node and inspect.isfunction(found):
                    inspect.signature(found).bind(*node.args, **{each.arg: 0 for each in node.keywords})
    assert namespace["cp"] is cp
    assert {"cp.var", "cp.pad", "cp.take", "cp.ndarray", "cupyx.scipy.stats.zscore"} <= checked


def test_cupy_s_bindings_give_the_values(worker):
    for operator, params, values, expected in WITHOUT_FLOAT8:
        (outcome,) = worker.run(CUPY, operator, params, [values])
        if "cupyx" not in outcome.expression:  # which has no stand-in
            test_adapters.assert_returns(outcome, expected)


def test_strides_reach_cupy(worker):
    for x in (each for name, each in LAYOUTS.items() if name != "bfloat16"):
        copy, strides = (worker.run(CUPY, name, {}, [{"x": x}])[0].output for name in ("copy", "strides_of"))
        assert (copy.dtype, copy.tolist(), tuple(strides)) == (x.dtype, x.tolist(), x.strides)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in ("backwards", "bfloat16")])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_strides_reach_pytorch(name, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)  # which closes gaps as a transfer does
    x, adapter = LAYOUTS[name], ADAPTERS["torch"]
    call = Call("sum", {}, {"x": Operand(x.dtype.name, x.shape)}, device="cuda")
    exec(f"{adapter.imports}\n{adapter.helpers(call)}\nmoved = {adapter.load(call, 'x')}", made := {"x": x})
    assert (made["moved"].tolist(), made["moved"].stride()) == (x.tolist(), torch.from_numpy(x).stride())
    assert not np.shares_memory(made["moved"].numpy(), x)


def test_pytorch_s_gpu_programs_give_the_values(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "hosted.py").write_text(
        "from conformance.adapters.for_torch import Torch\n"
        "class Hosted(Torch):\n"
        "    imports, touch_gpu = Torch.imports + '; torch.Tensor.cuda = torch.Tensor.clone', ''\n"
        "ADAPTER = Hosted()\n"
    )
    target = Target("torch", "cuda")
    with Worker("torch", "cuda", adapter_path=tmp_path / "hosted.py") as worker:
        for operator, params, values, expected in test_adapters.FORWARD:
            (outcome,) = worker.run(target, operator, params, [values])
            if "device='cuda'" in outcome.expression:  # it makes its own array, which only a card can hold
                assert operator in ("arange", "linspace")
            else:
                test_adapters.assert_returns(outcome, expected)
        for operator, params, values, cotangent, expected in test_adapters.GRADIENTS:
            (outcome,) = worker.run(
                target, operator, params, [values | {"cotangent": cotangent}], tuple(expected)
            )
            test_adapters.assert_returns(outcome, tuple(expected.values()))


def test_a_switch_is_named_as_the_cause(worker, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    (found,) = examine(PRODUCTS, [subject_for(CUPY, worker)]).findings
    assert (found.grade, found.cause, found.count) == ("wrong", "tf32", 3)
    assert found.remedy == "Set CUPY_TF32 to '0'."
    assert status_of(found.reproducer, CUPY_TF32="0") == 1
    assert status_of(found.reproducer.replace("] = '1'", "] = '0'")) == 0


def test_a_switch_is_not_blamed_for_another_fault(worker, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.setenv("FAULT", "doubles")
    assert [each.cause for each in examine(PRODUCTS, [subject_for(CUPY, worker)]).findings] == ["unexplained"]


@pytest.mark.parametrize(
    ("fault", "grade", "cause"), [("jitter", "lossy", "nondeterministic"), ("race", "wrong", "unexplained")]
)
def test_results_that_change_between_calls(worker, monkeypatch, fault, grade, cause):
    monkeypatch.setenv("FAULT", fault)
    (found,) = examine(sums("ordinary"), [subject_for(CUPY, worker)]).findings
    assert (found.grade, found.cause) == (grade, cause)
    assert (status_of(found.reproducer), status_of(found.reproducer, FAULT="")) == (1, 0)


def test_a_target_that_runs_out_of_memory_skips_that_case(worker, monkeypatch):
    monkeypatch.setenv("FAULT", "memory")
    harvest = examine(sums("pixels", "one_nan", "ramp"), [subject_for(CUPY, worker)])
    assert (harvest.findings, harvest.coverage[0].cases, harvest.coverage[0].skipped) == (
        [],
        2,
        {NO_MEMORY: 1},
    )


@pytest.mark.parametrize("how", ["FULL", "NO_CONTEXT"])
def test_a_worker_that_finds_the_card_full_skips(worker, monkeypatch, tmp_path, how):
    monkeypatch.setenv(how, str(tmp_path))
    assert examine(sums("pixels"), [subject_for(CUPY, worker)]).coverage[0].skipped == {NO_MEMORY: 1}


def test_a_fault_that_ruins_the_context_costs_only_its_case(worker, monkeypatch):
    monkeypatch.setenv("FAULT", "address")
    outcomes = worker.run(CUPY, "sum", {}, [{"x": np.float32([each])} for each in (np.nan, 1)])
    assert [each.status for each in outcomes] == ["crashed", "returned"]
    assert outcomes[0].message == "a fault left the GPU unusable"


@pytest.mark.parametrize(("owner", "method"), [(Reference, "rounded"), (Answer, "compare")])
def test_our_own_lack_of_memory_skips(monkeypatch, owner, method):
    real, failures = getattr(owner, method), [MemoryError()]

    def fails_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, method, fails_once)
    first, second = examine(sums("pixels"), [OUR_CPU, replace(OUR_CPU, name="next")]).coverage
    assert (first.cases, first.skipped, second.cases) == (0, {NO_REFERENCE_MEMORY: 1}, 1)


def test_one_bit_between_our_back_ends_is_wrong(tmp_path, monkeypatch, capsys):
    def one_ulp_off(samples, references):
        outcomes = OUR_CPU.outcomes(samples, references)
        return [replace(each, output=np.asarray(np.nextafter(each.output, np.inf))) for each in outcomes]

    harvest = examine(sums("ordinary"), [OUR_CPU, replace(OUR_CUDA, outcomes=one_ulp_off)])
    (found,) = harvest.findings
    assert (found.target, found.grade, found.cause) == ("conformance:cuda", "wrong", "back-ends-differ")

    # The real back ends agree.
    monkeypatch.setenv("CONFORMANCE_EMULATE_GPU", "1")
    (witness := tmp_path / "witness.npz").write_bytes(harvest.witnesses[found.witness.path])
    assert witnesses.load(witness).target == "conformance:cuda"
    assert main(["replay", str(witness)]) == 0
    assert "No GPU ran" in capsys.readouterr().err
    assert status_of(found.reproducer) == 0


def test_a_run_on_the_stand_ins(fake_gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_EMULATE_GPU", "1")
    monkeypatch.setenv("FAULT", "jitter")
    done = command("run", "--op", "sum", "--target", "cupy", *QUICK, "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    results = Results.from_json((tmp_path / "results.json").read_text())
    assert results.targets == ["conformance:cpu", "conformance:cuda", "cupy"]
    assert {each.target for each in results.findings} == {"cupy"}
    assert all(row.cases for row in results.coverage if row.target == "conformance:cuda")
    page = (tmp_path / "index.html").read_text()
    assert all(
        text in page for text in ("Paper 100, 8 GiB", "CUDA 12.4", "CUPY_TF32</dt><dd>0<", "No GPU ran")
    )
    assert "No GPU ran" in done.stdout
    varying = next(each for each in results.findings if each.cause == "nondeterministic")
    assert command("replay", tmp_path / varying.witness.path).returncode == 1
