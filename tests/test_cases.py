"""Drawing, recipes and witness files."""

import hashlib
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from subjects import units

from conformance import UsageError, witnesses
from conformance.cases import Case
from conformance.drawing import drawn_cases
from conformance.profiles import Profile
from conformance.recipes import RECIPES, VERSION
from conformance.running.examination import prepared
from conformance.signatures import Layout, Operand

SMALL = Profile(tiny=6, medium=1, long=1, huge=0)


def test_a_seed_pins_the_cases_whatever_else_is_selected():
    alone = drawn_cases(["var"], SMALL, 5)
    assert alone == [case for case in drawn_cases(["slice", "var"], SMALL, 5) if case.operator == "var"]
    assert alone != drawn_cases(["var"], SMALL, 6)


def test_recipes_make_the_bits_of_their_version():
    digest = hashlib.sha256()
    for dtype in ("float64", "float16", "bfloat16", "int32"):
        names = tuple(
            name
            for name, each in RECIPES.items()
            if ("i" if dtype == "int32" else "f") in each.kinds and "+" not in each.kinds
        )
        for sample in Case("sum", dtype, False, {"x": Operand((5, 3))}, {}, names, 1).samples():
            digest.update(sample.call.flat[0].tobytes())
    assert (VERSION, digest.hexdigest()[:16]) == (3, "c709b2a2bb11d643")


@pytest.fixture(scope="module")
def samples():
    cases = [case for cases in units(("normalize", "average", "slice"), 0, SMALL).values() for case in cases]
    assert all(Case.from_json(case.to_json()) == case for case in cases)
    return [batch[-1] for batch, _ in prepared(cases)]


def test_cases_leave_out_parameters_and_vary_layouts(samples):
    calls = [sample.call for sample in samples if sample.call.operator.name == "normalize"]
    assert {"eps" in call.params for call in calls} == {True, False}
    assert {isinstance(call.arrays["x"], list) for call in calls} == {True, False}
    assert {np.sign(min(sample.call.flat[0].strides, default=1)) for sample in samples} >= {1, -1}


def test_witnesses_keep_bits_strides_and_parameters(samples, tmp_path):
    for sample in samples:
        (tmp_path / "w.npz").write_bytes(
            witnesses.pack(witnesses.Stored(sample, "numpy", "wrong", "x", False))[0]
        )
        loaded = witnesses.load(tmp_path / "w.npz").sample
        assert (loaded.call.signature, loaded.threads) == (sample.call.signature, sample.threads)
        for before, after in zip(sample.call.flat, loaded.call.flat, strict=True):
            assert before.tobytes() == after.tobytes()
            assert before.strides == after.strides or not before.size


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "w.npz", header=np.array([Trap()]))
    with pytest.raises(UsageError, match="not a witness"):
        witnesses.load(tmp_path / "w.npz")
    assert not (tmp_path / "ran").exists()


def test_damaged_witnesses_get_one_line(samples, tmp_path):
    file = witnesses.pack(witnesses.Stored(samples[0], "numpy", "wrong", "x", False))[0]
    for content in (b"", file[: len(file) // 2], file[:60] + bytes(20) + file[80:]):
        (tmp_path / "w.npz").write_bytes(content)
        with pytest.raises(UsageError, match=r"not a witness|it is truncated"):
            witnesses.load(tmp_path / "w.npz")
    zipfile.ZipFile(tmp_path / "w.npz", "w").close()
    with pytest.raises(UsageError, match="not a witness"):
        witnesses.load(tmp_path / "w.npz")


def test_a_sample_has_the_strides_that_its_reproducer_gives_it():
    cut = np.zeros((1, 3, 4, 5)).transpose(0, 2, 1, 3)[:, :1, :1]
    assert cut.flags.c_contiguous
    assert Layout().apply(cut).strides == np.array(cut.tolist()).strides != cut.strides


def test_the_cases_do_not_depend_on_the_order_of_sets_and_leave_no_file(tmp_path):
    code = (
        "from conformance.drawing import drawn_cases; from conformance.profiles import PROFILES;"
        "print(drawn_cases(['normalize', 'var'], PROFILES['standard'], 0))"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "01"
    }
    assert len(printed) == 1 and not list(tmp_path.iterdir())
