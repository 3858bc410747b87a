"""The GPU back end, with its CUDA source built for the host. `make gpu-check` goes further."""

import contextlib
import ctypes
import subprocess
import sys
from types import SimpleNamespace

import gpu_check
import numpy as np
import pytest

import conformance
from conformance.drawing import drawn_cases
from conformance.profiles import Profile
from conformance.references import blocks, ladder
from conformance.references.formats import DTYPES
from conformance.references.gpu import devices
from conformance.references.gpu.arrays import DeviceArray
from conformance.references.gpu.emulation import Emulator


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setenv("CONFORMANCE_EMULATE_GPU", "1")
    devices._card.cache_clear()
    yield devices.device_named("cuda")
    devices._card.cache_clear()


@pytest.fixture(scope="module")
def large():
    x = np.random.default_rng(0).normal(size=(2048, 1024)).astype(np.float32)
    return x, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


@pytest.mark.parametrize("name", ["var", "cumsum", "sort", "slice"])
def test_generated_cases_give_the_cpus_bits(card, name):
    count, differing, _ = gpu_check.check(drawn_cases([name], Profile(1, 1, 0, 0), 0), fused=False)
    assert (count > 100, differing) == (True, [])


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_every_bit_pattern_survives_the_trip(card, dtype):
    size = DTYPES[dtype].itemsize
    bits = np.random.default_rng(1).integers(0, 2 ** (8 * size), 2**16, f"u{size}")
    x = np.concatenate([np.arange(2**16).astype(bits.dtype), bits, ~np.arange(9, dtype=bits.dtype)]).view(
        dtype
    )[::-1]
    back = conformance.reference("slice", x, start=0, device="cuda")
    assert back[x == x].tobytes() == x[x == x].tobytes()
    assert np.all((back != back) == (x != x))


def test_a_verdict_leaves_the_arrays_where_they_are(card, large):
    x, y = map(card.put, large)
    card.driver.peak = held = card.driver.held
    assert conformance.judge("normalize", x, output=y, axis=1).grade == "accurate"
    assert card.driver.downloaded < large[0].nbytes / 200
    assert card.driver.peak - held < 6 * x.size
    assert isinstance(conformance.reference("var", x, axis=1), DeviceArray)


@pytest.mark.parametrize("name", ["add", "cumsum"])
def test_a_large_verdict_is_the_cpus_and_stores_no_errors(card, large, name):
    x = large[0]
    inputs, params = ((x, x[:, :1]), {}) if name == "add" else ((x,), {"axis": 1})
    output = conformance.reference(name, *inputs, **params)
    output[7, 9] = np.nextafter(output[7, 9], np.float32(9))
    placed, got = list(map(card.put, inputs)), card.put(output)
    card.driver.peak = held = card.driver.held
    found = conformance.judge(name, *placed, output=got, **params)
    assert card.driver.peak - held < x.size
    assert found == conformance.judge(name, *inputs, output=output, **params)
    output[5, 3] += 1
    with pytest.raises(AssertionError, match=r"result\[5, 3\]"):
        conformance.assert_conforms(name, *placed, output=card.put(output), **params)


@pytest.mark.parametrize("name", ["tanh", "sqrt"])
def test_invariants_leave_a_large_result_on_the_card(card, large, name):
    x = abs(large[0]) * 4
    output = np.nextafter(getattr(np, name)(x), np.float32(0))
    assert conformance.judge(name, card.put(x), output=card.put(output)).grade == "accurate"
    assert card.driver.downloaded < x.nbytes / 200
    x[0, 5], output[0, 5] = (16, 1 + 2**-23) if name == "tanh" else (16, 4 + 2**-21)
    found = conformance.judge(name, card.put(x), output=card.put(output))
    assert (found.grade, found.place.element) == ("lossy", (0, 5))


def test_a_fused_pass_that_only_picks_elements(card, monkeypatch):
    monkeypatch.setattr(ladder, "_WORTH_FUSING", 1)
    x, cotangent = np.arange(6000, dtype=np.float32).reshape(2, -1), np.float32([[7]])
    result = conformance.reference("quantile", x, q=1.0, keepdims=True, cotangent=cotangent, device="cuda")
    assert np.array_equal(result, 7 * (x == x.max()))


