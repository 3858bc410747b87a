"""Sound and faulty kernels, written from what Triton and CUDA kernels and their ports get wrong."""

from . import attention, in_jax, in_torch, matmul, norms, reductions, softmax

_FAMILIES = (reductions, norms, softmax, matmul, attention, in_torch, in_jax)
KERNELS = {kernel.name: kernel for family in _FAMILIES for kernel in family.KERNELS}
