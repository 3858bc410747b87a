"""The commands and public functions, each timed as a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).parent.parent / "examples"

_TEN = "var,sum,mean,max,exp,log,cumsum,median,add,tanh"
_RUN = ["run", "--target", "numpy", "--dtype", "float32", "--profile", "quick"]
_CALL = """
import conformance, numpy as np
x = np.random.default_rng(0).random(({rows}, 1000), np.float32)
conformance.{call}
"""
_OWN = """
from conformance import ops
@conformance.operator(x="... n")
def gated(x):
    return x * ops.tanh(x)
assert conformance.judge(gated, x, output=x * np.tanh(x))
"""
_SWEPT, _DUMPED = ("float16", "float32"), (4000, 10**7)
_DUMP = """
import numpy as np
x = np.random.default_rng(0).random({size}, np.float32)
np.save("x{size}.npy", x), np.save("y{size}.npy", np.exp(x))
"""


class Command(NamedTuple):
    """Python's arguments, for a small job and for ten times the usual one."""

    small: list[str]
    large: list[str] | None = None
    before: tuple[list[str], ...] = ()  # what makes its input


def _cli(*words: str) -> list[str]:
    return ["-m", "conformance", *words]


def _function(call: str) -> Command:
    return Command(*(["-c", _CALL.format(rows=rows, call=call)] for rows in (4, 10_000)))


def _on_runs(*words: str) -> Command:
    """{} is the name of a run: of one operator, or of ten."""
    operators = {"one": "var", "ten": _TEN}
    return Command(*(_cli(*(word.format(run, op=op) for word in words)) for run, op in operators.items()))


def _check(length: int) -> list[str]:
    return _cli("check", f"{EXAMPLES}/layer_norm.py:fixed", "--as", "layer_norm", "--shape", f"_,{length}")


# In this order, since the later ones read what the earlier ones wrote.
COMMANDS = {
    "`--help`": Command(_cli("--help")),
    "`list`": Command(_cli("list")),
    "`run`": _on_runs(*_RUN, "--op", "{op}", "--out", "{}"),
    "`merge`": Command(
        _cli("merge", "shard1", "shard2", "--out", "merged"),
        before=tuple(_cli(*_RUN, "--op", "var,sum", "--shard", f"{n}/2", "--out", f"shard{n}") for n in "12"),
    ),
    "`replay`": Command(_cli("replay", "witness.npz")),
    "`accept`": _on_runs("accept", "{}", "--baseline", "{}.baseline"),
    "`gate`": _on_runs("gate", "--baseline", "{}.baseline"),
    "`diff`": _on_runs("diff", "{}", "{}"),
    "`check`": Command(_check(1024), _check(10_240)),
    "`identify`": Command(_cli("identify", "numpy:var", "--as", "var")),
    "`sweep`": Command(*(_cli("sweep", "exp", "--target", "numpy", "--dtype", each) for each in _SWEPT)),
    "`judge`": Command(
        *(_cli("judge", "exp", f"x{size}.npy", "--output", f"y{size}.npy") for size in _DUMPED),
        before=tuple(["-c", _DUMP.format(size=size)] for size in _DUMPED),
    ),
    "`audit`": Command(_cli("audit", f"{EXAMPLES}/language_model.py:build")),
    "`parity`": Command(_cli("parity", "numpy:mean", "torch:mean")),
    "`as_test`, in pytest": Command(["-m", "pytest", "-q", "-p", "no:cacheprovider", "test_kernel.py"]),
    "`judge()`": _function("judge('var', x, output=x.var(1), axis=1)"),
    "`assert_conforms()`": _function("assert_conforms('var', x, output=x.var(1), axis=1)"),
    "`reference()`": _function("reference('var', x, axis=1)"),
    "`operator()`, judged": _function(f"operator{_OWN}"),
}
_TEST = f"""
import sys, conformance
sys.path.insert(0, {str(EXAMPLES)!r})
import layer_norm
test_layer_norm = conformance.as_test(layer_norm.fixed, "layer_norm")
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # resident, of the largest process


def _cost(arguments: list[str], folder: Path, cache: str) -> Cost:
    environment = os.environ | {"CONFORMANCE_CACHE": cache, "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    for name in ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR"):  # an installed package has its bytecode
        environment.pop(name, None)
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stderr
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    # A witness that still diverges exits 1.
    assert os.waitstatus_to_exitcode(status) == ("replay" in arguments), (arguments, errors.decode())
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def costs(folder: Path, command: Command) -> list[Cost]:
    """Cold, with no machine code cached; warm; and warm on the large job, if it has one."""
    warm = str(folder / "cache")
    (folder / "test_kernel.py").write_text(_TEST)
    if "replay" in command.small:
        (folder / "witness.npz").write_bytes(min(folder.glob("one/witnesses/*")).read_bytes())
    for arguments in (*command.before, command.small):
        _cost(arguments, folder, warm)
    with tempfile.TemporaryDirectory() as empty:
        found = [_cost(command.small, folder, cache) for cache in (empty, warm)]
    if command.large:
        found.append(min(_cost(command.large, folder, warm) for _ in range(2)))
    return found
