"""`judge` against upcasting to float64 in PyTorch and calling `assert_close`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timing import best_times, peak_megabytes, table

import conformance
from conformance.references.cpu.threads import thread_count

LARGE = [
    ((16384, 1024), 1),
    ((16384, 1024), 0),
    ((256, 256, 256), 1),
    ((2**24,), 0),
    ((2**21, 8), 1),
    ((2**21, 8), 0),
]
SMALL = [((32, 100), 1)]


class Job(NamedTuple):
    operator: str
    params: dict[str, Any]
    compute: Callable[..., torch.Tensor]
    inputs: int = 1


def _normalize(x: torch.Tensor, axis: int) -> torch.Tensor:
    if axis == x.ndim - 1:
        return F.layer_norm(x, x.shape[-1:], eps=1e-5)
    variance, mean = torch.var_mean(x, axis, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + 1e-5)


def jobs(shape: tuple[int, ...], axis: int) -> Iterator[Job]:
    along, length = {"axis": axis}, shape[axis]
    yield Job("sum", along, lambda x: x.sum(axis))
    yield Job("mean", along, lambda x: x.mean(axis))
    yield Job("var", along, lambda x: x.var(axis, correction=0))
    yield Job("std", along, lambda x: x.std(axis, correction=0))
    yield Job("average", along, lambda x, w: (x * w).sum(axis) / w.sum(axis), 2)
    yield Job("normalize", {**along, "eps": 1e-5}, lambda x: _normalize(x, axis))
    yield Job("cosine_similarity", {**along, "eps": 1e-8}, lambda x, y: F.cosine_similarity(x, y, axis), 2)
    yield Job("cumsum", along, lambda x: x.cumsum(axis))
    yield Job("sort", along, lambda x: x.sort(axis).values)
    yield Job(
        "slice", {**along, "rel_start": 0.25}, lambda x: x.narrow(axis, length // 4, length - length // 4)
    )
    if axis == len(shape) - 1 and len(shape) == 2 and length > 8:
        yield Job("round", {"decimals": 2}, lambda x: x.round(decimals=2))
        yield Job("matmul", {}, lambda x, y: x @ y, 2)


def contest(job: Job, shape: tuple[int, ...], rounds: int) -> tuple[float, float, float]:
    inputs = [torch.randn(shape), torch.rand((shape[-1], 256) if job.operator == "matmul" else shape)][
        : job.inputs
    ]
    output = job.compute(*inputs)
    positional, named = (inputs[:1], {"weights": inputs[1]}) if job.operator == "average" else (inputs, {})

    def ours() -> None:
        verdict = conformance.judge(job.operator, *positional, output=output, **named, **job.params)
        assert verdict.passed, (job, verdict)

    def theirs() -> None:
        with contextlib.suppress(AssertionError):  # its default tolerance refuses some sound results
            torch.testing.assert_close(output, job.compute(*(each.double() for each in inputs)).float())

    our_time, their_time = best_times(ours, theirs, rounds=rounds)
    return our_time, their_time, peak_megabytes(ours)


def main(operators: list[str]) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(thread_count())
    cells: dict[str, dict[int, str]] = {}
    memory: dict[str, float] = {}
    for column, (shape, axis) in enumerate(LARGE + SMALL):
        for job in jobs(shape, axis):
            if job.operator in operators or not operators:
                ours, theirs, peak = contest(job, shape, rounds=30 if (shape, axis) in SMALL else 3)
                cells.setdefault(job.operator, {})[column] = f"{theirs / ours:.1f}× ({1000 * ours:.3g} ms)"
                memory[job.operator] = max(peak, memory.get(job.operator, 0))
    layouts = ["×".join(map(str, shape)) + f", axis {axis}" for shape, axis in LARGE + SMALL]
    rows = [
        [name, *(row.get(column, "") for column in range(len(layouts))), f"{memory[name]:.0f} MB"]
        for name, row in cells.items()
    ]
    print(f"judge on float32, {thread_count()} threads each: speed-up (our time)\n")
    print(table("|".join(["operator", *layouts, "peak memory"]), rows))


if __name__ == "__main__":
    main(sys.argv[1:])
