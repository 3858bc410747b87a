"""The table of docs/figures.md: every command and public function, and `judge` on many shapes of input.

It takes about four minutes on two quiet cores.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

from commands import COMMANDS, costs
from timing import best_times, peak_megabytes, table

HEADER = "Job|Cold|Small|Usual|Ten times|Memory|Against the upcast|Its worst"
SMALL, USUAL = 4000, 10**6


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.0009995 else (1e6, "µs")
    return f"{seconds * scale:.{int(seconds * scale < 9.95)}f} {unit}"


def command_rows(cpu_time: bool) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, command in COMMANDS.items():
            found = costs(Path(folder), command)
            cold, small, large = [
                *(_duration(each.cpu_seconds if cpu_time else each.seconds) for each in found),
                "",
            ][:3]
            yield [name, cold, small, "", large, f"{found[-1].megabytes:.0f} MB", "", ""]


def shape_rows(cpu_time: bool) -> Iterator[list[str]]:
    # Only now, since a new process's peak memory starts from its parent's.
    import torch
    from shapes import OPERATORS, SHAPES, contenders

    from conformance.references.cpu.threads import thread_count

    torch.set_num_threads(thread_count())
    clock = time.process_time if cpu_time else time.perf_counter
    for label, shape in SHAPES.items():
        times, ratios, peaks = [], {}, []
        for name in OPERATORS:
            small, usual = (
                min(timeit.repeat(contenders(name, shape, size)[0], timer=clock, number=1, repeat=repeats))
                for size, repeats in ((SMALL, 10), (USUAL, 3))
            )
            ours, upcast = contenders(name, shape, 10 * USUAL)
            large, theirs = best_times(ours, upcast, rounds=2, clock=clock)
            times.append((small, usual, large))
            ratios[name] = theirs / large
            peaks.append(peak_megabytes(ours))
        worst = min(ratios, key=ratios.__getitem__)
        yield [
            f"`{shape.function}`: {label}",
            "",
            *(_duration(statistics.mean(column)) for column in zip(*times, strict=True)),
            f"{max(peaks):.0f} MB",
            f"{statistics.median(ratios.values()):.1f}×",
            f"{ratios[worst]:.1f}× `{worst}`",
        ]


if __name__ == "__main__":
    parts = {"commands": command_rows, "shapes": shape_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="only these rows")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; set the threads to 1")
    options = parser.parse_args()
    chosen = [parts[options.only]] if options.only else parts.values()
    print(table(HEADER, [row for rows in chosen for row in rows(options.cpu_time)]))
