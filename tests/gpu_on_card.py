"""What only a card can show. `make gpu-check` runs this file, and it fails rather than skips without one."""

import contextlib
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import conformance
from conformance.adapters.card import first_card
from conformance.adapters.serve import NO_MEMORY
from conformance.cases import Case
from conformance.errors import UsageError
from conformance.references.gpu.cuda import Cuda
from conformance.reports.model import Results
from conformance.running.examination import examine
from conformance.signatures import Operand
from conformance.targets import parse_targets
from conformance.trials import subject_for
from conformance.workers import Worker

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_enable_x64", True)

TARGETS = {each.library: each for each in parse_targets(["cupy", "torch:cuda", "jax:cuda:jit"])}
X = np.random.default_rng(0).normal(size=(96, 80))


def on_card(library, array):
    if library == "jax":
        return jax.device_put(array)
    bits = array.view(f"i{array.itemsize}")
    if library == "torch":
        return torch.from_numpy(bits).cuda().view(getattr(torch, array.dtype.name))
    return cupy.asarray(bits).view(array.dtype)


def bytes_of(result):
    assert isinstance(result, cupy.ndarray)
    return result.view(f"u{result.itemsize}").get().tobytes()


@pytest.fixture(autouse=True)
def pool():
    yield cupy.get_default_memory_pool()
    cupy.get_default_memory_pool().set_limit(size=0)
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


@pytest.mark.parametrize("library", TARGETS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_each_librarys_arrays(library, dtype):
    x = X.astype(dtype)
    expected, there = conformance.reference("var", x, axis=1), on_card(library, x)
    assert bytes_of(conformance.reference("var", there, axis=1)) == expected.tobytes()
    assert conformance.judge("var", there, axis=1, output=on_card(library, expected)).grade == "exact"
    assert conformance.judge("var", there, axis=1, output=expected, device="cpu").grade == "exact"
    other = conformance.reference("var", x, axis=1, ddof=1)
    verdict = conformance.judge("var", there, axis=1, output=on_card(library, other))
    assert verdict == conformance.judge("var", x, axis=1, output=other)


@pytest.mark.parametrize("library", TARGETS)
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_eight_bit_floats(library, dtype):
    x = X.astype(np.float32)
    expected, there = conformance.reference("cast", x, dtype=dtype), on_card(library, x)
    assert bytes_of(conformance.reference("cast", there, dtype=dtype)) == expected.tobytes()
    assert conformance.judge("cast", there, dtype=dtype, output=on_card(library, expected)).grade == "exact"


def test_every_subnormal_float32_is_read_and_written():
    x = np.arange(2**23 + 2, dtype=np.uint32).view(np.float32)
    wide = conformance.reference("cast", cupy.asarray(x), dtype="float64")
    assert bytes_of(wide) == x.astype(np.float64).tobytes()
    assert bytes_of(conformance.reference("cast", wide, dtype="float32")) == x.tobytes()


@pytest.mark.parametrize(
    ("library", "view"),
    [
        ("torch", lambda x: x.T),
        ("torch", lambda x: x[3::2, 1::3]),
        ("torch", lambda x: x[:0]),
        ("torch", lambda x: x[:1].expand(5, 80) if torch.is_tensor(x) else x[[0] * 5]),
        ("cupy", lambda x: x[::-1, ::-2]),
        ("cupy", lambda x: x.T[1:]),
    ],
)
def test_strided_arrays(library, view):
    x = X.astype(np.float32)
    result = conformance.reference("cumsum", view(on_card(library, x)), axis=1)
    assert bytes_of(result) == conformance.reference("cumsum", view(x), axis=1).tobytes()


def test_a_gradient_from_autograd():
    x = on_card("torch", X.astype(np.float32)).requires_grad_()
    cotangent = torch.rand_like(x)
    (gradient,) = torch.autograd.grad(x.softmax(1), x, cotangent)
    assert conformance.judge("softmax", x, axis=1, cotangent=cotangent, output=gradient).passed
    assert not conformance.judge("softmax", x, axis=1, cotangent=cotangent, output=gradient * 1.01).passed


@pytest.mark.parametrize("ours", [contextlib.nullcontext, lambda: cupy.cuda.Stream(non_blocking=True)])
def test_a_verdict_waits_for_a_side_stream(ours):
    x = on_card("torch", X.astype(np.float32))
    assert conformance.judge("add", x, x, output=x + x).grade == "exact"  # so that nothing is left to compile
    output = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()), ours():
        torch.cuda._sleep(10**9)
        torch.add(x, x, out=output)
        assert not side.query()
        assert conformance.judge("add", x, x, output=output).grade == "exact"


def test_a_verdict_waits_for_jax():
    x = on_card("jax", X.astype(np.float32))
    assert conformance.judge("add", x, x, output=x + x).grade == "exact"
    slowly = jax.jit(lambda x, turns: jax.lax.fori_loop(0, turns, lambda _, y: -y, x + x))
    assert conformance.judge("add", x, x, output=slowly(x, 200)).grade == "exact"


