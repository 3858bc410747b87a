"""`reference` for float64 `var` against python-flint."""

import numpy as np
from flint import arb, ctx
from timing import best_times, table

import conformance


def flint_var(rows: np.ndarray) -> np.ndarray:
    results = []
    with ctx.workprec(128):
        for row in rows.tolist():
            values = list(map(arb, row))
            mean = sum(values) / len(values)
            deviations = [value - mean for value in values]
            results.append(float((sum(each * each for each in deviations) / len(values)).mid().fmpq()))
    return np.array(results)


def contest(shape: tuple[int, int]) -> list[str]:
    x = np.random.default_rng(0).normal(1000, 1, shape)
    assert np.array_equal(conformance.reference("var", x, axis=1), flint_var(x))
    ours, theirs = best_times(lambda: conformance.reference("var", x, axis=1), lambda: flint_var(x), rounds=3)
    return [
        "×".join(map(str, shape)),
        f"{1e9 * ours / x.size:.1f}",
        f"{1e9 * theirs / x.size:.0f}",
        f"{theirs / ours:.0f}×",
    ]


if __name__ == "__main__":
    print("reference for float64 var, one thread each\n")
    rows = [contest(shape) for shape in ((10, 1000), (100, 1000), (1, 10**6), (4096, 1024), (10**5, 10))]
    print(table("shape|ours, ns per element|python-flint|speed-up", rows))
