"""Target names, the process boundary, and workers that misbehave."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from conformance.adapters.serve import MAX_SIGNATURES
from conformance.errors import UsageError
from conformance.targets import Target, installed, parse_targets
from conformance.workers import Worker

NUMPY = Target("numpy")

ADAPTER = '''
from conformance.adapters.binding import Binding
from conformance.adapters.for_numpy import NumPy

class Scripted(NumPy):
    """Runs the expression that the test gives."""

    imports = "import ctypes, os, re, sys, time, warnings\\nimport numpy as np\\nprint('hello')"
    forget = "sys.forgotten = True"

    def bind(self, call):
        return Binding(call.params["source"], imports=call.params.get("imports", ""))

ADAPTER = Scripted()
'''
SEGFAULT = "ctypes.string_at(0)"
HANG = "ctypes.PyDLL(None).sleep(60)"  # holds the GIL, as a hung kernel may


@pytest.fixture(scope="module")
def adapter_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("adapter") / "scripted.py"
    path.write_text(ADAPTER)
    return path


@pytest.fixture(scope="module")
def worker(adapter_path):
    with Worker("numpy", adapter_path=adapter_path) as worker:
        yield worker


def evaluate(worker, source, *arrays, **params):
    value_sets = [{"x": np.asarray(x)} for x in arrays or [0]]
    return worker.run(NUMPY, "scripted", {"source": source, **params}, value_sets)


def value_of(worker, source):
    (outcome,) = evaluate(worker, source)
    assert outcome.status == "returned", outcome
    return outcome.output.tolist()


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def test_target_names():
    targets = parse_targets(["jax:jit", "torch:cpu", "jax:cpu", "numpy", "torch", "jax:cpu:eager"])
    assert [target.name for target in targets] == ["jax:jit", "torch", "jax:eager", "numpy"]
    assert parse_targets(["jax"]) == [Target("jax", "cpu", "eager"), Target("jax", "cpu", "jit")]


@pytest.mark.parametrize(("name", "nearest"), [("troch", "torch"), ("jax:jitt", "jax:jit")])
def test_a_misspelt_target(name, nearest):
    with pytest.raises(UsageError, match=f"^No target is named '{name}'. Did you mean '{nearest}'\\?$"):
        Worker(parse_targets([name])[0].library).describe()


def test_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert installed(NUMPY)
    assert not installed(Target("torch"))


def test_the_client_imports_no_framework():
    source = """