def test_indices_beyond_32_bits():
    x = torch.ones((2**16 + 1, 2**16), dtype=torch.float16, device="cuda")
    x[-1] = 0.5
    output = x.mean(1)
    assert conformance.judge("mean", x, axis=1, output=output).grade == "exact"
    output[-1] = 1
    with pytest.raises(AssertionError, match=r"result\[65536\]"):
        conformance.assert_conforms("mean", x, axis=1, output=output)


def test_a_large_fault_is_found_in_place_and_nothing_is_kept(pool, monkeypatch):
    sizes, download = [], Cuda.download
    monkeypatch.setattr(Cuda, "download", lambda *args: sizes.append(args[2].nbytes) or download(*args))
    x = torch.randn((2**14, 2**12), device="cuda")
    output, before = torch.nn.functional.layer_norm(x, x.shape[1:]), pool.used_bytes()
    assert conformance.judge("layer_norm", x, output=output).passed
    output[12345, 678] += 0.01
    with pytest.raises(AssertionError, match=r"result\[12345, 678\]"):
        conformance.assert_conforms("layer_norm", x, output=output)
    assert sum(sizes) < x.nbytes / 20
    gc.collect()
    assert pool.used_bytes() - before < x.nbytes / 100


def test_little_memory_is_enough_and_none_is_an_error(pool):
    x = torch.randn((2**13, 2**12), device="cuda")
    output = x + x
    pool.set_limit(size=pool.used_bytes() + x.nbytes // 2)
    assert conformance.judge("add", x, x, output=output).grade == "exact"
    with pytest.raises(MemoryError):
        conformance.reference("sort", x)
    assert conformance.judge("add", x, x, output=output).grade == "exact"


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_target_that_runs_out_of_memory_skips_and_goes_on(library):
    def outer_sum(length):
        values = {"x": np.ones((length, 1), np.float32), "y": np.ones((1, length), np.float32)}
        return worker.run(TARGETS[library], "add", {}, [values])[0]

    with Worker(library, "cuda") as worker:
        vast = outer_sum(2**19)
        assert (vast.status, vast.message) == ("skipped", NO_MEMORY)
        assert outer_sum(2).output.tolist() == [[2, 2], [2, 2]]


def test_jax_out_of_memory_skips_and_goes_on(monkeypatch):
    """Eagerly and on a small share of the card, since JAX may take very long to give up on a vast result."""

    def copied(length):
        values = {"x": np.ones(length, np.float32)}
        return worker.run(*parse_targets(["jax:cuda:eager"]), "cast", {"dtype": "float32"}, [values])[0]

    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.001")
    with Worker("jax", "cuda") as worker:
        vast = copied(first_card().memory // 2000)
        assert (vast.status, vast.message) == ("skipped", NO_MEMORY)
        assert copied(2).output.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("library", "variable", "cause"),
    [
        ("cupy", "CUPY_TF32", "tf32"),
        ("torch", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "tf32"),
        ("jax", None, "default-matmul-precision"),
    ],
)
def test_tf32_is_named_as_the_cause(library, variable, cause, monkeypatch):
    operands = {"x": Operand((128, 64)), "y": Operand((64, 128))}
    cases = [Case("matmul", "float32", False, operands, {}, ("ordinary",) * 2, 0)]
    with monkeypatch.context() as patch, Worker(library, "cuda") as worker:
        if variable:
            patch.setenv(variable, "1")
        (finding,) = examine(cases, [subject_for(TARGETS[library], worker)]).findings
    assert (finding.grade, finding.cause) == ("wrong", cause)
    done = subprocess.run([sys.executable, "-c", finding.reproducer], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:3]) == (1, "got"), done.stderr


def test_a_run_finds_the_same_whichever_device_judges(tmp_path):
    def findings(device):
        words = ["--op", "var,cumsum", "--target", "numpy", "--dtype", "float32", "--profile", "quick"]
        words += ["--jobs", "2", "--reference-device", device, "--out", tmp_path / device]
        subprocess.run([sys.executable, "-m", "conformance", "run", *words], check=True)
        results = Results.from_json((tmp_path / device / "results.json").read_text())
        return [(each.id, each.grade, each.count) for each in results.findings]

    assert findings("cuda") == findings("cpu") != []


def test_a_full_card():
    """No other process can use the card while this runs."""

    def outcome_of(library):
        try:
            with Worker(library, "cuda") as worker:
                (outcome,) = worker.run(TARGETS[library], "sum", {}, [{"x": X}])
        except UsageError as error:
            return str(error)
        return outcome.status, outcome.message

    held, size = [], 2**36
    try:
        while size >= 2**21:
            try:
                held.append(cupy.cuda.runtime.malloc(size))
            except cupy.cuda.runtime.CUDARuntimeError:
                size //= 2
        script = "import conformance; conformance.reference('sum', [1.0], device='cuda')"
        ours = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
        with ThreadPoolExecutor() as pool:
            outcomes = dict(zip(TARGETS, pool.map(outcome_of, TARGETS), strict=True))
        assert "MemoryError" in ours.communicate()[1].splitlines()[-1]
        assert outcomes == dict.fromkeys(TARGETS, ("skipped", NO_MEMORY))
    finally:
        for address in held:
            cupy.cuda.runtime.free(address)
