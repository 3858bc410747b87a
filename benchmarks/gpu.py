"""`judge` on a GPU against upcasting to float64 there and calling `assert_close`. It needs a card.

Arguments name the operators.
"""

import contextlib
import sys
from collections.abc import Iterator

import cupy
import torch
from judging import Job, jobs
from timing import best_times, table

import conformance

SHAPE = (2**18, 2**10)
ON_BOTH_AXES = ("sum", "var", "normalize")
ON_ROWS = ("cosine_similarity", "cumsum", "sort")


def bandwidth() -> float:
    """Bytes per second of a plain copy, counting what it reads and what it writes."""
    source = torch.randn(SHAPE, device="cuda")
    target = torch.empty_like(source)
    (seconds,) = best_times(lambda: ([target.copy_(source) for _ in range(20)], torch.cuda.synchronize()))
    return 20 * 2 * source.nbytes / seconds


def chosen_jobs() -> Iterator[Job]:
    yield from (job for axis in (1, 0) for job in jobs(SHAPE, axis) if job.operator in ON_BOTH_AXES)
    yield from (job for job in jobs(SHAPE, 1) if job.operator in ON_ROWS)
    yield Job("add", {}, torch.add, 2)
    yield Job("gelu", {}, torch.nn.functional.gelu)
    yield Job("softmax", {"axis": 1}, lambda x: x.softmax(1))


def contest(job: Job, peak: float) -> list[str]:
    inputs = [torch.randn(SHAPE, device="cuda") for _ in range(job.inputs)]
    output = job.compute(*inputs)

    def ours() -> None:
        verdict = conformance.judge(job.operator, *inputs, output=output, **job.params)
        assert verdict.passed, (job, verdict)

    def theirs() -> None:
        with contextlib.suppress(AssertionError):  # its default tolerance refuses some sound results
            torch.testing.assert_close(output, job.compute(*(each.double() for each in inputs)).float())
        torch.cuda.synchronize()

    our_time, their_time = best_times(ours, theirs)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    ours()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    theirs()
    memory = pool.total_bytes() / (torch.cuda.max_memory_allocated() - before)
    # No verdict can do with less than one read of each array.
    share = sum(each.nbytes for each in (*inputs, output)) / our_time / peak
    times = [f"{1000 * seconds:.2f} ms" for seconds in (our_time, their_time)]
    axis = str(job.params.get("axis", ""))
    return [job.operator, axis, *times, f"{their_time / our_time:.2g}×", f"{memory:.1%}", f"{share:.0%}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    copying = bandwidth()
    names = sys.argv[1:]
    rows = [contest(job, copying) for job in chosen_jobs() if job.operator in names or not names]
    card = f"{torch.cuda.get_device_name()}, which copies {copying / 1e9:.0f} GB/s"
    print(f"judge on 2²⁸ float32 elements, {card}\n")
    print(table("operator|axis|judge|upcast|speed-up|share of its extra memory|share of the bandwidth", rows))
