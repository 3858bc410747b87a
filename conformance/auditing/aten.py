"""One call of an ATen operator, as PyTorch's dispatcher sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves

from conformance.calls import leaves, mapped

Tensor: TypeAlias = Any

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# Their schemas hide from autograd that they share their input's memory.
_UNDECLARED_VIEWS = frozenset(["_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"])


def tensors_in(nested: Any) -> Iterator[Tensor]:
    return (each for each in leaves(nested) if isinstance(each, torch.Tensor))


def floats_in(nested: Any) -> Iterator[Tensor]:
    return (each for each in tensors_in(nested) if each.is_floating_point())


def tensors_within(given: Any) -> Iterator[Tensor]:
    """Of what a module takes or returns, which may hold mappings and dataclasses too."""
    for each in tree_leaves(given):
        if isinstance(each, torch.Tensor):
            yield each
        elif is_dataclass(each):
            yield from tensors_within([getattr(each, field.name, None) for field in fields(each)])


def floats_within(given: Any) -> Iterator[Tensor]:
    return (each for each in tensors_within(given) if each.is_floating_point())


def is_plain(kind: Any) -> bool:
    """A subclass that has its own dispatch only wraps other tensors."""
    return kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def is_dense(tensor: Tensor) -> bool:
    """Whether its values lie in a storage, at its strides."""
    is_odd = tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.is_neg()
    is_odd = is_odd or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.layout is torch.strided and is_plain(type(tensor)) and not is_odd


def is_composite(operator: Any) -> bool:
    """In C++. The overload's own method also counts kernels in Python, on which `_op_dk` crashes."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    return bool(has_kernel(COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU))


@cache
def _defaults(operator: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in operator._schema.arguments}


@cache
def _declared_writes(operator: Any) -> tuple[str, ...]:
    arguments = operator._schema.arguments
    return tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write)


@dataclass(eq=False)
class AtenCall:
    operator: Any  # an overload, such as torch.ops.aten.add_.Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """Such as "add", in place or not. An operator from outside ATen keeps its namespace."""
        return str(self.operator._schema.name).removeprefix("aten::").removesuffix("_")

    @cached_property
    def named(self) -> dict[str, Any]:
        """Every argument, by its name in the schema."""
        defaults = _defaults(self.operator)
        return defaults | dict(zip(defaults, self.args, strict=False)) | self.kwargs

    @cached_property
    def tensors(self) -> list[Tensor]:
        return list(tensors_in([self.args, list(self.kwargs.values())]))

    @property
    def is_view(self) -> bool:
        """Whether it only describes the same memory in another way."""
        is_declared = self.operator.is_view or torch.Tag.inplace_view in self.operator.tags
        return bool(is_declared or self.name in _UNDECLARED_VIEWS)

    @property
    def is_random(self) -> bool:
        may_draw = torch.Tag.nondeterministic_seeded in self.operator.tags
        return may_draw and self.named.get("dropout_p") != 0

    @cached_property
    def written(self) -> list[Tensor]:
        """Batch norm updates its running statistics, though its schema does not say so."""
        names = _declared_writes(self.operator)
        if self.named.get("training"):
            names = tuple({*names, "running_mean", "running_var"})
        return [] if self.is_view else list(tensors_in([self.named.get(name) for name in names]))

    def run(self) -> Any:
        return self.operator(*self.args, **self.kwargs)

    def with_arguments(self, change: Callable[[Any], Any]) -> AtenCall:
        """`change` gets each argument, and each element of a list."""
        kwargs = {name: mapped(change, value) for name, value in self.kwargs.items()}
        return replace(self, args=mapped(change, self.args), kwargs=kwargs)

    def preserved(self) -> AtenCall:
        """With copies of what it is about to overwrite."""
        copies = {id(each): each.clone() for each in self.written}
        return self.with_arguments(lambda each: copies.get(id(each), each)) if copies else self
