"""`check` on real GPU kernels. `make gpu-check` runs this file where there is a card."""

import os
import subprocess
import sys

import card_kernels
import pytest
import torch

import conformance

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SUM = {"ndim": 2, "params": {"axis": -1}}


@pytest.mark.parametrize(
    ("name", "operator", "options", "cause"),
    [
        ("softmax", "softmax", {"ndim": 2, "dtype": ["float32", "bfloat16"]}, None),
        ("softmax_padded_with_zero", "softmax", {"ndim": 2}, "mishandled-tail"),
        ("softmax_of_dense_rows", "softmax", {"ndim": 2}, "wrong-strides"),
        ("softmax_on_a_capped_grid", "softmax", {"ndim": 2}, "unwritten-output"),
        ("atomic_sum", "sum", SUM, None),
        ("sum_without_tail", "sum", SUM, "dropped-tail"),
        ("sum_into_fresh_memory", "sum", SUM, "uninitialised-memory"),
    ],
)
def test_triton_and_cuda_kernels(name, operator, options, cause):
    found = conformance.check(getattr(card_kernels, name), operator, **options)
    print(found, f"{found.results.seconds} s", sep="\n")
    assert next((each.cause for each in found.failures), None) == cause


def test_autograd_on_the_card():
    def layer_norm(x, weight, bias, eps):
        return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, eps)

    found = conformance.check(layer_norm, "layer_norm", device="cuda", dtype="bfloat16", backward=True)
    print(found, f"{found.results.seconds} s", sep="\n")
    found.require()


def test_jax_on_the_card():
    import jax

    found = conformance.check(
        jax.jit(lambda x: jax.nn.softmax(x)), "softmax", device="cuda", ndim=2, backward=False
    )
    found.require()


def test_the_command_starts_cuda_in_its_fork():
    words = ["check", f"{card_kernels.__file__}:softmax_of_dense_rows", "--as", "softmax", "--ndim", "2"]
    done = subprocess.run([sys.executable, "-m", "conformance", *words], capture_output=True, text=True)
    assert done.returncode == 1 and "wrong-strides" in done.stdout, done.stdout + done.stderr
