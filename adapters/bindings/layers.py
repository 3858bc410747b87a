"""Normalisation, distances, products and losses."""

import math
from dataclasses import replace

from ..binding import Binder, Binding, Call, Native, Source, absent, literal, resolve_axes
from .axes import TORCH_NAMES, single_axis

_NORMS = "l2_normalize layer_norm rms_norm group_norm instance_norm batch_norm"
_LOSSES = "cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div mse_loss huber_loss"


def _scipy_cdist(scipy: str, dtypes: tuple[str, ...]) -> Binder:
    native = Native(f"{scipy}.spatial.distance.cdist", dtypes=dtypes)

    def bind(call: Call) -> Binding:
        if any(len(call.array(name).shape) != 2 for name in call.inputs):
            native.refuse("batches")
        p = call.params.get("p", 2)
        if p <= 0:
            native.refuse(f"p={p}")
        return native.bind(call, {"metric": "minkowski", "p": p} if "p" in call.params else {})

    return bind


def _scipy_softmax(scipy: str) -> Binder:
    def bind(call: Call) -> Binding:
        native, shape = Native(f"{scipy}.special.{call.operator}", floats_only=True), call.array().shape
        if any(shape[axis] == 0 for axis in resolve_axes(call.params.get("axis"), len(shape))):
            native.refuse("empty axis")
        return native(call)

    return bind


def _numpy_like(library: str, scipy: str) -> dict[str, Binder]:
    return {
        **absent(library, f"{_NORMS} {_LOSSES} pairwise_distance conv2d attention"),
        "cdist": _scipy_cdist(scipy, ("float64",)),  # it widens every other dtype
        "log_softmax": _scipy_softmax(scipy),
        "softmax": _scipy_softmax(scipy),
    }


NUMPY = _numpy_like("numpy", "scipy")
CUPY = _numpy_like("cupy", "cupyx.scipy")


def _functional(name: str, **renames: str) -> Native:
    return Native(f"F.{name}", {**TORCH_NAMES, **renames}, floats_only=True)


def _torch_trailing_norm(call: Call) -> Binding:
    """These normalise the last axes, so others are moved there and back."""
    native, shape = _functional(call.operator), call.array().shape
    axes = tuple(sorted(resolve_axes(call.params.get("axis", -1), len(shape))))
    if not axes:
        native.refuse("empty tuple of axes")
    last = tuple(range(len(shape) - len(axes), len(shape)))
    there, back = ("", "") if axes == last else (f".movedim({axes}, {last})", f".movedim({last}, {axes})")
    extents = literal(tuple(shape[axis] for axis in axes))
    return replace(native, suffix=back).bind(call, call.but("axis"), [f"x{there}", extents])


def _torch_batch_norm(call: Call) -> Binding:
    needs = {"running_mean": None, "running_var": None, "training": True}
    native = replace(_functional("batch_norm"), needs={k: v for k, v in needs.items() if not call.has(k)})
    if not (call.has("running_mean") and call.params.get("training", True)):
        return native(call)
    # PyTorch updates the running statistics in place.
    copies = {f"running_{name}": Source(f"({name} := running_{name}.clone())") for name in ("mean", "var")}
    y = native.bind(call, {**call.params, **copies})
    return native.spelt(f"({y.expression}, mean, var)") if call.container else y


def _torch_group_norm(call: Call) -> Binding:
    native = _functional("group_norm", groups="num_groups")
    if math.prod(call.array().shape) == call.params["groups"]:
        native.refuse("lone sample with one value per group")
    return native(call)


def _torch_product(call: Call) -> Binding:
    native = Native(f"torch.{call.operator}", floats_only=call.device == "cuda")
    if call.operator == "dot" and any(len(call.array(name).shape) != 1 for name in call.inputs):
        native.refuse("arrays but vectors")
    if len(call.dtypes) > 1:
        native.refuse("mixed dtypes")
    return native(call)


def _torch_attention(call: Call) -> Binding:
    native = _functional("scaled_dot_product_attention", mask="attn_mask", causal="is_causal")
    if call.has("mask") and call.params.get("causal"):
        native.refuse("mask together with is_causal")
    return native(call)


TORCH: dict[str, Binder] = {
    **{name: _functional(name) for name in f"{_LOSSES} conv2d instance_norm pairwise_distance".split()},
    "attention": _torch_attention,
    "batch_norm": _torch_batch_norm,
    "cdist": Native("torch.cdist", floats_only=True),
    "dot": _torch_product,
    "group_norm": _torch_group_norm,
    "l2_normalize": _functional("normalize"),
    "layer_norm": _torch_trailing_norm,
    "log_softmax": single_axis(replace(_functional("log_softmax"), needs={"axis": -1})),
    "matmul": _torch_product,
    "rms_norm": _torch_trailing_norm,
    "softmax": single_axis(replace(_functional("softmax"), needs={"axis": -1})),
}


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return value if isinstance(value, tuple) else (value, value)


def _jax_conv2d(call: Call) -> Binding:
    params = {
        "window_strides": _pair(call.params.get("stride", 1)),
        "padding": tuple((width, width) for width in _pair(call.params.get("padding", 0))),
        **{name: _pair(value) for name, value in call.only("dilation").items()},
        **call.only("groups"),
    }
    names = {"dilation": "rhs_dilation", "groups": "feature_group_count"}
    native = Native("jax.lax.conv_general_dilated", names, lacks={"bias": None})
    return native.bind(call, params)


def _jax_attention(call: Call) -> Binding:
    """JAX's layout is (batch, position, head, feature). The leading axes become a batch with one head."""
    query, key, value = (call.array(name).shape for name in call.inputs)
    added = call.has("mask") and call.array("mask").is_float
    names = {"causal": "is_causal", "mask": "bias" if added else "mask"}
    native = Native("jax.nn.dot_product_attention", names, floats_only=True, suffix=f".reshape({query})")
    if value != key or query[:-2] != key[:-2]:
        native.refuse("values or batches of another shape than the keys'")
    batch, params = math.prod(query[:-2]), dict(call.params)
    if call.has("mask"):
        scores = (*query[:-1], key[-2])
        params["mask"] = Source(f"jnp.broadcast_to(mask, {scores}).reshape({(batch, 1, *scores[-2:])})")
    shapes = {"query": query, "key": key, "value": value}
    inputs = [f"{name}.reshape({(batch, shape[-2], 1, shape[-1])})" for name, shape in shapes.items()]
    return native.bind(call, params, inputs)


JAX: dict[str, Binder] = {
    **absent("jax", f"{_NORMS} {_LOSSES} cdist pairwise_distance"),
    "attention": _jax_attention,
    "conv2d": _jax_conv2d,
    "log_softmax": Native("jax.nn.log_softmax", floats_only=True),
    "softmax": Native("jax.nn.softmax", floats_only=True),
}
