"""A PyTorch model, and a port in Flax linen into which each of seven differences can be planted."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS = 16, 2

# Each difference, with the layer that must be named and its cause.
PLANTED = {
    "epsilon": ("blocks.0.norm1", "epsilon"),
    "outside": ("blocks.0.norm2", "eps-outside-root"),
    "gelu": ("blocks.1.mlp", "gelu-form"),
    "ddof": ("blocks.1.norm1", "ddof"),
    "grid": ("stem", "resize-grid"),
    "scale": ("blocks.0.attention", "attention-scale"),
    "transposed": ("blocks.1.attention.out", "transposed-weight"),
}


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, WIDTH, 3, padding=1)

    def forward(self, x):
        return F.interpolate(self.conv(x), size=(4, 4), mode="bilinear", align_corners=True)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        q, k, v = (
            f(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        weights = torch.softmax(q @ k.mT / (WIDTH // HEADS) ** 0.5, -1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = Stem(), nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x).flatten(2).mT))


def with_aligned_corners(x, size):
    for axis in (1, 2):
        hats = np.maximum(
            1 - abs(np.linspace(0, x.shape[axis] - 1, size)[:, None] - np.arange(x.shape[axis])), 0
        )
        x = jnp.moveaxis(jnp.tensordot(hats.astype(x.dtype), x, (1, axis)), 0, axis)
    return x


class OwnNorm(linen.Module):
    outside: bool = False
    ddof: int = 0

    @linen.compact
    def __call__(self, x):
        scale, bias = (self.param(name, linen.initializers.ones, (WIDTH,)) for name in ("scale", "bias"))
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).sum(-1, keepdims=True) / (WIDTH - self.ddof)
        return (
            centred / (jnp.sqrt(variance) + 1e-5 if self.outside else jnp.sqrt(variance + 1e-5)) * scale
            + bias
        )


class PortAttention(linen.Module):
    scales: bool

    @linen.compact
    def __call__(self, x):
        shape = (*x.shape[:2], HEADS, -1)
        q, k, v = (linen.Dense(WIDTH, name=name)(x).reshape(shape) for name in ("query", "key", "value"))
        scores = jnp.einsum("blhd,bshd->bhls", q, k) * ((WIDTH // HEADS) ** -0.5 if self.scales else 1)
        mixed = jnp.einsum("bhls,bshd->blhd", jax.nn.softmax(scores), v)
        return linen.Dense(WIDTH, name="out")(mixed.reshape(x.shape))


class PortBlock(linen.Module):
    planted: frozenset

    @linen.compact
    def __call__(self, x):
        has = self.planted.__contains__
        if has("ddof"):
            norm = OwnNorm(ddof=1, name="norm1")
        else:
            norm = linen.LayerNorm(1e-6 if has("epsilon") else 1e-5, name="norm1")
        x = x + PortAttention(not has("scale"), name="attention")(norm(x))
        hidden = linen.Dense(WIDTH, name="up")(OwnNorm(has("outside"), name="norm2")(x))
        return x + linen.Dense(WIDTH, name="down")(jax.nn.gelu(hidden, approximate=has("gelu")))


class Port(linen.Module):
    planted: frozenset = frozenset()

    @linen.compact
    def __call__(self, x):
        x = linen.Conv(WIDTH, (3, 3), name="conv")(x)
        if "grid" in self.planted:
            x = jax.image.resize(x, (len(x), 4, 4, WIDTH), "bilinear", antialias=False)
        else:
            x = with_aligned_corners(x, 4)
        x = x.reshape(len(x), -1, WIDTH)
        for number in range(2):
            own = frozenset(name for name in self.planted if PLANTED[name][0].startswith(f"blocks.{number}"))
            x = PortBlock(own, name=f"layer_{number}")(x)
        return linen.Dense(WIDTH, name="head")(x)


def trained(model):
    """With no weight left at one or zero."""
    with torch.no_grad():
        for each in (*model.parameters(), *model.buffers()):
            if each.ndim == 1 and each.is_floating_point():
                each += torch.rand_like(each) / 4
    return model.eval()


def weights_of(layer):
    weight, bias = layer.weight.detach().float().numpy(), layer.bias.detach().float().numpy()
    if weight.ndim == 1:
        return {"scale": weight, "bias": bias}
    return {"kernel": weight.transpose(*range(2, weight.ndim), 1, 0), "bias": bias}


def planted_pair(*planted):
    """The model, the port, its variables, and an input."""
    torch.manual_seed(0)
    model = trained(Net())
    params = {"conv": weights_of(model.stem.conv), "head": weights_of(model.head)}
    for number, block in enumerate(model.blocks):
        layers = {"norm1": block.norm1, "norm2": block.norm2, "up": block.mlp.up, "down": block.mlp.down}
        params[f"layer_{number}"] = {name: weights_of(each) for name, each in layers.items()} | {
            "attention": {name: weights_of(each) for name, each in block.attention.named_children()}
        }
    if "transposed" in planted:
        out = params["layer_1"]["attention"]["out"]
        out["kernel"] = out["kernel"].T
    return (
        model,
        Port(frozenset(planted)),
        {"params": jax.tree.map(jnp.asarray, params)},
        torch.randn(2, 3, 6, 6),
    )
