"""Convolution, pooling and resizing."""

from __future__ import annotations

from typing import Any

from conformance.auditing.translation.steps import Rule, Step, refuse, step
from conformance.references.operators import convolution


def _pair(values: Any, first: int | None = None) -> tuple[int, ...]:
    """One value serves both axes, unless the first axis is one that we added."""
    values = [values] if isinstance(values, int) else list(values)
    return (values[0] if first is None else first, values[-1])


def _convolution(a: Any) -> Step:
    rank = a.weight.ndim - 2
    if rank > 2:
        refuse("it has three spatial axes")

    def planar(x: Any) -> Any:
        return x.unsqueeze(2) if rank == 1 and x is not None else x

    params: dict[str, Any] = {
        name: _pair(getattr(a, name), plain if rank == 1 else None)
        for name, plain in (("stride", 1), ("padding", 0), ("dilation", 1))
    }
    params["groups"] = a.groups
    x, weight = planar(a.input), planar(a.weight)
    if not hasattr(a, "grad_output"):
        y = planar(a.result)
        params |= {"size": tuple(y.shape[2:])} if a.transposed else {}
        operator = convolution.conv_transpose2d if a.transposed else "conv2d"
        return step(operator, x, weight, bias=a.bias, **params).giving(y)
    wanted = (each if is_wanted else None for each, is_wanted in zip(a.results, a.output_mask, strict=True))
    of_x, of_weight, of_bias = wanted
    if a.transposed:
        found = step(convolution.conv_transpose2d_backward, planar(a.grad_output), x, weight, **params)
        return found.giving(planar(of_x), planar(of_weight), of_bias)
    gradients = [planar(of_x), planar(of_weight), *[of_bias] * (of_bias is not None)]
    bias = None if of_bias is None else of_bias.new_zeros(of_bias.shape)
    return step("conv2d", x, weight, bias=bias, **params).pulling(planar(a.grad_output), *gradients)


def _batched(x: Any) -> Any:
    return x if x.ndim == 4 else x[None]


def _max_pool(a: Any) -> Step:
    is_backward = hasattr(a, "grad_output")
    return step(
        convolution.max_pool2d_backward if is_backward else convolution.max_pool2d,
        *map(_batched, (a.grad_output, a.indices) if is_backward else (a.self,)),
        size=tuple(a.result.shape[-2:]),
        kernel=_pair(a.kernel_size),
        stride=_pair(a.stride or a.kernel_size),
        padding=_pair(a.padding),
        dilation=_pair(a.dilation),
    ).giving(_batched(a.result))


def _either_way(a: Any, forward: Step) -> Step:
    return forward.pulling(a.grad_output) if hasattr(a, "grad_output") else forward


def _average_pool(a: Any) -> Step:
    if a.divisor_override is not None:
        refuse("it has a divisor_override")
    sizes = {"kernel_size": a.kernel_size, "stride": a.stride or a.kernel_size, "padding": a.padding}
    params = {name: _pair(values) for name, values in sizes.items()}
    return _either_way(
        a, step("avg_pool2d", a.self, ceil_mode=a.ceil_mode, count_include_pad=a.count_include_pad, **params)
    )


def _adaptive_pool(a: Any) -> Step:
    pooled = getattr(a, "grad_output", a.result)
    kernel, rests = zip(*map(divmod, a.self.shape[-2:], pooled.shape[-2:]), strict=True)
    if any(rests):
        refuse("its windows have unequal sizes")
    return _either_way(a, step("avg_pool2d", a.self, kernel_size=kernel))


def _resize(operator: str, **params: Any) -> Rule:
    def rule(a: Any) -> Step:
        x = a.result.new_zeros(a.result.shape) if hasattr(a, "grad_output") else a.self
        grid = {"align_corners": a.align_corners} if hasattr(a, "align_corners") else {}
        factors = zip((a.scales_h, a.scales_w), x.shape[-2:], a.output_size, strict=True)
        if not grid.get("align_corners") and any(each and each * old != new for each, old, new in factors):
            refuse("its scale_factor does not give a whole size")
        return _either_way(a, step(operator, x, size=tuple(a.output_size), **grid, **params))

    return rule


_BOTH_WAYS: dict[str, Rule] = {
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _average_pool,
    "_adaptive_avg_pool2d": _adaptive_pool,
    "upsample_nearest2d": _resize("resize_nearest"),
    "upsample_bilinear2d": _resize("resize_linear"),
    "_upsample_bilinear2d_aa": _resize("resize_linear", antialias=True),
}

RULES = {f"{name}{way}": rule for name, rule in _BOTH_WAYS.items() for way in ("", "_backward")}
