"""`judge` for every operator, or those named, against what users do now.

That is: upcast to float64, run the library's operator, and call `assert_allclose` in NumPy or
`assert_close` in PyTorch. The quicker library counts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from calls import typical
from timing import table

import conformance
from conformance.adapters import for_numpy, for_torch
from conformance.adapters.binding import Call, Operand, Unsupported
from conformance.adapters.program import Adapter
from conformance.catalogue import OPERATORS, operator_named
from conformance.declarations import Operator
from conformance.references.cpu.threads import thread_count

Action = Callable[[], object]

_LEAST_TIME = 0.004  # seconds, for which a quick call is repeated
_ROUNDS = 3
# Wide enough to pass, so that no time goes into writing a message.
_CLOSE = {"rtol": 1e-2, "atol": 1.0, "equal_nan": True}


class Result(NamedTuple):
    ours: float
    theirs: float
    library: str

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def _function(adapter: Adapter, name: str, arrays: dict[str, Any], params: dict[str, Any]) -> Any:
    """The operator in the adapter's library, as a function of its arrays."""
    operands = {each: Operand(array.dtype.name, array.shape) for each, array in arrays.items()}
    call = Call(name, params, dict(operands))
    program, scope = adapter.program(call, adapter.bind(call)), {}  # type: ignore[var-annotated]
    exec(f"{program.imports}\n{program.definitions}", scope)
    return scope["f"]


def _parts(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def _in_numpy(function: Any, arrays: list[Any], output: tuple[Any, ...]) -> Action:
    def upcast() -> None:
        true = function(*(each.astype(np.float64) if each.dtype == np.float32 else each for each in arrays))
        for got, part in zip(output, _parts(true), strict=True):
            np.testing.assert_allclose(got, part, **_CLOSE)  # type: ignore[call-overload]

    return upcast


def _in_torch(function: Any, arrays: list[Any], output: tuple[Any, ...]) -> Action:
    tensors, output = [*map(torch.from_numpy, arrays)], tuple(map(torch.from_numpy, output))

    def upcast() -> None:
        true = function(*(each.double() if each.dtype == torch.float32 else each for each in tensors))
        for got, part in zip(output, _parts(true), strict=True):
            torch.testing.assert_close(got, part.to(got.dtype), **_CLOSE)  # type: ignore[arg-type]

    return upcast


def _best(actions: list[Action], clock: Callable[[], float]) -> list[float]:
    """They take turns. One that is far behind the best of the baselines drops out."""

    def seconds(action: Action, repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            action()
        return (clock() - start) / repeats

    actions[0]()  # compiles
    times = [seconds(action, 1) for action in actions]
    for _ in range(_ROUNDS):
        for n, action in enumerate(actions):
            if n == 0 or times[n] < max(2 * min(times[1:]), _LEAST_TIME):
                times[n] = min(times[n], seconds(action, int(_LEAST_TIME / times[n]) + 1))
    return times


def contest(operator: Operator, large: bool, clock: Callable[[], float]) -> Result:
    arguments = typical(operator, large=large)
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    params = {name: value for name, value in arguments.items() if name not in arrays}
    wide = {
        name: each.astype(np.float64) if each.dtype == np.float32 else each for name, each in arrays.items()
    }
    inputs = [arguments.pop(name) for name in operator.inputs]
    libraries = (
        ("PyTorch", for_torch.ADAPTER, _in_torch, torch.from_numpy),
        ("NumPy", for_numpy.ADAPTER, _in_numpy, np.asarray),
    )

    def ours() -> conformance.Verdict:
        return conformance.judge(operator.name, *inputs, output=given, **arguments)

    # The answer is a library's own in float32, or else the correctly rounded one.
    functions = {}
    answers: list[Callable[[], Any]] = []
    for library, adapter, upcast, load in libraries:
        with suppress(Unsupported):
            in_float64 = params if arrays else params | {"dtype": "float64"}
            functions[library] = upcast, _function(adapter, operator.name, wide, in_float64)
        with suppress(Unsupported):
            own = _function(adapter, operator.name, arrays, params)
            answers.append(lambda own=own, load=load: own(*map(load, arrays.values())))  # type: ignore[misc]
    if operator.name == "quantize":  # no library has it for float64
        functions["NumPy"] = _in_numpy, lambda x: np.clip(np.rint(x / params["scale"]), -128, 127)
    for answer in (*answers, lambda: conformance.reference(operator.name, *inputs, **arguments)):
        output = tuple(map(np.asarray, _parts(answer())))
        given = output if len(output) > 1 else output[0]
        if ours().grade in ("exact", "accurate"):
            break
    baselines = [upcast(function, [*arrays.values()], output) for upcast, function in functions.values()]
    our_time, *times = _best([ours, *baselines], clock)
    return Result(our_time, *min(zip(times, functions, strict=True)))


def _summary(size: str, results: dict[str, Result]) -> str:
    ratios = {name: each.ratio for name, each in results.items()}
    slower = sorted((name for name in ratios if ratios[name] < 1), key=ratios.__getitem__)
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"{size}: median {statistics.median(ratios.values()):.1f}×, worst {ratios[worst]:.2f}× ({worst}). "
        f"Slower than the upcast: {', '.join(slower) or 'none'}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=sorted(OPERATORS))
    parser.add_argument("--size", choices=("small", "large"), help="only this one")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; set the threads to 1")
    options = parser.parse_args()
    torch.set_num_threads(thread_count())
    clock = time.thread_time if options.cpu_time else time.perf_counter
    sizes = [options.size] if options.size else ["small", "large"]
    results = {
        size: {name: contest(operator_named(name), size == "large", clock) for name in options.operators}
        for size in sizes
    }

    def cells(size: str, result: Result) -> list[str]:
        scale, unit = (1e3, "ms") if size == "large" else (1e6, "µs")
        ours, theirs = (f"{scale * each:.{int(scale * each < 100)}f} {unit}" for each in result[:2])
        return [f"{result.ratio:.{1 + (result.ratio < 1)}f}×", ours, f"{theirs} ({result.library})"]

    rows = [
        [name, *(cell for size in sizes for cell in cells(size, results[size][name]))]
        for name in options.operators
    ]
    print(f"judge on float32, with {thread_count()} threads each\n")
    print(table("|".join(["operator", *(f"{size}|judge|upcast" for size in sizes)]), rows), end="\n\n")
    print(*(_summary(size, results[size]) for size in sizes), sep="\n")


if __name__ == "__main__":
    main()
