"""`conformance judge` on files: the verdict, the picture of the errors, and bad input."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from conformance.causes import UNEXPLAINED
from conformance.cli import main
from conformance.dumps.patterns import pattern_of
from conformance.references.formats import DTYPES
from conformance.reports.dumps import Mark, Picture, character_map

BFLOAT16 = DTYPES["bfloat16"]
X = np.random.default_rng(0).standard_normal((24, 50), np.float32)
EXP = np.exp(X.astype(np.float64)).astype(np.float32)


@pytest.fixture
def judge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(words, **arrays):
        for name, array in arrays.items():
            np.save(name, array)
        status = main(["judge", *shlex.split(words)])
        out, err = capsys.readouterr()
        if status == 2:
            assert not out and err.count("\n") == 1, err
        return status, json.loads(out) if "--json" in words and status < 2 else out or err

    return run


def changed(array, index, value=0):
    array = array.copy()
    array[index] = value
    return array


def test_a_failure_fits_one_screen(judge):
    x = np.ones((16, 10), np.float32)
    y = changed(changed(x, np.s_[:, -3:], 1.5), (3, 8), np.nan)
    assert judge("sqrt x.npy --output y.npy", x=x, y=y) == (
        1,
        """\
WRONG  sqrt(x)
  x        x.npy  float32 (16, 10)
  output   y.npy  float32 (16, 10)
  at       result[3, 8]
  got      nan
  true     1.0
  cause    CAUSE
  pattern  48 of 160 elements: only the last 3 columns (all of those)
  map      rows by columns, 2×1 to a cell
           .......###  0
           .......#N#  2
           .......###  4
           .......###  6
           .......###  8
           .......###  10
           .......###  12
           .......###  14
           . within budget   # beyond budget, over 4,096 ulp   N wrongly NaN or infinite
