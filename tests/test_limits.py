"""Input that is too large is refused at once, and failing or NaN-laden input takes no needless passes."""

import ctypes
import gc
import mmap
import tracemalloc

import numpy as np
import pytest

import conformance
from conformance import graphs
from conformance.references import memory
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.formats import DTYPES
from conformance.references.regions import work

ONE = np.float32(1)


def ones(*shape):
    return np.broadcast_to(ONE, shape)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (10**12,), (2**29,)])
@pytest.mark.parametrize("name", ["sum", "argmax", "median", "exp"])
def test_a_huge_broadcast_view_is_refused(name, shape):
    with pytest.raises(conformance.UsageError, match=r"x is a broadcast view .* in pieces"):
        conformance.judge(name, ones(*shape), output=ONE)


@pytest.mark.parametrize(
    "call",
    [
        lambda: conformance.reference("add", ones(2**14, 1), ones(1, 2**14)),
        lambda: conformance.judge("exp", ones(2**14, 2**14), output=ones(2**14, 2**14)),
        lambda: conformance.judge("median", ones(2**14, 2**14), output=ONE),
        lambda: conformance.judge("argmax", ones(2**14, 2**14), output=np.int64(0)),
        lambda: conformance.reference("cumsum", np.broadcast_to(normal(2**14), (2**14, 2**14))),
    ],
    ids=["result", "errors", "sorted copy", "table", "flat copy"],
)
def test_what_cannot_fit_in_memory_is_refused_before_it_is_made(call, monkeypatch):
    monkeypatch.setattr(memory, "_available", lambda: 2**30)
    tracemalloc.start()
    with pytest.raises(conformance.UsageError, match=r"needs [\d.]+ GiB of memory, and 1.0 GiB is available"):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CONTAINER", tmp_path / "memory.max")
    (tmp_path / "memory.max").write_text("max\n")
    memory.require_memory(2**27)
    (tmp_path / "memory.max").write_text(f"{2**27}\n")
    with pytest.raises(MemoryError):
        memory.require_memory(2**27)


def test_a_broadcast_view_is_not_copied():
    row = normal(2**12)
    x, expected = np.broadcast_to(row, (2**12, 2**12)), np.full(2**12, row.var())
    conformance.judge("var", x, output=expected, axis=1)
    tracemalloc.start()
    assert conformance.judge("var", x, output=expected, axis=1).passed
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 50


def test_remembered_graphs_hold_only_so_many_tables(monkeypatch):
    monkeypatch.setattr(graphs, "_KEPT_TABLES", 2**22)
    conformance.reference("argmax", ones(2**17))
    tracemalloc.start()
    for extra in range(1, 30):
        conformance.reference("argmax", ones(2**17 + extra))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2**23


@pytest.fixture
def steps(monkeypatch):
    """The scalar steps of every evaluation so far."""
    counted, answer = [], CompiledEvaluation.answer

    def counting(self, root, *rest):
        counted.append(work(root))
        return answer(self, root, *rest)

    monkeypatch.setattr(CompiledEvaluation, "answer", counting)
    return counted


def test_diagnosis_costs_less_than_a_second_pass(steps):
    x = normal(2000, 300)
    right = conformance.reference("layer_norm", x)
    assert conformance.judge("layer_norm", x, output=right).passed
    steps.clear()
    assert conformance.judge("layer_norm", x, output=right * 1.5 + 0.25).cause == "unexplained"
    assert sum(steps) < 1.5 * max(steps)


def test_scattered_nan_is_picked_out(steps):
    x, y = normal(1000, 700), normal(700, 1)[::-1].T
    x[x > 3] = np.nan
    got = x / y
    assert conformance.judge("divide", x, y, output=got).grade == "exact"
    assert sum(steps) < 1.1 * max(steps)
    assert np.array_equal(conformance.reference("divide", x, y), got, equal_nan=True)
    place = tuple(np.argwhere(np.isnan(x))[-1])
    got[place] = 0
    assert conformance.judge("divide", x, y, output=got).grade == "wrong"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("length", [197, 1023])
def test_no_byte_after_an_array_is_read(dtype, length):
    """The array ends at a page that may not be read, and its rows end within a vector."""
    values = np.rint(4 * normal(2**19 // length + 1, length)).astype(DTYPES[dtype])
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    x = pages[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    x[...], wide = values, values.astype(float)
    for name, true in (("sum", wide.sum(1)), ("max", wide.max(1))):
        assert np.array_equal(conformance.reference(name, x, axis=1), true.astype(x.dtype))
    assert conformance.judge("rint", x, output=x).grade == "exact"
