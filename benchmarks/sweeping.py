"""An exhaustive float32 sweep against NumPy in float64 and assert_array_max_ulp, on the same 2³² inputs.

    python benchmarks/sweeping.py [FUNCTION...]     about five minutes; `exp` alone takes one

Ours is the whole command, from the interpreter's start to the report. The rival is timed in a warm process,
at the chunk size that suits it best: alone, and shared out over a process for each core. It is also timed
at 2²⁰ elements, which falls out of the cache.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import scipy.special
from timing import table


def torch_gelu(x: np.ndarray) -> np.ndarray:
    import torch

    torch.set_num_threads(1)
    return torch.nn.functional.gelu(torch.from_numpy(x)).numpy()


# The target, its function, and the rival's reference. NumPy has no GELU.
FUNCTIONS = {name: ("numpy", getattr(np, name), getattr(np, name)) for name in ("exp", "log", "sin", "tanh")}
FUNCTIONS["gelu"] = "torch", torch_gelu, lambda x: x * scipy.special.ndtr(x)
CHUNKS = [2**12, 2**13, 2**14, 2**15, 2**16, 2**20]
TRIAL = 64  # one chunk in so many, to choose their size
FINAL = 16  # and to time it, except for `exp`


def rival(name: str, chunk: int, stride: int = 1, first: int = 0) -> float:
    """Seconds for all inputs, from one chunk in `stride`."""
    (_, function, reference), steps = FUNCTIONS[name], np.arange(chunk, dtype=np.uint32)
    with np.errstate(all="ignore"):
        function(steps.view(np.float32))  # to warm it
        started = time.perf_counter()
        for start in range(first * chunk, 2**32, chunk * stride):
            x = (steps + np.uint32(start)).view(np.float32)
            true = reference(x.astype(np.float64)).astype(np.float32)
            with suppress(AssertionError):  # where one side alone is NaN
                np.testing.assert_array_max_ulp(function(x), true, maxulp=2**32)
    return (time.perf_counter() - started) * stride


def rival_on_every_core(name: str, chunk: int, stride: int) -> float:
    """Each process times itself, so that starting it costs nothing."""
    cores = psutil.cpu_count()
    with ProcessPoolExecutor(cores) as pool:
        return max(pool.map(partial(rival, name, chunk, stride * cores), range(cores))) / cores


def resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return 0


def ours(name: str, *words: str) -> tuple[float, float, list[int], dict]:
    """Seconds by the clock and of processor time, the memory of all its processes as it ran, and its row."""
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "conformance",
            "sweep",
            name,
            f"--target={FUNCTIONS[name][0]}",
            f"--out={out}",
            *words,
        ]
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        process, memory = psutil.Popen(command, stdout=subprocess.DEVNULL), []
        while process.poll() is None:
            memory.append(resident(process))
            time.sleep(0.05)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        (sweep,) = json.loads(Path(out, "results.json").read_text())["sweeps"]
    return seconds, sum(after[:2]) - sum(before[:2]), memory, sweep


def row(name: str) -> list[str]:
    ours(name)  # so that most kernels are in the cache
    seconds, processor, memory, sweep = ours(name, "--exhaustive")
    assert sweep["count"] == 2**32
    trials = {chunk: rival(name, chunk, TRIAL) for chunk in CHUNKS}
    chunk = min(trials, key=trials.__getitem__)
    stride = 1 if name == "exp" else FINAL
    alone, shared, about = (
        rival(name, chunk, stride),
        rival_on_every_core(name, chunk, stride),
        "≈ " * (stride > 1),
    )
    return [
        f"`{name}`",
        f"{seconds:.1f} s ({processor:.1f} s)",
        f"{max(memory[: len(memory) // 2]) / 2**20:.0f}, {max(memory) / 2**20:.0f} MB",
        f"{about}{alone:.1f} s ({chunk:,})",
        f"{alone / seconds:.1f}×",
        f"{about}{shared:.1f} s",
        f"{shared / seconds:.1f}×",
        f"≈ {trials[2**20]:.0f} s",
        f"{sweep['max_ulps']:.4g}",
        f"{sweep['correctly_rounded'] / 2**32:.2%}",
    ]


if __name__ == "__main__":
    header = (
        "Function|Sweep (processor time)|Peak RSS by halfway, and in all|Rival (best chunk)|Speed-up|"
        "Rival on every core|Speed-up|Rival, chunks of 2²⁰|Largest error, ulp|Correctly rounded"
    )
    print(table(header, [row(name) for name in sys.argv[1:] or FUNCTIONS]))
    print(f"\n≈: from one chunk in {FINAL}, or in {TRIAL} for 2²⁰.")
