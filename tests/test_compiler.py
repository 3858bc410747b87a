"""Compiled kernels and movers, called directly and held against NumPy."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

from conformance import judge, reference
from conformance.references import ladder
from conformance.references.cpu import compiler, movers
from conformance.references.cpu.sweep import PLANE_STRIDE, REGISTER
from conformance.references.formats import FORMATS, INTEGERS
from conformance.references.kernels import PLANES, Kernel
from conformance.references.scalar import binade, exponent, powtwo


def call(address, *arguments):
    words = [each.ctypes.data if isinstance(each, np.ndarray) else each or 0 for each in arguments]
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(address)(*words)


def applied(formula, x):
    kernel = Kernel("test", (("head",),), lambda planes: {"head": formula(planes["head"])})
    given, out = np.zeros((2, REGISTER))
    given[: len(x)] = x
    call(
        compiler.compute_address(kernel, compiler.Form()),
        len(x),
        len(x),
        out,
        given,
        np.zeros(1, np.int64),
        0,
        0,
    )
    return out[: len(x)]


def test_operations_on_bits():
    n = np.array([*range(-1022, 1023, 7), 1023])
    assert np.array_equal(applied(powtwo, n), np.ldexp(1.0, n))
    assert np.array_equal(applied(binade, np.ldexp(-1.75, n)), np.ldexp(1.0, n))
    assert np.array_equal(applied(exponent, np.ldexp(1.75, n[n >= 0])), n[n >= 0])


def test_a_deep_formula_is_rounded_step_by_step():
    def horner(x):
        total = x
        for n in range(700):
            total = total * x + (n + 1) / 3
        return total

    x = np.linspace(-1, 1, 101)
    assert np.array_equal(applied(horner, x), horner(x))


@pytest.mark.parametrize("dtype", [np.dtype(bool), *FORMATS, *INTEGERS], ids=str)
@pytest.mark.parametrize(("run", "stride"), [(1, 1), (11, 1), (11, 0)])
def test_loads_are_exact(dtype, run, stride):
    rng = np.random.default_rng(0)
    memory = rng.integers(0, 3 if dtype.kind == "b" else 256, 100 * dtype.itemsize, np.uint8).view(dtype)
    lanes = np.arange(30)
    chosen = 2 * (lanes - lanes % run) + stride * (lanes % run)
    register, table = np.zeros(REGISTER), movers.widening_table(dtype)
    mover = movers.mover_address(dtype, loads=True, has_tail=True)
    call(mover, 30, run, stride, register, memory, chosen * dtype.itemsize, table)
    head, tail = (register.reshape(-1, PLANE_STRIDE)[PLANES.index(plane), :30] for plane in ("head", "tail"))
    if dtype in FORMATS:
        with np.errstate(invalid="ignore"):
            assert np.array_equal(head, memory[chosen].astype(np.float64), equal_nan=True)
    else:
        assert [int(a) + int(b) for a, b in zip(head, tail, strict=True)] == memory[chosen].tolist()


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    script = "from conformance.references.cpu.llvm import Function; assert Function('f', 'x').address()"
    subprocess.run([sys.executable, "-c", script], check=True)
    (path,) = (tmp_path / "kernels").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:100])
    subprocess.run([sys.executable, "-c", script], check=True)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("seed", range(3))
def test_tiles_of_any_shape(seed, monkeypatch):
    """Small whole numbers make NumPy exact. The lengths lie on both sides of a vector and of a tile."""
    monkeypatch.setattr(ladder, "_WORTH_FUSING", 1)
    rng = np.random.default_rng(seed)
    for _ in range(25):
        shape = rng.permuted(
            [rng.choice([1, 3, 8, 32]), rng.choice([2, 5, 8, 12, 64, 96, 512, 520, 1031]), 2]
        )
        x = rng.integers(-9, 9, shape).astype(np.float32).transpose(rng.permutation(3))
        x, axis = x[:: rng.choice([1, 1, -1])], int(rng.integers(3))
        for name in "sum", "max", "cumsum", "argmax":
            assert np.array_equal(reference(name, x, axis=axis), getattr(np, name)(x, axis)), (
                name,
                x.shape,
                axis,
            )
        assert judge("add", x, x[:1], output=x + x[:1]).grade == "exact"
