"""However a run is divided, interrupted or disturbed, it gives what one undisturbed process gives."""

import importlib
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from conformance import commands
from conformance.cli import main
from conformance.lineup import Lineup
from conformance.running import cluster
from conformance.running.crews import Stopped, crew_for
from conformance.running.journal import NAME
from conformance.running.lane_processes import Fault

RUN = ["run", "--op", "mean,round", "--target", "numpy", "--dtype", "float16,float32", "--profile", "quick"]
NO_LIBRARY = Lineup([], sys.executable)


def run(out, *words, at=None):
    """`at` maps a number of finished units to what happens then. Returns the status and the progress."""
    seen = []

    def progress(done, total):
        seen.append(done)
        (at or {}).get(done, lambda: None)()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commands, "progress_bar", contextmanager(lambda: (yield progress)))
        return main([*RUN, "--out", str(out), *words]), seen


def contents(folder):
    results = json.loads((folder / "results.json").read_text()) | {"created": None, "seconds": None}
    files = {
        str(path.relative_to(folder)): path.read_bytes() if path.suffix == ".npz" else None
        for path in folder.rglob("*")
    }
    return results, files


def lanes_of(pid):
    def is_lane(process):
        try:
            return "lane_processes" in " ".join(process.cmdline())
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_lane, psutil.Process(pid).children(recursive=True)))


def have_ended(processes):
    _, left = psutil.wait_procs(processes, timeout=5)
    return all(each.status() == psutil.STATUS_ZOMBIE for each in left)


def kill_the_lane():
    (lane,) = lanes_of(os.getpid())
    lane.kill()


def press_ctrl_c():
    raise KeyboardInterrupt


def only_line(capfd):
    (line,) = capfd.readouterr().err.splitlines()
    return line


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert run(folder, "--jobs", "1")[0] == 0
    assert contents(folder)[0]["findings"]
    return folder


@pytest.fixture(scope="module")
def made_shards(tmp_path_factory):
    """The first loses its lane on the way. The second is interrupted, and resumed."""
    folder = tmp_path_factory.mktemp("shards")
    assert run(folder / "1", "--shard", "1/2", "--jobs", "1", at={1: kill_the_lane})[0] == 0
    assert run(folder / "2", "--shard", "2/2", "--jobs", "1", at={2: press_ctrl_c})[0] == 130
    shutil.copytree(folder / "2", folder / "unfinished")
    assert run(folder / "2", "--shard", "2/2", "--jobs", "1", "--resume") == (0, [2, 3, 4, 5])
    return folder


@pytest.fixture
def shards(made_shards, tmp_path, monkeypatch, capfd):
    shutil.copytree(made_shards, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    capfd.readouterr()


def test_merged_shards_are_the_whole_run(shards, whole):
    assert main(["merge", "2/results.json", "1", "--out", "merged"]) == 0
    assert contents(Path("merged")) == contents(whole)


def test_a_lone_shard_is_partial(shards, capfd):
    assert contents(Path("1"))[0]["partial"]
    assert main(["accept", "1", "--baseline", "baseline"]) == 2
    assert "conformance merge" in only_line(capfd)
    assert "This is shard 1 of 2" in Path("1/index.html").read_text()


def edit(change):
    def edited():
        data = json.loads(Path("2/results.json").read_text())
        change(data)
        Path("2/results.json").write_text(json.dumps(data))

    return edited


def halve(pattern):
    path = next(Path().glob(pattern))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("given", "damage", "message"),
    [
        ("2", None, "Shard 1/2 is missing"),
        ("1 2 1", None, "'1' and '1' are both shard 1/2"),
        ("1 unfinished", None, "'unfinished' did not finish"),
        ("1 2 3", None, "Cannot read '3'"),
        ("1 2", edit(lambda data: data.update(shard=None)), "'2' is not a shard"),
        ("1 2", edit(lambda data: data["shard"].update(count=3)), "'2' is one of 3 shards"),
        ("1 2", edit(lambda data: data["shard"].update(index=3)), "Cannot read '2/results.json'"),
        ("1 2", edit(lambda data: data.update(seed=7)), "seed 7, not 0"),
        ("1 2", edit(lambda data: data.update(operators=["mean"])), "operators mean, not mean, round"),
        ("1 2", edit(lambda data: data["environment"]["libraries"].update(numpy="1.0")), "numpy 1.0, not"),
        ("1 2", edit(lambda data: data["shard"]["plan"].update(cases="other")), "cases other, not"),
        ("1 2", edit(lambda data: data.update(format=99)), "newer"),
        ("1 2", lambda: halve("2/results.json"), "truncated"),
        ("1 2", lambda: halve("[12]/witnesses/*"), "Cannot read"),
        ("1 2", lambda: next(Path().glob("[12]/witnesses/*")).unlink(), "lacks its witness"),
    ],
)
def test_merge_refuses(shards, given, damage, message, capfd):
    if damage:
        damage()
    assert main(["merge", *given.split(), "--out", "merged"]) == 2
    assert message in only_line(capfd)
    assert not Path("merged").exists()


