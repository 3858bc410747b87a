"""Ways to a row's mean and its sum of squared deviations, shared by the variances and the norms."""

import numba
import numpy as np

from .device import BF16, BLOCK, Array, blocks, padded, row_mean, row_sum, running_sum, through


@numba.guvectorize("void(f4[:], i8, f4[:], f4[:])", "(n),()->(),()")
def _welford(x: Array, count: int, mean: Array, squares: Array) -> None:
    mean[0] = squares[0] = 0
    for i in range(count):
        delta = x[i] - mean[0]
        mean[0] += delta / np.float32(i + 1)
        squares[0] += delta * (x[i] - mean[0])


def _welford_in_lanes(x: Array, cross_term: bool, lanes: int = 32) -> tuple[Array, Array]:
    counts = (x.shape[-1] - np.arange(lanes) + lanes - 1) // lanes
    mean, squares = _welford(blocks(x, lanes).swapaxes(-1, -2), counts)
    count = counts.astype(np.float32)
    while lanes := lanes // 2:  # Chan's merge, as in a warp shuffle
        total = count[:lanes] + count[lanes:]
        share = count[lanes:] / np.maximum(total, 1)
        delta = mean[..., lanes:] - mean[..., :lanes]
        squares = squares[..., :lanes] + squares[..., lanes:]
        if cross_term:
            squares += delta * delta * (count[:lanes] * share)
        mean, count = mean[..., :lanes] + delta * share, total
    return mean, squares


def moments(x: Array, switch: str) -> tuple[Array, Array]:
    """Both keep the last axis. A switch that is not about them gives two passes."""
    n = x.shape[-1]
    mean = row_mean(x)
    match switch:
        case "welford":
            mean, squares = _welford(x, n)
            return mean[..., None], squares[..., None]
        case "welford-in-lanes" | "merge-without-cross-term":
            return _welford_in_lanes(x, cross_term=switch == "welford-in-lanes")
        case "one-pass":
            return mean, (row_mean(x * x) - mean * mean) * n
        case "one-pass-clamped":
            return mean, np.maximum(row_mean(x * x) - mean * mean, 0) * n
        case "padding-in-variance":
            return mean, row_sum(np.square(padded(x) - mean))
        case "padding-in-divisor":
            mean = row_sum(x) / (n + -n % BLOCK)
        case "mean-in-bfloat16":
            mean = through(mean, BF16)
        case "squares-summed-in-bfloat16":
            return mean, running_sum(np.square(x - mean), BF16)
    return mean, row_sum(np.square(x - mean))
