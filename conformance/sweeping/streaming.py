"""A target's results for every float32, a block at a time.

Sending 2³² inputs and results through a socket would take longer than all the rest. So workers make their
own inputs and write into shared memory, while the blocks before are being judged.
"""

from __future__ import annotations

import math
import tempfile
import textwrap
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from conformance.adapters.launch import PACKAGE
from conformance.adapters.program import Program, lines
from conformance.calls import Call
from conformance.cases import Sample
from conformance.references.formats import Array
from conformance.sweeping.functions import Function
from conformance.sweeping.points import bits_of
from conformance.targets import Target
from conformance.workers import Worker

BLOCK = 2**18  # consecutive bit patterns in one call of the target
BLOCKS = 2**32 // BLOCK
_SLAB = 16  # blocks in one request
_GOLDEN = (5**0.5 - 1) / 2


class Stopped(Exception):
    """The target raised, crashed or hung part of the way."""


def _run_ranges(worker: Worker, program: Program, slab: int, starts: Array) -> Array:
    status, result = worker.run_program(program, {"slab": np.array(slab), "starts": starts}, patience=_SLAB)
    if status != "returned":
        raise Stopped(f"{status} on inputs from {starts[:1].view(np.float32)[0]}: {result}")
    return result


def _over_ranges(program: Program, call: Call, swept: str, path: str, shape: tuple[int, ...]) -> Program:
    """The same program, as the function of an `adapters.ranges.Ranges`."""
    fixed = (
        f"{name} = np.full({BLOCK}, {bits_of(array)[0]}, np.uint32).view(np.float32)"
        for name, array in Sample(call).values.items()
        if name != swept
    )
    definitions = lines(
        program.definitions,
        *fixed,
        f"def on_block({swept}):",
        textwrap.indent(lines(program.body, "return got"), "    "),
        f"from {PACKAGE}.ranges import Ranges",
        f"ranges = Ranges(on_block, {BLOCK}, {path!r}, {shape})",
    )
    body = "got = ranges(int(slab), starts)"
    return program._replace(definitions=definitions, body=body, arguments="slab, starts", probe="")


def stream(
    function: Function, target: Target, workers: Sequence[Worker], blocks: Sequence[int]
) -> Iterator[tuple[int, list[Array]]]:
    """Each block's first bit pattern and its outputs, which last until the next block is asked for.

    An output that is the same throughout has one element.
    """
    call, dtypes = function.call(function.zeros(BLOCK)), function.dtypes
    slabs = len(workers) + 2  # one is being judged, and one waits for the first worker to be free
    shape = (slabs, _SLAB, len(dtypes), BLOCK * max(dtype.itemsize for dtype in dtypes))
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    with tempfile.NamedTemporaryFile() as file, ThreadPoolExecutor(len(workers)) as pool:
        file.truncate(math.prod(shape))
        shared = np.asarray(np.memmap(file.name, np.uint8, "r", shape=shape))
        plain = workers[0].program(target, call.operator.name, call.params, Sample(call).values, call.wrt)
        program = _over_ranges(plain, call, function.swept[0], file.name, shape)

        def fill(slab: int, starts: Array) -> Array:
            worker = idle.get()
            try:
                return _run_ranges(worker, program, slab, starts)
            finally:
                idle.put(worker)

        def filled(slab: int, starts: Array, answer: Future[Array]) -> Iterator[tuple[int, list[Array]]]:
            for start, memory, is_constant in zip(starts, shared[slab], answer.result(), strict=False):
                outputs = zip(memory, dtypes, is_constant, strict=True)
                yield int(start), [data.view(dtype)[: 1 if same else BLOCK] for data, dtype, same in outputs]

        # Stretches that are quick to judge and those that are slow take turns, so that nobody waits long.
        firsts = sorted(range(0, len(blocks), _SLAB), key=lambda first: first // _SLAB * _GOLDEN % 1)
        pending: deque[tuple[int, Array, Future[Array]]] = deque()
        try:
            for turn, first in enumerate(firsts):
                starts = np.array(blocks[first : first + _SLAB], np.uint32) * np.uint32(BLOCK)
                pending.append((turn % slabs, starts, pool.submit(fill, turn % slabs, starts)))
                if len(pending) == slabs:
                    yield from filled(*pending.popleft())
            while pending:
                yield from filled(*pending.popleft())
        except BaseException:  # or Ctrl-C would wait for a worker that hangs
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()
            raise
