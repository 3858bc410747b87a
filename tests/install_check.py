"""The package works as users install it, away from this checkout: make install-check

It installs the working tree, with changes that are not committed, and needs a package index.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
UV = (sys.executable, "-m", "uv", "--quiet")
# For the lowest and the highest versions. They reach every dependency, and need no framework.
QUICK_TESTS = (
    "arithmetic bad_input blas compiler dumps elementary grids journal judge notebook plugin report_folder "
    "shortcuts statistics strategies tensor_files tiers workers"
)
# Root ignores a file's mode, unless it gives up the right to.
UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override") * (os.geteuid() == 0)
FOLDERS = ("XDG_CACHE_HOME", "CONFORMANCE_CACHE", "NUMBA_CACHE_DIR")
VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

KERNELS = """\
import numpy as np
from references.shifts import shifted

def softmax(x):
    return np.exp(shifted(x)) / np.exp(shifted(x)).sum(-1, keepdims=True)

def unshifted(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
"""
PROJECT = {
    "adapters/__init__.py": "",
    "adapters/kernels.py": KERNELS,
    "references/__init__.py": "",
    "references/shifts.py": "def shifted(x):\n    return x - x.max(-1, keepdims=True)\n",
    "reports/__init__.py": "raise ImportError('the suite took this package for its own')\n",
}
JUDGING = """\
import numpy as np
from conformance import *
x = np.float32([3000, 3001, 3002])
one_pass = (x * x).mean() - x.mean() ** 2
np.savez("dump.npz", x=x, y=one_pass)
verdict = judge("var", x, output=one_pass)
assert verdict.cause == "one-pass-variance" and "one-pass-variance" in verdict._repr_html_()
assert reference("median", x) == 3001
"""
# Under --strict an ignore that is not needed is an error, so the last three lines must each be refused.
TYPED = """\
from typing import assert_type

import numpy as np

import conformance
from conformance import ops

x = np.ones(3, np.float32)
verdict = conformance.judge("var", x, output=x.var())
assert_type(verdict, conformance.Verdict)
assert_type(verdict.cause, str | None)
assert_type(conformance.check(np.exp, "exp").findings[0].witness.got, str)
assert_type(conformance.identify(np.var, "var"), conformance.Identity)
conformance.reference("var", x).dtype
test_exp = conformance.as_test(np.exp, "exp")

@conformance.operator(x="... n")
def centred(x: ops.Value) -> ops.Value:
    return ops.tanh(x) - x.mean(-1, keepdims=True)

conformance.check(np.tanh, centred)

conformance.judge("var", x)  # type: ignore[call-arg]
conformance.check(np.exp, "exp", seed="0")  # type: ignore[arg-type]
conformance.jugde  # type: ignore[attr-defined]
"""


def do(*words, cwd=None):
    subprocess.run(words, cwd=cwd, env=VARIABLES, check=True)


@dataclass
class User:
    """Someone in a project of their own, with no rights beyond a file's mode."""

    environment: Path
    folder: Path
    variables: dict[str, str] = field(default_factory=VARIABLES.copy)

    def __post_init__(self):
        for name, text in PROJECT.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def move_home(self, home):
        self.variables = {name: VARIABLES[name] for name in VARIABLES.keys() - FOLDERS} | {"HOME": str(home)}

    def types(self, command, status=0):
        """What it prints. One that succeeds may not warn."""
        program, *words = shlex.split(command)
        ran = subprocess.run(
            [*UNPRIVILEGED, self.environment / "bin" / program, *words],
            cwd=self.folder,
            env=self.variables | {"PYTHONWARNINGS": "default"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert (ran.returncode, ran.stderr * (status != 2)) == (status, ""), ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def runs(self, command):
        """The run's results."""
        assert "index.html" in self.types(f"{command} --profile quick --dtype float32")
        return json.loads((self.folder / "conformance-report/results.json").read_text())


def total(results, operator, count):
    rows = (row for row in results["coverage"] if (row["operator"], row["target"]) == (operator, "numpy"))
    return sum(row[count] for row in rows)


def does_the_main_jobs(user):
    assert user.types("conformance --version") == user.types("python -m conformance --version")
    assert json.loads(user.types("python -m conformance list --json"))["installed"] == ["numpy"]

    results = user.runs("conformance run --op var,median,erf --jobs 2")
    assert {"torch", "jax"} <= results["absent"].keys()
    assert total(results, "var", "conclusive") and total(results, "median", "conclusive")
    assert not total(results, "erf", "cases")
    assert "scipy" in str([row["skipped"] for row in results["coverage"] if row["operator"] == "erf"]).lower()
    assert {each["target"] for each in results["findings"]} == {"numpy"}
    assert len(user.types("conformance run --op var --target torch", status=2).splitlines()) == 1

    user.types("conformance accept conformance-report --baseline numerics.baseline")
    assert "Passed" in user.types("python -m conformance gate --baseline numerics.baseline --jobs 1")
    assert "PASSED" in user.types("conformance check adapters.kernels:softmax --as softmax --ndim 1")
    failure = user.types("conformance check adapters.kernels:unshifted --as softmax --ndim 1", status=1)
    assert "no-max-subtraction" in failure
    assert "It computes var" in user.types("conformance identify numpy:var --as var")
    user.types(f"python -c {shlex.quote(JUDGING)}")
    assert "one-pass-variance" in user.types("conformance judge var dump.npz:x --output dump.npz:y", status=1)
    assert "index.html" in user.types("conformance sweep exp --dtype float16")
    assert "torch.nn.Module" in user.types("conformance audit numpy:pi", status=2)
    assert "agree as var" in user.types("conformance parity numpy:var numpy:var")
    assert "numpy.std" in user.types("conformance parity numpy:var numpy:std --as var", status=1)
    assert {name: (user.folder / name).read_text() for name in PROJECT} == PROJECT
    assert not list(user.folder.glob(".*"))  # such as Hypothesis's storage


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    do("git", "init", "--quiet", folder)
    do("git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    author = ("-c", "user.name=check", "-c", "user.email=check@localhost")
    do("git", *author, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=Check", cwd=folder)
    do("git", "reset", "--quiet", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """By way of the source distribution."""
    folder = tmp_path_factory.mktemp("wheel")
    do(*UV, "build", "--python", sys.executable, "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def read_only(repository, tmp_path_factory):
    """Installed by pip from a git URL."""
    environment = tmp_path_factory.mktemp("read-only")
    do(sys.executable, "-m", "venv", environment)
    do(environment / "bin/pip", "install", "--quiet", f"git+{repository.as_uri()}")
    (environment / "home").mkdir()
    do("chmod", "-R", "a-w", environment)
    yield environment
    do("chmod", "-R", "u+w", environment)


@pytest.mark.xdist_group("read-only")
def test_a_read_only_install_from_a_git_url(read_only, tmp_path):
    user = User(read_only, tmp_path / "project")
    user.move_home(tmp_path)
    does_the_main_jobs(user)


@pytest.mark.xdist_group("read-only")
def test_with_no_writable_home(read_only, tmp_path):
    user = User(read_only, tmp_path / "project")
    user.move_home(read_only / "home")
    for folder in (read_only / "home", next(read_only.glob("lib/*/site-packages/conformance"))):
        user.types(f"python -c 'import os, sys; sys.exit(os.access(sys.argv[1], os.W_OK))' '{folder}'")

    # The libraries are those of this environment, which has SciPy.
    results = user.runs(
        f"python -m conformance run --op erf --target numpy --jobs 1 --python '{sys.executable}'"
    )
    assert total(results, "erf", "conclusive")

    user.variables["CONFORMANCE_CACHE"] = str(tmp_path / "cache")
    user.types("""python -c 'import conformance; conformance.reference("exp", [1.0])'""")
    assert {each.name for each in (tmp_path / "cache").iterdir()} == {"kernels", "numba"}


@pytest.mark.parametrize(("end", "resolution"), [("OLDEST", "lowest-direct"), ("NEWEST", "highest")])
def test_a_wheel_at_one_end_of_the_allowed_versions(end, resolution, repository, wheel, tmp_path):
    environment = tmp_path / "environment"
    do(*UV, "venv", "--python", os.environ[f"{end}_PYTHON"], environment)
    install = (
        *UV,
        "pip",
        "install",
        "--python",
        environment,
        "--resolution",
        resolution,
        "--only-binary=:all:",
    )
    install += ("--requirements", repository / "pyproject.toml")  # which makes the dependencies direct ones
    do(*install, wheel)
    does_the_main_jobs(User(environment, tmp_path / "project"))

    do(*install, "--extra", "pytest")
    source = shutil.ignore_patterns(".git", "adapters", "conformance", "references", "reports")
    rest = shutil.copytree(repository, tmp_path / "rest", ignore=source)
    chosen = (f"tests/test_{name}.py" for name in QUICK_TESTS.split())
    do(environment / "bin/pytest", "-q", "--tb=short", "-W", "error::DeprecationWarning", *chosen, cwd=rest)

    if end == "NEWEST":
        (tmp_path / "program.py").write_text(TYPED)
        python = f"--python-executable={environment / 'bin/python'}"
        do(sys.executable, "-m", "mypy", "--strict", "--config-file=", python, "program.py", cwd=tmp_path)
