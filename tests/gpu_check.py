"""`make gpu-check`: the GPU back end against the CPU's, bit for bit. Arguments name the operators.

With a card it runs there, then runs the GPU targets and the benchmark. Without one it runs the same
CUDA source on the host, and compiles every kernel that ran to a cubin with NVRTC.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from conformance.calls import leaves
from conformance.catalogue import OPERATORS
from conformance.diagnosis import loosest
from conformance.examination import prepared
from conformance.fits import Answer
from conformance.profiles import Profile
from conformance.references import ladder
from conformance.references.ball import Refused
from conformance.references.cpu.threads import thread_count
from conformance.references.gpu.devices import NoDevice, device_named
from conformance.references.truth import Effort, Undecided
from conformance.runs import drawn_cases
from conformance.truths import Reference

PROFILE = Profile(tiny=2, medium=0.5, long=0.25, huge=0)
ARCHITECTURE = "90"
EFFORT = Effort(last_digits=2**13)


def _rounded(reference):
    try:
        return list(leaves(reference.rounded()))
    except (Refused, Undecided) as error:
        return type(error)


def _spoilt(array):
    """Every third element a few places off, and one far off."""
    bits = np.array(array, order="C").view(f"u{array.itemsize}")
    bits.reshape(-1)[::3] ^= 5
    bits.reshape(-1)[-1:] ^= 1 << (8 * array.itemsize - 3)
    return bits.view(array.dtype)


def difference(call):
    """What differs between the two back ends on this call, if anything does."""
    cpu, gpu = Reference(call, EFFORT), Reference(call, EFFORT, device="cuda")
    ours, theirs = _rounded(cpu), _rounded(gpu)
    if not isinstance(ours, list) or not isinstance(theirs, list):
        return None if ours is theirs or Undecided in (ours, theirs) else "refusal"
    if [(a.dtype, a.shape, a.tobytes()) for a in ours] != [(a.dtype, a.shape, a.tobytes()) for a in theirs]:
        return "bits"
    for got in (ours, list(map(_spoilt, ours))):
        answers = Answer(cpu, got), Answer(gpu, got)
        for arithmetic in (cpu.tight(), loosest(cpu.tight())):
            first, second = (answer.compare((), arithmetic) for answer in answers)
            if first.passed != second.passed or (first.passed and first.conclusive != second.conclusive):
                return "verdict"
    return None


def check(cases, fused, step=2):
    """How many calls, those that differ, and the kernels that ran. `fused` is the path of large arrays."""
    if fused:  # each of these compiles kernels of its own
        cases = list({case.gradient: case for case in cases if case.dtype == "float32"}.values())
    threshold = ladder._WORTH_FUSING
    batches = enumerate(samples for samples, _ in prepared(cases))
    calls = [sample.call for turn, samples in batches for sample in samples[turn % step : 36 : step]]
    ladder._WORTH_FUSING = 1 if fused else threshold
    try:
        differing = [f"{found}: {call}, {call.dtype}" for call in calls if (found := difference(call))]
    finally:
        ladder._WORTH_FUSING = threshold
    return len(calls), differing, getattr(device_named("cuda").driver, "sources", set())


def cubin_size(source):
    """With the options that CuPy would pass. Its entry point needs a driver, but NVRTC does not."""
    from cuda.bindings import nvrtc

    from conformance.references.gpu.cuda import OPTIONS

    options = [each.encode() for each in (*OPTIONS, "-ftz=true", f"-arch=sm_{ARCHITECTURE}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    _, size = nvrtc.nvrtcGetCUBINSize(program)
    nvrtc.nvrtcDestroyProgram(program)
    assert size
    return size


def main():
    started = time.monotonic()
    try:
        card = device_named("cuda").describe()["card"]
    except NoDevice as absence:
        card, os.environ["CONFORMANCE_EMULATE_GPU"] = None, "1"
        print(absence, "The CUDA source will be built for the host instead.", flush=True)
    names, workers = sys.argv[1:] or list(OPERATORS), thread_count()
    cases = drawn_cases(names, PROFILE, 0, workers)
    # g++ takes seconds for a fused kernel, so the host fuses only some operators unless they are named.
    kinds = [(name, False) for name in names] + [
        (name, True) for name in names[:: 1 if card or sys.argv[1:] else 4]
    ]
    tasks = [([each for each in cases if each.operator == name], fused) for name, fused in kinds]
    os.environ["CONFORMANCE_THREADS"] = "1"
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        results = list(pool.map(check, *zip(*tasks, strict=True)))
        differing = [each for _, found, _ in results for each in found]
        print(
            f"{sum(count for count, _, _ in results):,} calls of {len(names)} operators:",
            f"{len(differing)} differ from the CPU",
            *(f"{count} in {what}" for what, count in Counter(differing).most_common(40)),
            sep=" " if not differing else "\n  ",
            flush=True,
        )
        if not card:
            sizes = list(pool.map(cubin_size, set().union(*(sources for _, _, sources in results))))
            print(f"{len(sizes)} kernels compiled to cubins for sm_{ARCHITECTURE}")
    del os.environ["CONFORMANCE_THREADS"]
    if card:
        targets = [
            "--target",
            "cupy,torch:cuda,jax:cuda:jit",
            "--profile",
            "quick",
            "--dtype",
            "float32,bfloat16",
        ]
        subprocess.run(
            [
                sys.executable,
                "-m",
                "conformance",
                "run",
                *targets,
                "--jobs",
                str(min(workers, 8)),
                "--out",
                "conformance-report/gpu",
            ],
            check=True,
        )
        subprocess.run([sys.executable, Path(__file__).parents[1] / "benchmarks" / "gpu.py"], check=True)
    print(f"Ran on {card}" if card else "NO GPU RAN", f"({time.monotonic() - started:.0f} s)")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