import sys, conformance.adapters.interop as interop, conformance.workers, conformance.targets as targets
interop.to_numpy([targets.installed(target) for target in targets.known_targets()])
sys.exit(bool({"cupy", "jax", "scipy", "torch"} & set(sys.modules)))
"""
    subprocess.run([sys.executable, "-c", source], check=True)


BASE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
LAYOUTS = {
    "fortran": np.asfortranarray(BASE),
    "transposed": BASE.transpose(1, 0, 2),
    "stepped": BASE[1:, ::2, 1::3],
    "backwards": BASE[::-1, 1:3, ::-2],
    "broadcast": np.broadcast_to(BASE[0, :, :1], (2, 4, 5)),
    "bfloat16": BASE.astype(ml_dtypes.bfloat16)[::2, ::-1],
    "0-d": np.array(7, np.uint8),
    "empty": BASE[:, :0],
}


@pytest.mark.parametrize("x", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_arrive_intact(worker, x):
    echo, strides = (evaluate(worker, source, x)[0].output for source in ("x", "x.strides"))
    assert (echo.dtype, echo.shape, echo.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert tuple(strides) == x.strides


def test_a_large_array(worker):
    x = np.arange(2**22, dtype=np.int32)[::-1]
    np.testing.assert_array_equal(evaluate(worker, "x", x)[0].output, x)


def test_each_value_set_has_its_own_writable_buffer(worker):
    x = np.zeros(2)
    x.flags.writeable = False
    assert [each.output.tolist() for each in evaluate(worker, "np.add(x, 1, out=x)", x, x)] == [[1, 1]] * 2


def test_noise_goes_nowhere(adapter_path, capfd):
    noise = "[os.write(1, b'x' * 200_000), os.write(2, b'y' * 200_000), warnings.warn('z'), sys.stdin.read()]"
    with Worker("numpy", adapter_path=adapter_path) as worker:
        assert value_of(worker, f"({noise}, x + 1)[1]") == 1
    assert capfd.readouterr() == ("", "")


def test_an_exception_is_one_line_without_folders(worker):
    source = "exec('raise KernelError(f\"1/2 in {np.__file__}\\\\nmore\")') if x else x"
    raised, returned = evaluate(worker, source, 1, 0, imports="class KernelError(Exception): pass")
    assert (raised.status, raised.message) == ("raised", "KernelError: 1/2 in __init__.py")
    assert returned.status == "returned"


def test_objects_do_not_cross(worker):
    assert (
        evaluate(worker, "None")[0].message == "TypeError: expected an array of numbers, not of dtype object"
    )


def test_a_missing_package_is_skipped(worker):
    (outcome,) = evaluate(worker, "x", imports="import absent_package")
    assert (outcome.status, outcome.message) == ("skipped", "absent_package is not installed")


@pytest.mark.parametrize(
    ("fault", "message"), [(SEGFAULT, "killed by SIGSEGV"), ("sys.exit(3)", "exited with status 3")]
)
def test_a_crash_costs_only_its_value_set(worker, fault, message):
    source = f"{fault} if x == 2 else x"
    outcomes = evaluate(worker, source, 0, 1, 2, 3)
    assert [outcome.output for outcome in outcomes] == [0, 1, None, 3]
    assert (outcomes[2].status, outcomes[2].message, outcomes[2].expression) == ("crashed", message, source)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_kill_from_outside_is_charged_only_if_it_recurs(worker, tmp_path, name):
    kill, mark = f"os.kill(os.getpid(), {getattr(signal, name).value})", repr(str(tmp_path / "killed"))
    once = evaluate(worker, f"x if x != 1 or os.path.exists({mark}) else os.mkdir({mark}) or {kill}", 0, 1, 2)
    assert [outcome.output for outcome in once] == [0, 1, 2]
    always = evaluate(worker, f"{kill} if x == 1 else x", 0, 1, 2)
    assert [outcome.message for outcome in always] == ["", f"killed by {name}", ""]


def test_a_kill_from_outside_during_imports(tmp_path):
    mark = repr(str(tmp_path / "killed"))
    dies_once = f"os.path.exists({mark}) or os.mkdir({mark}) or os.kill(os.getpid(), 9)"
    (tmp_path / "dying.py").write_text(ADAPTER.replace("print('hello')", dies_once))
    with Worker("numpy", adapter_path=tmp_path / "dying.py") as worker:
        assert value_of(worker, "x + 1") == 1
    assert (tmp_path / "killed").exists()


def test_two_crashes_end_a_run(worker):
    outcomes = evaluate(worker, f"{SEGFAULT} if x else x", 1, 0, 1, 0)
    assert statuses(outcomes) == ["crashed", "returned", "crashed", "skipped"]
    assert outcomes[3].message == "not run: after 2 crashes or hangs"


def test_the_timeout_is_for_one_value_set_and_not_for_imports(adapter_path):
    with Worker("numpy", adapter_path=adapter_path, timeout=0.5) as worker:
        slow = evaluate(worker, "time.sleep(0.15) or x", *range(5), imports="time.sleep(0.7)")
        assert statuses(slow) == ["returned"] * 5
        assert statuses(evaluate(worker, f"{HANG} if x else x", 0, 1, 0)) == ["returned", "hung", "returned"]


def test_a_death_between_runs_is_nobody_s_fault(worker):
    pid = value_of(worker, "os.getpid()")
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert value_of(worker, "os.getpid()") != pid


def test_close_ends_a_hung_run_in_another_thread(worker):
    pid = value_of(worker, "os.getpid()")
    closer = threading.Timer(0.3, worker.close)
    closer.start()
    started = time.monotonic()
    assert statuses(evaluate(worker, HANG, 0, 1)) == ["skipped"] * 2
    closer.join()
    assert time.monotonic() - started < 10
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_interrupt_leaves_no_stale_reply(worker):
    with pytest.raises(KeyboardInterrupt):
        evaluate(worker, f"(os.kill(os.getppid(), {signal.SIGINT:d}), time.sleep(1), 1)[-1]")
    assert value_of(worker, "2") == 2


def test_a_worker_has_its_own_session_and_one_blas_thread(worker):
    assert value_of(worker, "os.getsid(0)") != os.getsid(0)
    assert value_of(worker, "int(os.environ['OPENBLAS_NUM_THREADS'])") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker must release the GIL to notice")
def test_a_hung_worker_dies_with_its_parent(adapter_path, tmp_path):
    os.mkfifo(fifo := tmp_path / "alive")
    alive = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    source = f"os.write(os.open({str(fifo)!r}, os.O_WRONLY), b'!') and {HANG}"
    script = f"""