@pytest.mark.parametrize("words", ["--shard=0/2", "--shard=3/2", "--shard=1", "--shard=a/b", "--scheduler="])
def test_bad_options(words, tmp_path, capfd):
    assert run(tmp_path, words)[0] == 2
    assert words.partition("=")[0] in only_line(capfd)


def test_another_seed_does_not_resume(shards, capfd):
    before = contents(Path("unfinished")), Path("unfinished", NAME).read_bytes()
    assert run("unfinished", "--shard", "2/2", "--resume", "--seed", "1", "--jobs", "1")[0] == 2
    assert "had seed 0, not 1" in only_line(capfd)
    assert (contents(Path("unfinished")), Path("unfinished", NAME).read_bytes()) == before


def test_a_run_resumes_after_a_power_cut(whole, tmp_path):
    journal = tmp_path / NAME
    process = subprocess.Popen([sys.executable, "-m", "conformance", *RUN, "--jobs", "1", "--out", tmp_path])
    while not journal.exists() or journal.read_bytes().count(b"\n") < 5:
        assert process.poll() is None
        time.sleep(0.005)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    assert family and have_ended(family)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:5])[:-40])
    assert run(tmp_path, "--jobs", "1", "--resume") == (0, list(range(2, 11)))
    assert contents(tmp_path) == contents(whole)


def perform(unit, subjects):
    if unit == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return 1 / unit


def test_a_unit_that_kills_every_lane_is_named_after_the_others_have_run():
    seen = []
    with crew_for(NO_LIBRARY, 1) as crew:
        with pytest.raises(Stopped, match="died 3 times on die"):
            seen.extend(crew.map(perform, ["die", 2, 4], str))
        with pytest.raises(Fault, match="ZeroDivisionError"):
            seen.extend(crew.map(perform, [1, 0]))
    assert seen == [(1, 0.5), (2, 0.25), (0, 1.0)]
    assert not lanes_of(os.getpid())


def local_cluster(workers):
    distributed = pytest.importorskip("distributed")
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its plain routes take a fixed port
        silence_logs=100,
    )


@pytest.fixture(scope="module")
def two_workers():
    with local_cluster(2) as started:
        yield started


def test_dask_gives_the_same_although_a_worker_is_killed(two_workers, whole, tmp_path):
    orphans = []

    def kill_a_worker():
        pid = next(nanny.pid for nanny in two_workers.workers.values() if lanes_of(nanny.pid))
        orphans.extend(psutil.Process(pid).children(recursive=True))
        os.kill(pid, signal.SIGKILL)

    assert run(tmp_path, "--scheduler", two_workers.scheduler_address, at={2: kill_a_worker})[0] == 0
    assert contents(tmp_path) == contents(whole)
    assert orphans and have_ended(orphans + lanes_of(os.getpid()))


def test_a_cluster_with_another_numpy_is_refused(two_workers, tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("import numpy; numpy.__version__ = '2.99'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert run(tmp_path / "out", "--scheduler", two_workers.scheduler_address)[0] == 2
    assert ", not 2.99. The cluster needs the same versions" in only_line(capfd)
    assert not (tmp_path / "out").exists()


def test_a_cluster_with_another_suite_or_none_is_refused(two_workers, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("conformance.__version__", "0.0")
    assert run(tmp_path, "--scheduler", two_workers.scheduler_address)[0] == 2
    assert ", not 0.0+" in only_line(capfd)
    (tmp_path / "only_here.py").write_text("def facts(): return {}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cluster, "suite_facts", importlib.import_module("only_here").facts)
    assert run(tmp_path, "--scheduler", two_workers.scheduler_address)[0] == 2
    assert "cannot import the suite" in only_line(capfd)


def test_a_cluster_without_workers_is_not_awaited_for_ever(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 0.1)
    with local_cluster(0) as empty:
        assert run(tmp_path, "--scheduler", empty.scheduler_address)[0] == 2
    assert "has had no worker" in only_line(capfd)


def test_a_scheduler_that_goes_away_stops_the_crew(monkeypatch, capfd):
    pytest.importorskip("distributed")
    # As Dask sets it up in a process of its own.
    monkeypatch.setattr(logging.getLogger("distributed.client"), "handlers", [logging.StreamHandler()])
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 2)
    with local_cluster(0) as empty, crew_for(NO_LIBRARY, None, empty.scheduler_address) as crew:
        empty.close()
        with pytest.raises(Stopped, match="stopped answering"):
            list(crew.map(perform, [1]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://127.0.0.1:{}", "No Dask scheduler answers"),
        ("tpc://127.0.0.1:{}", "Cannot use the scheduler"),
        ("127.0.0.1:port", "Cannot use the scheduler"),
    ],
)
def test_an_unreachable_scheduler_gets_one_line(address, message, tmp_path, monkeypatch, capfd):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert run(tmp_path, "--scheduler", address.format(deaf.getsockname()[1]))[0] == 2
    assert message in only_line(capfd)


def test_without_dask_the_extra_is_named(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run(tmp_path, "--scheduler", "unused")[0] == 2
    assert "numerical-conformance[dask]" in only_line(capfd)
