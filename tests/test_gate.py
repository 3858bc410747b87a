"""Planted changes, accepted from a real examination and put before the gate's own rerun."""

from dataclasses import replace

import numpy as np
import pytest
from implementation import Implementation
from planted import PLANTED
from subjects import subject_of

from conformance.adapters.serve import NO_MEMORY
from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.gating import ledger, rerunning
from conformance.gating.baselines import Baseline, from_text
from conformance.gating.comparing import compared
from conformance.gating.ledger import Answers, Entry, Mark, Unit
from conformance.gating.rerunning import rerun
from conformance.gating.rules import shifts_in
from conformance.gating.spelling import case_of, spelled
from conformance.recipes import RECIPES
from conformance.reports.changes import BLOCKING_IF_STRICT
from conformance.running.examination import conventions, examine
from conformance.signatures import Layout, Operand
from conformance.trials import Subject
from conformance.workers import Outcome

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on a single element

FILLS = ("ordinary", "positive", "pixels", "offset", "spike", "ramp") * 2
VAR = [
    Case("var", "float32", False, {"x": Operand(shape)}, params, FILLS, seed)
    for seed, (shape, params) in enumerate([((3, 9), {"axis": 1}), ((17,), {}), ((5,), {"ddof": 1})])
]


def library(function):
    """`function(x, **params)` may return an Outcome of its own."""

    def outcome(sample):
        got = function(**sample.call.arguments)
        return got if isinstance(got, Outcome) else Outcome("returned", np.asarray(got))

    return Subject("lib", lambda samples, references: list(map(outcome, samples)), lambda sample: ("", ""))


def sound(x, **params):
    return np.var(x.astype(np.float64), **params).astype(np.float32)


def off_by(share):
    return lambda x, **params: sound(x, **params) * np.float32(1 + share)


def default_ddof(ddof):
    return lambda x, **params: sound(x, **{"ddof": ddof} | params)


def always(status, message):
    return lambda x, **params: Outcome(status, message=message)


def only_rows(function, otherwise=sound):
    return lambda x, **params: (function if x.ndim > 1 else otherwise)(x, **params)


def in_float64(function):
    return lambda x, **params: function(x, **params).astype(np.float64)


RAISES, CRASHES = always("raised", "TypeError: no"), always("crashed", "killed by SIGSEGV")
GONE = always("skipped", "np.var does not exist")


def baseline_of(harvest):
    """Through the file's text."""
    units = [unit for text in harvest.ledger for unit in ledger.parsed(list(enumerate(text.split("\n"))))]
    return from_text(Baseline({}, ["lib"], units).to_text())


def accepted(subject, cases=VAR):
    return baseline_of(examine(cases, [subject]))


def gate(baseline, subject):
    reruns = [rerun(unit, [subject]) for unit in baseline.units]
    assert [gap for each in reruns for gap in each.gaps] == []
    return [change for each in reruns for change in each.changes]


def kinds(changes):
    return {change.kind for change in changes}


CHANGES = {
    "a wrong value": (sound, off_by(1e-3), {"new"}),
    "in one signature": (sound, only_rows(off_by(1e-3)), {"new"}),
    "beside a known failure": (only_rows(off_by(1e-3)), off_by(1e-3), {"new"}),
    "NaN": (sound, off_by(np.nan), {"new"}),
    "a wrong dtype": (sound, in_float64(sound), {"new"}),
    "a wrong shape": (sound, lambda x, **params: sound(x, **params)[None], {"new"}),
    "an exception": (sound, RAISES, {"new"}),
    "a crash": (sound, CRASHES, {"new"}),
    "a hang": (sound, always("hung", "no answer within 60 s"), {"new"}),
    "an exception becomes a wrong value": (RAISES, off_by(1e-3), {"new"}),
    "a small fault under a large convention": (
        default_ddof(1),
        lambda x, **params: default_ddof(1)(x, **params) * np.float32(1.001),
        {"new"},
    ),
    "a new function that is wrong": (GONE, off_by(1e-3), {"new"}),
    "another default": (sound, default_ddof(1), {"convention"}),
    "the definition's default": (default_ddof(1), sound, {"convention"}),
    "ten times the error": (off_by(1e-4), off_by(1e-3), {"worse"}),
    "ten times, in one signature": (off_by(1e-4), only_rows(off_by(1e-3), off_by(1e-4)), {"worse"}),
    "far worse in a few, amid other bits": (off_by(1e-4), only_rows(off_by(0.5), off_by(1.1e-4)), {"worse"}),
    "beyond the value's own size": (off_by(5), off_by(500), {"worse"}),
    "a wrong value becomes NaN": (off_by(1e-3), off_by(np.nan), {"worse"}),
    "a wrong value becomes an exception": (off_by(1e-3), RAISES, {"worse"}),
    "an exception becomes a crash": (RAISES, CRASHES, {"worse"}),
    "wrong values under a known wrong dtype": (in_float64(sound), in_float64(off_by(1e-3)), {"worse"}),
    "an operator is gone": (sound, GONE, {"lost"}),
    "one signature is gone": (sound, only_rows(GONE), {"lost"}),
    "a failing operator is gone": (off_by(1e-3), GONE, {"lost"}),
    "exact becomes accurate": (sound, off_by(2e-7), set()),
    "twice the error": (off_by(1e-3), off_by(2e-3), set()),
    "a smaller error": (off_by(1e-2), off_by(1e-4), set()),
    "another exception": (RAISES, always("raised", "ValueError: at 0x7f00"), set()),
    "a convention in other last bits": (
        default_ddof(1),
        lambda x, **params: default_ddof(1)(x, **params) * np.float32(1 + 2e-7),
        set(),
    ),
    "a fix": (off_by(1e-3), sound, {"fixed"}),
    "a new function": (GONE, sound, {"gained"}),
}