import numpy as np
from conformance.targets import Target
from conformance.workers import Worker
worker = Worker("numpy", adapter_path={str(adapter_path)!r})
worker.run(Target("numpy"), "scripted", {{"source": {source!r}}}, [{{"x": np.zeros(1)}}])
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            assert select.select([alive], [], [], 30)[0]
            assert os.read(alive, 1) == b"!"
        finally:
            parent.kill()
    assert select.select([alive], [], [], 10)[0], "the worker still holds the pipe open"
    os.close(alive)


def test_programs_are_kept_but_not_without_limit(adapter_path):
    def compilations():
        counter = "sys.compilations = getattr(sys, 'compilations', 0) + 1"
        return evaluate(worker, "sys.compilations", imports=counter)[0].output

    with Worker("numpy", adapter_path=adapter_path) as worker:
        assert (compilations(), compilations()) == (1, 1)
        for length in range(MAX_SIGNATURES):
            evaluate(worker, "x", np.zeros(length))
        assert compilations() == 2
        assert value_of(worker, "sys.forgotten")


@pytest.fixture
def bare_python(tmp_path):
    """An interpreter with NumPy and nothing else."""
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = (tmp_path / "bare" / "lib").glob("python*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    return tmp_path / "bare" / "bin" / "python"


def test_an_interpreter_without_the_suite(bare_python, adapter_path, tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('the working directory shadows NumPy')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with Worker("numpy", python=bare_python, adapter_path=adapter_path) as worker:
        assert worker.describe() == {"numpy": np.__version__}
        assert value_of(worker, "x + 1") == 1
        for module in "conformance", "wire":
            assert evaluate(worker, "x", imports=f"import {module}")[0].status == "skipped"
    with pytest.raises(
        UsageError, match=r"^torch cannot be imported: .*No module named 'torch'\. Install it"
    ):
        Worker("torch", python=bare_python).describe()


@pytest.mark.parametrize(
    ("script", "mode", "message"),
    [
        (None, 0, "was not found"),
        ("", 0o644, "is not executable"),
        ("", 0o755, "is not a working Python"),
        ("#!/bin/sh\nexit 0", 0o755, "is not a working Python"),
        ('#!/bin/sh\necho "$@"', 0o755, "is not a working Python"),
        ("#!/bin/sh\nprintf 'Python 3 9 18'", 0o755, "is Python 3.9. Give --python one of 3.10"),
    ],
)
def test_an_interpreter_that_cannot_serve(tmp_path, script, mode, message):
    if script is not None:
        (tmp_path / "python").write_text(script)
        (tmp_path / "python").chmod(mode)
    with pytest.raises(UsageError, match=message):
        Worker("numpy", python=tmp_path / "python").describe()


def test_an_environment_s_folder_is_no_interpreter(tmp_path):
    with pytest.raises(UsageError, match="is a folder"):
        Worker("numpy", python=tmp_path).describe()


@pytest.mark.parametrize("spelling", ["bare/bin/python", "~/bare/bin/python"])
def test_another_environment_s_packages_stay_out(bare_python, adapter_path, tmp_path, monkeypatch, spelling):
    other, tree = tmp_path / "other" / "site-packages", tmp_path / "tree"
    other.mkdir(parents=True)
    tree.mkdir()
    (other / "numpy.py").write_text("raise ImportError('another environment shadows NumPy')")
    (tree / "unreleased.py").write_text("answer = 42")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONHOME", str(other))
    monkeypatch.setenv("PYTHONPATH", f"{other}/{os.pathsep}tree")
    with Worker("numpy", python=spelling, adapter_path=adapter_path) as worker:
        assert evaluate(worker, "unreleased.answer", imports="import unreleased")[0].output == 42


def test_a_worker_that_has_grown_starts_again_for_a_new_signature_only(monkeypatch):
    monkeypatch.setattr("conformance.workers._MOST_GROWTH", -(2**40))
    processes = []
    with Worker("numpy") as worker:
        for length in (2, 3, 3, 4):
            (outcome,) = worker.run(Target("numpy"), "sum", {}, [{"x": np.ones(length)}])
            assert outcome.output == length
            processes.append(worker._process)
    assert list(map(processes.index, processes)) == [0, 1, 1, 3]
