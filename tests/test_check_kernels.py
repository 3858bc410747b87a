"""Some of the benchmark's kernels: one for each way in which `check` catches a fault or excuses rounding."""

import pytest
from corpus import KERNELS
from corpus.causes import RIGHT_CAUSES

from conformance import check


def checked(name, dtype, rows=None, **options):
    kernel = KERNELS[name]
    limits = {"shape": (None, rows)} if rows else {}
    return check(kernel.function, kernel.operator, dtype=dtype, **kernel.options | limits | options)


@pytest.mark.parametrize(
    ("name", "dtype", "rows"),
    [
        ("sum/vector-loads-drop-tail", "float32", None),
        ("sum/bfloat16-atomic-adds", "bfloat16", None),
        ("sum/truncating-store", "bfloat16", None),
        ("sum/unit-stride", "float32", None),
        ("mean/padding-in-divisor", "bfloat16", None),
        ("mean/backward-divides-by-all-elements", "float32", None),
        ("max/starts-at-lowest-half", "bfloat16", None),
        ("var/one-pass", "bfloat16", None),
        ("std/stray-epsilon", "float32", None),
        ("vector_norm/block-norms-added", "float32", None),
        ("softmax/online-masked-first-block", "float32", None),
        ("rms_norm/squares-in-float16", "bfloat16", None),
        ("rms_norm/backward-lacks-eps", "float32", 4096),
        ("layer_norm/unbiased", "bfloat16", 8192),
        ("layer_norm/rsqrt-estimate", "float32", 8192),
        ("layer_norm/one-pass", "float32", 4096),
        ("attention/truncating-store", "bfloat16", None),
        ("attention/scale-from-padded-width", "float32", None),
    ],
)
def test_a_fault_is_caught_with_its_cause(name, dtype, rows):
    options = {} if "backward" in name else {"backward": False}
    assert checked(name, dtype, rows, **options).failures[0].cause in RIGHT_CAUSES[KERNELS[name].kind]


@pytest.mark.parametrize(
    ("name", "dtype", "rows"),
    [
        ("sum/kahan", "float32", None),
        ("layer_norm/welford", "float32", 4096),
        ("rms_norm/rounded-before-weight", "bfloat16", 8192),
        ("softmax/online", "float32", None),
        ("attention/flash", "bfloat16", None),
    ],
)
def test_a_sound_kernel_passes(name, dtype, rows):
    checked(name, dtype, rows).require()


@pytest.mark.parametrize("seed", [11, 12])
def test_the_patterns_meet_both_values_of_a_switch(seed):
    found = checked("attention/causal-fills-minus-1e4", "float32", seed=seed, backward=False)
    assert found.failures[0].cause == "finite-mask"