@pytest.mark.parametrize(("before", "after", "expected"), CHANGES.values(), ids=CHANGES)
def test_gate_and_diff_both_see_just_what_was_planted(before, after, expected):
    baseline = accepted(library(before))
    assert gate(baseline, library(before)) == []
    changes = gate(baseline, library(after))
    assert kinds(changes) == expected
    by_diff, gaps = compared(baseline, accepted(library(after)))
    assert not gaps
    assert [(each.kind, each.count) for each in by_diff] == [(each.kind, each.count) for each in changes]


def test_one_case_among_all_blocks_and_is_the_witness():
    x = list(VAR[1].samples())[4].call.arrays["x"]
    faulty = library(lambda x, *, _bad=x, **params: off_by(1e-3 * np.array_equal(x, _bad))(x, **params))
    (change,) = gate(accepted(library(sound)), faulty)
    assert (change.kind, change.count, change.cases) == ("new", 1, 36)
    assert change.example == "x=[17], filled by 'spike'"
    assert repr(float(x[0]))[:5] in change.finding.witness.inputs["x"]


def test_one_convention_for_another_blocks():
    cases = [Case("round", "float32", False, {"x": Operand((40,))}, {}, ("ties",) * 4, 0)]
    away, up = (subject_of("lib", PLANTED[f"round-ties-{way}"].implementation) for way in ("away", "up"))
    (change,) = gate(accepted(away, cases), up)
    assert (change.kind, change.before, change.after) == ("convention",) * 3


def test_a_changed_answer_in_the_table_of_conventions_blocks():
    baseline = baseline_of(conventions(operator_named("round"), [subject_of("lib", Implementation())]))
    changes = gate(baseline, subject_of("lib", PLANTED["round-ties-away"].implementation))
    assert kinds(changes) == {"convention"}
    assert changes[0].example.endswith("?")


def test_a_longer_drift_is_only_lossy():
    cases = [Case("sum", "float32", False, {"x": Operand((20001,))}, {}, ("fraction", "constant"), 0)]
    in_order = library(lambda x: np.cumsum(x)[-1])
    assert kinds(gate(accepted(library(lambda x: x.sum()), cases), in_order)) == {"lossy"}


def test_unchanged_answers_are_not_judged(monkeypatch):
    baseline = accepted(library(off_by(1e-3)))
    monkeypatch.setattr("conformance.truths.graph_of", None)
    monkeypatch.setattr("conformance.fits.graph_of", None)
    assert gate(baseline, library(off_by(1e-3))) == []


def test_renamed_causes_do_not_move_it():
    text = accepted(library(default_ddof(1))).to_text()
    assert "default-ddof-1" in text
    nudged = library(lambda x, **params: default_ddof(1)(x, **params) * np.float32(1 + 2e-7))
    assert gate(from_text(text.replace("default-ddof-1", "an-older-name")), nudged) == []


