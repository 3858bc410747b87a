"""A journal gives back the units that were written whole, and only to the run that wrote them."""

from contextlib import closing

import pytest

from conformance.errors import UsageError
from conformance.reports.model import Coverage
from conformance.running.examination import Harvest
from conformance.running.journal import NAME, Journal

FACTS = {"seed": "0", "numpy": "2.4.6"}


def harvest(number):
    row = Coverage("var", "numpy", "float32", False, number, 0, {"exact": number}, {}, 0)
    return Harvest([row], witnesses={"witnesses/a.npz": bytes([number, 255, 10])})


def visit(folder, add=(), facts=FACTS, resume=True):
    with closing(Journal(folder, resume=resume)) as journal:
        done, _ = journal.start(facts)
        for number in add:
            journal.add(number, harvest(number), 1.5)
    return done


@pytest.mark.parametrize("padding", [b"", b"\0" * 64])
def test_it_may_be_cut_anywhere(tmp_path, padding, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    visit(tmp_path, [0, 1])
    whole = (tmp_path / NAME).read_bytes()
    for length in range(len(whole) + 1):
        (tmp_path / NAME).write_bytes(whole[:length] + padding)
        # A record that lacks only its line end is whole.
        kept = range(whole[: length + (not padding)].count(b"\n") - 2)
        assert visit(tmp_path, [7]) == {number: harvest(number) for number in kept}
        assert sorted(visit(tmp_path)) == [*kept, 7]


def test_a_changed_line_and_another_runs_line_do_not_count(tmp_path):
    visit(tmp_path / "other", [2], FACTS | {"seed": "1"})
    visit(tmp_path, [0, 1])
    foreign = (tmp_path / "other" / NAME).read_bytes().splitlines(keepends=True)[-1]
    (tmp_path / NAME).write_bytes(
        (tmp_path / NAME).read_bytes().replace(b'"exact": 0', b'"exact": 9') + foreign
    )
    assert visit(tmp_path) == {1: harvest(1)}


def test_other_facts_are_refused_unless_the_run_starts_again(tmp_path):
    visit(tmp_path, [0])
    with pytest.raises(UsageError, match=r"had numpy 2\.4\.6, not 2\.5\.0"):
        visit(tmp_path, facts=FACTS | {"numpy": "2.5.0"})
    assert visit(tmp_path) == {0: harvest(0)}
    assert visit(tmp_path, [1], resume=False) == {}
    assert visit(tmp_path) == {1: harvest(1)}


@pytest.mark.parametrize(
    ("text", "message"),
    [("Dear diary\n", "did not write"), ("numerical-conformance journal, format 2\n", "has format '2'")],
)
def test_what_it_cannot_read_stays(tmp_path, text, message):
    (tmp_path / NAME).write_text(text)
    with pytest.raises(UsageError, match=message):
        visit(tmp_path)
    assert (tmp_path / NAME).read_text() == text


def test_two_runs_cannot_share_one(tmp_path):
    with closing(Journal(tmp_path, resume=False)) as first:
        first.start(FACTS)
        first.add(0, harvest(0), 1.0)
        with pytest.raises(UsageError, match="Another run is writing"):
            visit(tmp_path, resume=False)
    assert visit(tmp_path) == {0: harvest(0)}
