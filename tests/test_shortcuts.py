"""The short path of `judge` gives the long path's verdicts, whatever was judged before."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from conformance import api, judge, reference, shortcuts
from conformance.references.cpu.branches import Branch, branched
from conformance.verdicts import verdict_on


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def the_long_way(name, *inputs, output, cotangent=None, **params):
    return verdict_on(api._answer(name, inputs, params, output, cotangent, None, None, None))


@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("add", [(40, 32), (32,)], {}),
        ("exp", [(40, 32)], {}),
        ("var", [(40, 32)], {"axis": 0}),
        ("cumsum", [(5, 300)], {}),
        ("sort", [(6, 5)], {"axis": 0}),
        ("median", [(3, 4, 5)], {"axis": (0, 2)}),
        ("matmul", [(20, 130), (130, 20)], {}),
        ("cov", [(12, 150)], {}),
        ("group_norm", [(2, 4, 3, 3)], {"groups": 2}),
        ("round", [(9,)], {"decimals": 2}),
    ],
)
def test_each_call_is_judged_on_its_own_values(name, shapes, params, monkeypatch):
    calls = [[each.T.copy().T for each in normal(seed, *shapes)] for seed in range(3)]
    trues = [reference(name, *inputs, **params) for inputs in calls]
    for inputs, true in zip(calls, trues, strict=True):
        near = true.copy()
        near.flat[0] = np.nextafter(near.flat[0], np.float32(9))
        for output in (true, near):
            short, long = (way(name, *inputs, output=output, **params) for way in (judge, the_long_way))
            assert (short.grade, short.conclusive, short.cause) == (long.grade, long.conclusive, long.cause)
            assert short.ulps == pytest.approx(long.ulps, abs=1e-2)
    assert not judge(name, *calls[0], output=trues[2], **params).passed
    monkeypatch.setattr(api, "verdict_on", None)  # so only a shortcut can answer
    assert judge(name, *calls[1], output=trues[1], **params).grade == "exact"


def test_a_tie_goes_to_even():
    x, y = np.ones(2048, np.float32), np.full(2048, 2.0**-24, np.float32)
    x[1::2] += 2.0**-23
    assert judge("add", x, y, output=x + y).grade == "exact"
    for place, other in (0, 1 + 2.0**-23), (1, 1 + 2.0**-23):
        output = x + y
        output[place] = other
        assert judge("add", x, y, output=output).grade != "exact"


def test_equal_numbers_of_other_kinds_are_other_calls():
    x = np.full(4, -0.0, np.float32)
    assert judge("add", x, -0.0, output=x).cause is None
    assert judge("add", x, 0.0, output=x).cause == the_long_way("add", x, 0.0, output=x).cause is not None


def test_an_array_that_is_read_as_a_parameter_is_read_each_time():
    (x,) = normal(0, (4, 4))
    assert judge("sum", x, axis=np.array(0), output=x.sum(0)).passed
    assert not judge("sum", x, axis=np.array(1), output=x.sum(0)).passed


def test_refused_input_is_refused_after_sound_input():
    (x,), target = normal(0, (3, 4)), np.array([0, 3, 1])
    true = reference("cross_entropy", x, target)
    assert judge("cross_entropy", x, target, output=true).passed
    assert not judge("cross_entropy", x, np.array([0, 2**40, 1]), output=true).passed


def test_a_broken_invariant_is_seen():
    x = np.full(4, 20, np.float32)
    assert judge("tanh", x, output=np.tanh(x)).cause is None
    assert judge("tanh", x, output=np.full(4, 1 + 2.0**-23, np.float32)).cause is not None


def test_threads_do_not_see_one_anothers_arrays():
    def verdicts(seed):
        (x,) = normal(seed, (64, 64))
        return {
            judge("floor", x, output=np.floor(x) + seed % 2).passed for _ in range(1 if seed % 2 else 300)
        }

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdicts, range(8))) == [{True}, {False}] * 4


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(shortcuts, "_MOST_BYTES", 2**20)
    for length in range(1, 40):
        x = np.ones(length, np.float32)
        assert judge("floor", x, output=x).passed
    assert 0 < len(shortcuts._shortcuts) <= 16


def test_only_what_one_side_alone_reads_is_skipped():
    chain = [(f"t{n + 1}", "+", [f"t{n}", "shared"]) for n in range(8)]
    shared, choice = ("shared", "fabs", ["x"]), ("y", "where", ["c", "t8", "shared"])
    assert branched([shared, *chain, choice], ["y"]) == [shared, Branch(("c", True), chain, ["t8"]), choice]
    assert branched([shared, *chain, choice], ["y", "t8"]) == [shared, *chain, choice]


def test_an_exact_count_is_free_on_every_tier():
    x = np.full((63, 32), 1000, np.float32)
    for ulps in range(26, 36):
        output = np.full(32, 1000 + ulps * 2.0**-14, np.float32)
        short, long = (way("nanmean", x, axis=0, output=output) for way in (judge, the_long_way))
        assert short.grade == long.grade, ulps
