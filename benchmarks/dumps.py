"""`conformance judge` on large files, against np.load, float64 and `assert_allclose`, in fresh processes.

    python benchmarks/dumps.py [MEGABYTES]

At the default of 512 MB a file, it takes about two minutes, 1 GB of disk and 10 GB of memory.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from timing import table

COLUMNS = 4096
JOBS = {  # the formula, and our parameters
    "exp": ("np.exp(x)", []),
    "softmax": ("(e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)", ["--param=axis=1"]),
    "layer_norm": (
        "(x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)",
        ["--param=eps=1e-5"],
    ),
    "var": ("x.var(1)", ["--param=axis=1"]),
}
USUAL = """
import numpy as np
x = np.load("x.npy").astype(np.float64)
np.testing.assert_allclose(np.load("y.npy"), {}, rtol=1e-5, atol=1e-6)
"""


def measure(words: list[str], folder: Path, status: int) -> tuple[float, float]:
    """Seconds, and the peak in MB of memory that is no file's: the system can drop a map's pages at will."""
    start, peak = time.perf_counter(), 0
    child = psutil.Popen(
        [sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while child.poll() is None:
        memory = child.memory_info()
        peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.01)
    assert child.returncode == status, (words, child.returncode)
    return time.perf_counter() - start, peak / 2**20


def contest(name: str, folder: Path, status: int) -> list[str]:
    formula, params = JOBS[name]
    ours = ["-m", "conformance", "judge", name, "x.npy", "--output", "y.npy", *params]
    # The best of three: ours may compile, and the system is slow to hand out memory for the first time.
    (seconds, memory), usual = (
        min(measure(words, folder, status) for _ in range(3))
        for words in (ours, ["-c", USUAL.format(formula)])
    )
    return [
        name,
        "last 3 values of each row are wrong" if status else "sound",
        f"{seconds:.1f} s, {memory:,.0f} MB",
        f"{usual[0]:.1f} s, {usual[1]:,.0f} MB",
        f"{usual[0] / seconds:.1f}×",
    ]


def main(megabytes: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        x = np.random.default_rng(0).standard_normal((megabytes * 2**18 // COLUMNS, COLUMNS), np.float32)
        np.save(folder / "x.npy", x)
        for name, (formula, _) in JOBS.items():
            y = eval(formula, {"np": np, "x": x})
            np.save(folder / "y.npy", y)
            rows.append(contest(name, folder, 0))
            if name == "layer_norm":
                y[:, -3:] *= 2
                np.save(folder / "y.npy", y)
                rows.append(contest(name, folder, 1))
    print(f"float32 {x.shape}, {megabytes:,} MB a file, already in the page cache\n")
    print(table("operator|answer|conformance judge|NumPy in float64|speed-up", rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 512)
