"""Side-by-side timing: the contenders take turns, and each keeps its best time."""

import time
import tracemalloc
from collections.abc import Callable

Clock = Callable[[], float]


def best_times(
    *contenders: Callable[[], object], rounds: int = 5, clock: Clock = time.perf_counter
) -> list[float]:
    for contender in contenders:  # compile and warm up
        contender()
    times = [[_seconds(contender, clock) for contender in contenders] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def _seconds(action: Callable[[], object], clock: Clock) -> float:
    time.sleep(0.02)  # the last contender's threads may still be spinning
    start = clock()
    action()
    return clock() - start


def peak_megabytes(action: Callable[[], object]) -> float:
    """NumPy and Numba both report their arrays to tracemalloc."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def table(header: str, rows: list[list[str]]) -> str:
    columns = header.split("|")
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])
