"""The orders in which kernels add: one by one, in pairs, and in blocks of vector lanes."""

import math
from collections import namedtuple

import numpy as np

LANES, BLOCK = 16, 256

# Both work along the last axis, in the dtype that they are given.
Summation = namedtuple("Summation", "total scan")


def chunks(rows, size):
    """Splits the last axis, padding with -0, which changes no sum."""
    *outer, length = rows.shape
    padding = np.full((*outer, -length % size), -0.0, rows.dtype)
    return np.concatenate([rows, padding], -1).reshape(*outer, -(-length // size), size)


def sequential_scan(rows):
    return np.add.accumulate(rows, -1, dtype=rows.dtype)


def sequential_total(rows):
    return sequential_scan(rows)[..., -1]


def pairwise_scan(rows):
    rows, step = rows.copy(), 1
    while step < rows.shape[-1]:
        rows[..., step:] = rows[..., step:] + rows[..., :-step]
        step *= 2
    return rows


def pairwise_total(rows):
    while rows.shape[-1] > 1:
        pairs = chunks(rows, 2)
        rows = pairs[..., 0] + pairs[..., 1]
    return rows[..., 0]


def blocked_scan(rows):
    if rows.shape[-1] <= LANES:
        return sequential_scan(rows)
    blocks = sequential_scan(chunks(rows, LANES))
    blocks[..., 1:, :] += blocked_scan(blocks[..., :-1, -1])[..., None]
    return blocks.reshape(*rows.shape[:-1], math.prod(blocks.shape[-2:]))[..., : rows.shape[-1]]


def blocked_total(rows):
    if rows.shape[-1] > BLOCK:
        return sequential_total(blocked_total(chunks(rows, BLOCK)))
    return pairwise_total(sequential_total(chunks(rows, LANES).swapaxes(-1, -2)))


SEQUENTIAL = Summation(sequential_total, sequential_scan)
PAIRWISE = Summation(pairwise_total, pairwise_scan)
BLOCKED = Summation(blocked_total, blocked_scan)