""".replace("CAUSE", f"unexplained: {UNEXPLAINED.explanation}"),
    )


def test_named_arrays_and_parameters_in_any_order(judge):
    wide, weight = X.astype(np.float64), X[0]
    y = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 0.25) * weight
    np.savez("all", x=X, w=weight, y=y.astype(np.float32))
    assert judge("layer_norm --output all.npz:y weight=all.npz:w --param eps=0.25 all.npz:x")[0] == 0
    status, text = judge("layer_norm x=all.npz:x --output all.npz:y --param eps=0.25")
    assert status == 1 and "If the program does not use axis=-1" in text


def test_a_convention_is_named(judge):
    status, found = judge("var x.npy --output y.npy --param axis=1 --json", x=X, y=X.var(1, ddof=1))
    assert (status, found["grade"], found["cause"]) == (1, "convention", "default-ddof-1")
    assert found["outputs"][0]["beyond_budget"] == 24
    assert judge("var x.npy --output y.npy --param axis=1 --param ddof=1")[0] == 0


def test_gradients_in_order_or_by_name(judge):
    arrays = {"x": X, "y": EXP, "dy": -X, "dx": -X * EXP, "second": -X * X}
    words = "multiply x.npy y.npy --cotangent dy.npy"
    assert judge(f"{words} --output dx.npy --output second.npy", **arrays)[0] == 0
    assert judge(f"{words} --output y=second.npy")[0] == judge(f"{words} --output dx=dx.npy")[0] == 0
    status, found = judge(f"{words} --output y=bad.npy --output x=dx.npy --json", bad=changed(-X * X, 17))
    assert status == 1 and found["worst"]["output"] == "dy"
    assert [each["pattern"] for each in found["outputs"]] == [
        "",
        "50 of 1,200 elements: only row 17 (all of those)",
    ]
    assert "Give one --output for each" in judge(f"{words} --output dx.npy")[1]
    assert "more than once" in judge(f"{words} --output x=dx.npy --output dx=dx.npy")[1]


def test_several_results_and_a_ragged_batch(judge):
    arrays = {"x": X[0], "w": EXP[0], "mean": np.average(X[0], weights=EXP[0]), "total": EXP[0].sum()}
    words = "average x.npy weights=w.npy --param returned=True"
    assert judge(f"{words} --output mean.npy --output total.npy", **arrays)[0] == 0
    assert judge(f"{words} --output mean.npy --output mean.npy")[0] == 1
    words = "normalize x=a.npy x=b.npy --param batch=True --output ya.npy --output yb.npy"
    a, b = np.float32([1, 1]), np.float32([3, 1, 3, 3])
    assert judge(words, a=a, b=b, ya=a - 2, yb=b - 2)[0] == 0


def test_declared_arithmetic_and_strict(judge):
    x = np.full(2**14, 0.1, np.float32)
    assert judge("sum x.npy --output y.npy", x=x, y=x.cumsum()[-1])[0] == 0
    status, text = judge("sum x.npy --output y.npy --strict")
    assert status == 1 and text.startswith("LOSSY")
    half = np.abs(X).astype(np.float16)
    words = "sum x.npy --output y.npy --param axis=1"
    assert judge(words, x=half, y=half.cumsum(1)[:, -1])[0] == 1
    assert judge(f"{words} --accumulator float16")[0] == 0


@pytest.mark.parametrize("length", [50, 2**15])  # the second takes the fused kernels
def test_layout_byte_order_and_alignment_change_nothing(judge, length):
    x = np.resize(X, (24, length))
    y = changed(np.resize(EXP, x.shape), (5, 7))
    np.savez("odd", xx=x, y=y)  # whose members lie at odd offsets
    arrays = {"x": np.asfortranarray(x), "y": y.astype(">f4"), "f": np.asfortranarray(y)}
    for words in ("x.npy --output y.npy", "x.npy --output f.npy", "odd.npz:xx --output odd.npz:y"):
        status, found = judge(f"exp {words} --json", **arrays)
        assert (status, found["worst"]["index"], found["outputs"][0]["beyond_budget"]) == (1, [5, 7], 1)


def test_no_bad_element_of_a_large_array_is_lost(judge):
    """The quickest tier leaves NaN undecided, and a verdict alone would stop at the first failure."""
    x = np.resize(X, (24, 2**15))
    y = np.resize(EXP, x.shape)
    y[0, 0], y[12, 2**14], y[-1, -1] = y[0, 0] * 1.0001, np.nan, 0
    status, text = judge("exp x.npy --output y.npy", x=x, y=y)
    cells = [line.split()[0] for line in text.splitlines()[-9:-1]]
    assert status == 1 and "3 of 786,432 elements" in text
    assert (cells[0][0], cells[4][32], cells[7][63]) == ("x", "N", "#")
    assert "".join(cells).count(".") == 8 * 64 - 3


def test_a_poor_order_of_summation_does_not_hide_where_the_fault_is(judge):
    x = np.repeat(np.random.default_rng(1).uniform(1, 2, (40, 1)).astype(np.float32), 2**13, axis=1)
    y = changed(x.cumsum(1)[:, -1], np.s_[-3:], 5)
    status, text = judge("sum x.npy --output y.npy --param axis=1", x=x, y=y)
    assert status == 1 and "3 of 40 elements: only the last 3 elements" in text
    assert "~ summation order" in text


def test_bfloat16_in_every_disguise(judge):
    x = X.astype(BFLOAT16)
    y = np.exp(x.astype(np.float64)).astype(BFLOAT16)
    for disguise, question in ((BFLOAT16, "does not record its dtype"), ("u2", "bits"), ("i2", "bits")):
        status, text = judge("exp x.npy --output y.npy", x=x.view(disguise), y=y.view(disguise))
        assert status == 2 and question in text
        assert judge("exp x.npy --output y.npy --dtype bfloat16")[0] == 0
    for wide in ("f4", "f8"):
        status, text = judge("exp x.npy --output y.npy", x=x.astype(wide), y=y.astype(wide))
        assert status == 1 and "add @bfloat16" in text
        status, text = judge("exp x.npy --output y.npy --dtype bfloat16")
        assert status == 2 and "FILE@bfloat16" in text
        assert judge("exp x.npy@bfloat16 --output y.npy@bfloat16")[0] == 0


def test_an_output_that_is_meant_to_have_another_width_can_be_judged(judge):
    status, text = judge("argmax x.npy --output y.npy", x=X, y=np.int32(X.argmax()))
    assert status == 1 and "y.npy@int64" in text
    assert judge("argmax x.npy --output y.npy@int64")[0] == 0
    x = X.astype(BFLOAT16)
    status, text = judge("exp x.npy --output y.npy --dtype bfloat16", x=x, y=np.exp(x.astype("f4")))
    assert status == 1 and "add @float32" in text
    assert judge("exp x.npy@float32 --output y.npy --dtype bfloat16")[0] == 0


def test_short_integers_fail_only_once_they_are_declared(judge):
    x = np.arange(100, 120, dtype=np.uint16)
    assert judge("add x.npy x.npy --output y.npy", x=x, y=x + x)[0] == 0
    assert judge("add x.npy x.npy --output x.npy")[0] == 2
    assert judge("add x.npy x.npy --output x.npy --dtype uint16")[0] == 1


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (9,), (1, 9, 1), (3, 4, 9), (2, 3, 1, 4, 9)], ids=str)
def test_a_page_for_any_rank(judge, shape):
    x, y = np.resize(X, shape), np.resize(EXP, shape)
    long_axes = sum(length > 1 for length in shape) * bool(x.size)
    for output, status in ((y, 0), (changed(y, (-1,) * x.ndim), 1)) if x.size else ((y, 0),):
        assert judge("exp x.npy --output y.npy --out report", x=x, y=output)[0] == status
        page = Path("report/index.html").read_text()
        assert page.count('shape-rendering="crispEdges"') == min(long_axes, 3)
        assert ('<path class="shade5"' in page) == bool(status and long_axes)
        assert json.loads(Path("report/results.json").read_text())["passed"] == (not status)


def test_an_inconclusive_pass_says_so(judge):
    words = "std x.npy --cotangent dy.npy --output x.npy --out report"
    status, text = judge(words, x=np.ones(4, np.float32), dy=np.float32(1))
    assert status == 0 and "Inconclusive" in text
    assert "is inconclusive</h1>" in Path("report/index.html").read_text()


def test_names_stay_text_and_strangers_files_stay(judge):
    np.save("<b>=1", X)
    assert judge("exp '<b>=1.npy' --output y.npy --out report", y=EXP)[0] == 0
    assert "&lt;b&gt;=1.npy" in Path("report/index.html").read_text()
    Path("index.html").write_text("mine")
    assert judge("exp '<b>=1.npy' --output y.npy --out .")[0] == 2
    assert Path("index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("var x.npy --output row.npy", "row.npy has shape (50,), but var(x) gives ()"),
        ("exp x.npy --output flat.npy", "If it was flattened or transposed"),
        ("matmul x.npy x.npy --output x.npy", "have no matrix product"),
        ("exp x.npy --cotangent row.npy --output x.npy", "The cotangent has shape (50,)"),
        ("exp --output x.npy", "takes x by position, but got 0 files"),
        ("layer_norm x.npy row.npy --output x.npy", "as in weight=FILE"),
        ("layer_norm x.npy wieght=row.npy --output x.npy", "Did you mean 'weight'?"),
        ("layer_norm x.npy eps=1e-5 --output x.npy", "--param eps=1e-5"),
        ("layer_norm x.npy eps=row.npy --output x.npy", "eps is not an array"),
        ("layer_norm x.npy --param weight=row.npy --output x.npy", "without --param"),
        ("exp x=x.npy x=x.npy --output x.npy", "more than once"),
        ("exp x.npy --output y=x.npy", "name none"),
        ("exp x.npy --output x.npy --dtype bf16", "No dtype is named"),
        ("exp complex.npy --output x.npy", "complex.npy has dtype complex64"),
        ("exp . --output x.npy", "is a folder"),
    ],
)
def test_bad_input(judge, words, line):
    status, text = judge(words, x=X, row=X[0], flat=X.ravel(), complex=X.astype(np.complex64))
    assert status == 2 and line in text


def marked(shape, index):
    return changed(np.full(shape, Mark.WITHIN, np.uint8), index, Mark.BEYOND)


@pytest.mark.parametrize(
    ("shape", "index", "words"),
    [
        ((30, 40), np.s_[17, 3], "only [17, 3]"),
        ((30, 40), np.s_[:, -1], "only the last column (all of those)"),
        ((30, 40), np.s_[:5], "only the first 5 rows (all of those)"),
        ((30, 40), np.s_[8:16, 16:32], "only rows 8 to 15, columns 16 to 31 (all of those)"),
        ((30, 40), np.s_[[2, 3, 20]], "only rows 2, 3 and 20 (all of those)"),
        ((30, 40), np.s_[:, 1::2], "only columns 1, 3, …, 39 (all of those)"),
        ((30, 200), np.s_[:, np.arange(200) % 32 > 29], "only columns 30 to 31 of every 32 (all of those)"),
        ((3, 5, 6), np.s_[1], "only index 1 of axis 0 (all of those)"),
        ((1000,), np.r_[970:990, 992:1000], "only the last 30 elements (28 of those 30)"),
        ((9, 9), np.triu_indices(9), "only on and above the diagonal"),
        ((30, 30), np.tril_indices(30, -1), "only below the diagonal"),
    ],
)
def test_plain_patterns(shape, index, words):
    marks = marked(shape, index)
    assert pattern_of(marks, int((marks == Mark.BEYOND).sum())).text.partition(": ")[2] == words


def test_scattered_errors_are_seldom_given_a_pattern():
    random, named = np.random.default_rng(0), 0
    for bad in random.choice([3, 5, 10, 30, 300], 300):
        marks = marked(1200, random.choice(1200, bad, replace=False)).reshape(30, 40)
        named += "no plain pattern" not in pattern_of(marks, bad).text
    assert named <= 6


def test_the_map_shows_the_axes_that_confine_the_errors():
    marks = marked((4, 6, 20, 30), np.s_[2, 5])
    picture = Picture("output", marks, marks, 1, 600, *pattern_of(marks, 600))
    assert character_map(picture)[:5] == [
        "axis 0 by axis 1, worst over rows and columns",
        *("......  0", "......  1", ".....x  2", "......  3"),
    ]
