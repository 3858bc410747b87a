"""`make gpu-check`: the GPU back end against the CPU's, bit for bit. Arguments name the operators.

With a card it runs there, then runs gpu_on_card.py, the GPU targets and the benchmark. Without one it
runs the same CUDA source on the host, and compiles every kernel that ran to a cubin with NVRTC.
"""

import os
import subprocess
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from conformance.adapters.serve import one_line
from conformance.calls import leaves
from conformance.catalogue import OPERATORS
from conformance.drawing import drawn_cases
from conformance.fits import Answer
from conformance.profiles import Profile
from conformance.references import ladder
from conformance.references.arithmetic import loosest
from conformance.references.ball import Refused
from conformance.references.cpu.threads import thread_count
from conformance.references.gpu.devices import NoDevice, device_named, is_emulated
from conformance.references.truth import Effort, Undecided
from conformance.reports.model import Results
from conformance.running.examination import prepared
from conformance.truths import Reference

PROFILE = Profile(tiny=2, medium=0.5, long=0.25, huge=0)
ARCHITECTURE = "90"
ROOT, REPORT = Path(__file__).parents[1], Path("conformance-report/gpu")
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


def _difference_or_error(call):
    try:
        return difference(call)
    except Exception as error:  # one call must not hide the others
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{one_line(error)} ({place.name}, line {place.lineno})"


def check(cases, fused, step=2):
    """How many calls, those that differ, and the kernels that ran. `fused` is the path of large arrays."""
    if fused:  # each of these compiles kernels of its own
        float32_last = sorted(cases, key=lambda case: case.dtype == "float32")
        cases = list({case.gradient: case for case in float32_last}.values())
    threshold = ladder._WORTH_FUSING
    batches = enumerate(samples for samples, _ in prepared(cases))
    calls = [sample.call for turn, samples in batches for sample in samples[turn % step : 36 : step]]
    ladder._WORTH_FUSING = 1 if fused else threshold
    try:
        differing = [
            f"{found}: {call}, {call.dtype}" for call in calls if (found := _difference_or_error(call))
        ]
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


def against_the_cpu(names, *, emulated, named):
    """Whether no call differs."""
    workers = thread_count()
    cases = drawn_cases(names, PROFILE, 0)
    # g++ takes seconds for a fused kernel, so the host fuses only some operators unless they are named.
    kinds = [(name, True) for name in names[:: 4 if emulated and not named else 1]]
    kinds += [(name, False) for name in names]
    tasks = [([each for each in cases if each.operator == name], fused) for name, fused in kinds]
    with ProcessPoolExecutor(workers, get_context("spawn"), _on_one_thread) as pool:
        results = list(pool.map(check, *zip(*tasks, strict=True)))
        differing = [each for _, found, _ in results for each in found]
        print(
            f"{sum(count for count, _, _ in results):,} calls of {len(names)} operators:",
            f"{len(differing)} differ from the CPU",
            *(f"{count} in {what}" for what, count in Counter(differing).most_common(40)),
            sep=" " if not differing else "\n  ",
            flush=True,
        )
        if emulated:
            sizes = list(pool.map(cubin_size, set().union(*(sources for _, _, sources in results))))
            print(f"{len(sizes)} kernels compiled to cubins for sm_{ARCHITECTURE}")
    return not differing


def _on_one_thread():
    os.environ["CONFORMANCE_THREADS"] = "1"
    threadpool_limits(1)


def _succeeds(*words):
    return subprocess.run([sys.executable, *words]).returncode == 0


def on_the_card(*words, file="gpu_on_card.py"):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", ROOT / "tests" / file, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout if done.returncode or "-rP" in words else done.stdout.splitlines()[-1], flush=True)
    return done.returncode == 0


def run_the_targets(names):
    """Whether the run ends, and finds no fault in the suite's own columns. The libraries have many."""
    words = ["--target", "cupy,torch:cuda,jax:cuda:jit", "--profile", "quick", "--dtype", "float32"]
    if not _succeeds("-m", "conformance", "run", *words, "--op", ",".join(names), "--out", REPORT):
        return False
    findings = Results.from_json((REPORT / "results.json").read_text()).findings
    return not any(each.target.startswith("conformance:") for each in findings)


def main():
    try:
        card = device_named("cuda").describe()["card"] if not is_emulated() else None
    except NoDevice as absence:
        card, os.environ["CONFORMANCE_EMULATE_GPU"] = None, "1"
        print(absence, "The CUDA source will be built for the host instead.", flush=True)
    named = sys.argv[1:]
    names = named or list(OPERATORS)
    started, passed = time.monotonic(), []

    def do(title, part, *args, **options):
        begun = time.monotonic()
        passed.append(is_passed := part(*args, **options))
        print(
            f"{title}: {'passed' if is_passed else 'FAILED'} ({time.monotonic() - begun:.0f} s)", flush=True
        )

    if card:
        # These two need the card to themselves.
        do("The benchmark", _succeeds, ROOT / "benchmarks" / "gpu.py", *named)
        do("A full card", on_the_card, "-k", "full_card")
        with ThreadPoolExecutor(3) as beside:
            kernels = beside.submit(
                do, "Users' kernels", on_the_card, "-n", "2", "-rP", file="check_on_card.py"
            )
            tests = beside.submit(do, "Users' arrays", on_the_card, "-n", "2", "-k", "not full_card")
            models = beside.submit(do, "Users' models", on_the_card, "-n", "2", file="audit_on_card.py")
            do("Against the CPU", against_the_cpu, names, emulated=False, named=named)
            do("The targets", run_the_targets, names)
            tests.result(), kernels.result(), models.result()
    else:
        do("Against the CPU", against_the_cpu, names, emulated=True, named=named)
    print(f"Ran on {card}" if card else "NO GPU RAN", f"({time.monotonic() - started:.0f} s)")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