@pytest.mark.parametrize("change", ["other values", "no such recipe"])
@pytest.mark.parametrize("now", [sound, off_by(1e-3)])
def test_other_inputs_are_a_gap_and_neither_a_pass_nor_a_regression(monkeypatch, change, now):
    (unit,) = accepted(library(sound)).units
    recipes = {name: each for name, each in RECIPES.items() if name != "pixels"}
    replaced = {"pixels": RECIPES["positive"]} if change == "other values" else {}
    monkeypatch.setattr("conformance.cases.RECIPES", recipes | replaced)
    found = rerun(unit, [library(now)])
    assert found.changes == []
    assert sum(gap.cases for gap in found.gaps) == 36
    assert found.gaps[0].reason.startswith(rerunning.OTHER_INPUTS)


def once(first, later=sound):
    functions = iter([first])
    return library(lambda x, **params: next(functions, later)(x, **params))


def test_a_busy_machine_is_no_regression():
    assert gate(accepted(library(sound)), once(always("hung", "no answer"))) == []


def test_a_full_card_is_a_gap():
    found = rerun(accepted(library(sound)).units[0], [library(always("skipped", NO_MEMORY))])
    assert (found.changes, [gap.reason for gap in found.gaps]) == ([], [NO_MEMORY])


@pytest.mark.parametrize("mishap", [off_by(1e-3), CRASHES])
def test_a_steady_library_that_fails_once_blocks(mishap):
    (change,) = gate(accepted(library(sound)), once(mishap))
    assert (change.kind, change.detail) == ("new", "Only some calls show it.")


def racing(random, share, chance=1.0):
    """Errors of up to this share, in that part of the calls."""
    return library(
        lambda x, **params: off_by(share * random.uniform(-1, 1) * (random.random() < chance))(x, **params)
    )


@pytest.mark.parametrize(("share", "chance"), [(3e-6, 1), (1e-3, 0.1), (1e-3, 0.5)])
def test_an_unchanged_library_that_varies_never_blocks(share, chance):
    subject = racing(np.random.default_rng(0), share, chance)
    baseline = accepted(subject, VAR[1:])
    assert " varies" in baseline.to_text()
    assert "wrong" in baseline.to_text().split("targets")[1]
    for _ in range(8):
        assert not kinds(gate(baseline, subject)) & {*BLOCKING_IF_STRICT, "fixed"}


def test_a_library_that_varies_can_still_regress():
    random = np.random.default_rng(0)
    baseline = accepted(racing(random, 2e-7))
    assert " varies" in baseline.to_text()
    assert kinds(gate(baseline, library(off_by(1e-3)))) == {"new"}
    assert "new" in kinds(gate(baseline, racing(random, 1e-3, 0.3)))


def kinds_between(old, new):
    entry = Entry("", ["ordinary"] * len(old), "", {"lib": Answers("old", old)})
    groups = shifts_in(Unit("var", "float32", False, "", [entry]), "lib", {0: Answers("new", new)})
    return [shift.kind for group in groups for shift in group]


def marks(grade, errors, digest):
    return [Mark(grade, "cause", error, error, digest) for error in errors]


def test_one_lucky_case_of_a_known_failure_is_not_much_worse():
    assert kinds_between(marks("wrong", [20, 900, 700], "a"), marks("wrong", [800, 500, 900], "b")) == []


@pytest.mark.parametrize(
    ("cause", "errors", "expected"),
    [
        ("cause", [1], ["edge"]),
        ("cause", [40], ["new"]),
        ("cause", [1, 1], ["new", "new"]),
        ("another", [1], ["new"]),
    ],
)
def test_only_a_known_fault_may_tip_a_case_over_and_only_just(cause, errors, expected):
    known, tipped = marks("wrong", [900] * 5, "a"), [Mark("wrong", cause, each, each, "b") for each in errors]
    assert kinds_between(known + [Mark("passes")] * len(errors), known + tipped) == expected


def test_the_same_bits_under_another_grade_are_no_change():
    assert kinds_between(marks("lossy", [20], "a"), marks("wrong", [20], "a")) == []


def test_one_case_at_the_edge_of_a_convention_is_not_a_changed_convention():
    old = marks("convention", [12, 900, 700], "a")
    assert kinds_between(old, [Mark("passes"), *marks("convention", [900, 700], "b")]) == ["fixed"]


def test_a_signature_survives_its_spelling():
    operands = {
        "x": Operand([(2, 3), (4, 3)], layout=Layout((1, 0), -1)),
        "y": Operand((), "weights", Layout((), 2), "bool"),
    }
    params = {"axis": (0, 1), "fill": -np.inf, "mode": "a b | c=d", "eps": 1e-5, "scale": None}
    case = replace(VAR[0], operands=operands, params=params, threads=2, gradient=True)
    assert case_of(Unit("var", "float32", True, "", []), Entry(spelled(case), FILLS, "", {})) == case
