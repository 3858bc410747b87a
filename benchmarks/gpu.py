"""`judge` on a GPU against upcasting to float64 there and calling `assert_close`. It needs a card."""

import contextlib

import cupy
import torch
from judging import Job, jobs
from timing import best_times, table

import conformance

SHAPE = (2**18, 2**10)
# The arrays of the input's size that a verdict cannot do without reading.
LEAST_READS = {"sum": 1, "var": 1, "normalize": 2}


def bandwidth() -> float:
    """Bytes per second of a plain copy, counting what it reads and what it writes."""
    source = torch.empty(SHAPE, device="cuda")
    target = torch.empty_like(source)
    (seconds,) = best_times(lambda: (target.copy_(source), torch.cuda.synchronize()))
    return 2 * source.nbytes / seconds


def contest(job: Job, x: torch.Tensor, peak: float) -> list[str]:
    output = job.compute(x)

    def ours() -> None:
        assert conformance.judge(job.operator, x, output=output, **job.params).passed

    def theirs() -> None:
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(output, job.compute(x.double()).float())
        torch.cuda.synchronize()

    our_time, their_time = best_times(ours, theirs)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    ours()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    theirs()
    memory = pool.total_bytes() / (torch.cuda.max_memory_allocated() - before)
    share = LEAST_READS[job.operator] * x.nbytes / our_time / peak
    times = f"{their_time / our_time:.1f}× ({1000 * our_time:.2f} ms)"
    return [job.operator, str(job.params["axis"]), times, f"{memory:.0%}", f"{share:.0%}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    data, copying = torch.randn(SHAPE, device="cuda"), bandwidth()
    rows = [
        contest(job, data, copying)
        for axis in (1, 0)
        for job in jobs(SHAPE, axis)
        if job.operator in LEAST_READS
    ]
    card = f"{torch.cuda.get_device_name()}, which copies {copying / 1e9:.0f} GB/s"
    print(f"judge on 2²⁸ float32 elements, {card}\n")
    print(
        table("operator|axis|speed-up (our time)|our share of its extra memory|share of the bandwidth", rows)
    )