def test_a_fault_is_diagnosed_on_the_device(card, large):
    x, y = large[0], large[0].var(1, ddof=1)
    with pytest.raises(AssertionError, match="default-ddof-1") as on_gpu:
        conformance.assert_conforms("var", card.put(x), output=card.put(y), axis=1)
    assert card.driver.downloaded < x.nbytes / 20
    with pytest.raises(AssertionError) as on_cpu:
        conformance.assert_conforms("var", x, output=y, axis=1)
    assert str(on_gpu.value) == str(on_cpu.value)


def test_only_the_elements_that_need_arb_come_back(card):
    x = np.random.default_rng(2).normal(size=(500, 100))
    x[7] *= 1e200
    result = conformance.reference("std", card.put(x), axis=1)
    assert card.driver.downloaded < x.nbytes / 50
    assert np.asarray(result).tobytes() == conformance.reference("std", x, axis=1).tobytes()


def test_arrays_that_nearly_fill_the_card(card, large, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 2**12)  # scaled down with the card
    monkeypatch.setattr(ladder, "_MOST_UNFUSED", 2**12)
    x, y = (card.put(each[:256]) for each in large)
    card.driver.capacity = card.driver.held + x.size * 4
    assert conformance.judge("normalize", x, output=y, axis=1).grade == "accurate"
    card.driver.capacity = card.driver.held
    with pytest.raises(MemoryError):
        conformance.judge("normalize", x, output=y, axis=1)


def test_the_kernels_compile_with_nvrtc(card):
    conformance.reference("sort", np.arange(3.0), device="cuda")
    assert len([gpu_check.cubin_size(source) for source in card.driver.sources]) >= 2


@pytest.mark.parametrize(
    ("setup", "message"), [("sys.modules['cupy'] = None", "needs CuPy"), ("", "found no GPU")]
)
def test_no_gpu_is_an_error_and_never_the_cpu(setup, message):
    lines = ["import os, sys, conformance", "os.environ['CUDA_VISIBLE_DEVICES'] = ''", setup]
    script = "\n".join([*lines, "conformance.reference('sum', [1.0], device='cuda')"])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "NoDevice" in done.stderr.splitlines()[-1]
    assert message in done.stderr.splitlines()[-1]


def test_the_cupy_driver_with_the_host_standing_in_for_the_card(monkeypatch):
    """The real CuPy holds the pointers and the arrays. Only its calls into CUDA are replaced."""
    cupy, host = pytest.importorskip("cupy"), Emulator()
    runtime = cupy.cuda.runtime

    def alloc(size):
        owner, address = host.allocate(size)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, 0), 0)

    def module(code, options):
        assert options == ("--fmad=false",)

        def kernel(name):
            return lambda grid, block, words: host.launch(code, name, *grid, *block, words)

        return SimpleNamespace(get_function=kernel)

    def full(code, options):
        raise cupy.cuda.driver.CUDADriverError.__new__(FullCard)

    class FullCard(cupy.cuda.driver.CUDADriverError):
        status = 2

    monkeypatch.setattr(cupy, "RawModule", module)
    monkeypatch.setattr(cupy.cuda, "alloc", alloc)
    monkeypatch.setattr(cupy.cuda, "Device", contextlib.nullcontext)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr=0))
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(runtime, "memcpyAsync", lambda *words: ctypes.memmove(*words[:3]))
    monkeypatch.setattr(runtime, "streamSynchronize", lambda stream: None)
    devices._card.cache_clear()
    try:
        card = devices.device_named("cuda")
        x = card.put(np.array([[1, 2, 4], [0, 0, 3]], np.float32))
        result = conformance.reference("var", x, axis=1)
        assert isinstance(result, cupy.ndarray)
        assert np.asarray(card.adopt(result)).tolist() == [np.float32(14 / 9), 2]
        monkeypatch.setattr(cupy, "RawModule", full)
        with pytest.raises(MemoryError):
            conformance.reference("exp", x)
    finally:
        devices._card.cache_clear()


@pytest.mark.parametrize("index", [np.s_[..., 1:], np.s_[1, ...], np.s_[1, 2, 3], np.s_[:1, ..., ::-2]])
def test_a_device_array_is_indexed_as_numpy_s(card, index):
    x = np.arange(24.0).reshape(2, 3, 4)
    assert np.array_equal(np.asarray(card.put(x)[index]), x[index])
