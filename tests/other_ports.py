"""Models and ports that share no names, nesting or habits. Each builder returns the arguments of `parity`."""

from functools import partial

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from flax import nnx
from ported_models import trained, weights_of
from torch import nn

WIDTH, HEADS = 16, 2


def array(tensor):
    return jnp.asarray(tensor.detach().float().numpy())


class EncoderLayer(linen.Module):
    fault: str
    dtype: type

    @linen.compact
    def __call__(self, x, mask):
        options = {"dtype": self.dtype}
        if self.fault == "scale":
            options["attention_fn"] = lambda q, k, v, mask: linen.dot_product_attention(
                q * (WIDTH // HEADS) ** 0.5, k, v, mask=mask
            )
        norm = partial(linen.LayerNorm, 1e-6 if self.fault == "epsilon" else 1e-5, dtype=self.dtype)
        mask = None if self.fault == "mask" else mask
        x = norm()(x + linen.MultiHeadDotProductAttention(HEADS, **options)(x, mask=mask))
        hidden = linen.Dense(WIDTH, dtype=self.dtype)(x)
        hidden = hidden if self.fault == "relu" else linen.relu(hidden)
        return norm()(x * (self.fault != "residual") + linen.Dense(WIDTH, dtype=self.dtype)(hidden)), None


class Encoder(linen.Module):
    fault: str
    dtype: type

    @linen.compact
    def __call__(self, x, src_key_padding_mask):
        stack = linen.scan(
            linen.remat(EncoderLayer),
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=linen.broadcast,
            length=2,
        )
        return stack(self.fault, self.dtype, name="stack")(x, ~src_key_padding_mask[:, None, None])[0]


def encoder(fault="", dtype="float32"):
    """PyTorch's own encoder, with a packed projection, against Flax's attention under scan and remat."""
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, batch_first=True) for _ in range(2)]
    model = nn.TransformerEncoder(layers[0], 2)
    model.layers = nn.ModuleList(layers)
    model = trained(model).to(getattr(torch, dtype))

    def params(layer):
        packed, out = layer.self_attn, weights_of(layer.self_attn.out_proj)
        parts = zip(
            ("query", "key", "value"),
            packed.in_proj_weight.chunk(3),
            packed.in_proj_bias.chunk(3),
            strict=True,
        )
        attention = {
            name: {
                "kernel": array(weight if fault == name else weight.T).reshape(WIDTH, HEADS, -1),
                "bias": array(bias).reshape(HEADS, -1),
            }
            for name, weight, bias in parts
        }
        attention["out"] = {**out, "kernel": out["kernel"].reshape(HEADS, -1, WIDTH)}
        names = {"LayerNorm_0": "norm1", "LayerNorm_1": "norm2", "Dense_0": "linear1", "Dense_1": "linear2"}
        others = {theirs: weights_of(getattr(layer, ours)) for theirs, ours in names.items()}
        return {"MultiHeadDotProductAttention_0": attention, **others}

    stacked = jax.tree.map(lambda *each: jnp.asarray(np.stack(each)), *map(params, layers))
    x, padding = (
        torch.randn(2, 16, WIDTH).to(getattr(torch, dtype)),
        torch.arange(16) >= torch.tensor([[16], [9]]),
    )
    port = Encoder(fault, getattr(jnp, dtype))
    return (model, port, x), {"variables": {"params": {"stack": stacked}}, "src_key_padding_mask": padding}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))

    def forward(self, x):
        y = self.body(x)
        y += x
        return y.relu_()


class Classifier(nnx.Module):
    def __init__(self, fault, training):
        rngs, self.fault = nnx.Rngs(0), fault
        norm = partial(nnx.BatchNorm, 4, use_running_average=not training, rngs=rngs)
        self.first = nnx.Conv(3, 4, (3, 3), 2, padding="SAME" if fault == "padding" else 1, rngs=rngs)
        self.second = nnx.Conv(4, 4, (3, 3), use_bias=False, rngs=rngs)
        self.early, self.late = norm(), norm(epsilon=1e-3 if fault == "epsilon" else 1e-5)
        self.drop = nnx.Dropout(0.5, deterministic=fault != "dropout", rngs=rngs)
        self.logits = nnx.Linear(16, 5, rngs=rngs)

    def __call__(self, x):
        x = nnx.relu(self.early(self.first(x)))
        x = nnx.max_pool(x, (3, 3), (2, 2), "VALID" if self.fault == "shape" else ((1, 1), (1, 1)))
        x = nnx.relu(self.late(self.second(x)) + x)
        x = jnp.broadcast_to(x, (len(x), 2, 2, 4)).reshape(len(x), -1)
        x = self.logits(self.drop(x))
        return x if self.fault == "softmax" else nnx.log_softmax(x)


def classifier(fault="", training=False):
    """Convolutions, batch norm and work in place, against NNX with its channels last."""
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    model = trained(nn.Sequential(*stem, Residual(), nn.Flatten(), nn.Linear(16, 5), nn.LogSoftmax(1)))
    port = Classifier(fault, training or fault == "mode")
    for theirs, ours in ((port.first, model[0]), (port.second, model[4].body[0])):
        theirs.kernel[...] = array(ours.weight.permute(2, 3, 1, 0))
    for theirs, ours in ((port.early, model[1]), (port.late, model[4].body[1])):
        theirs.scale[...], theirs.bias[...] = array(ours.weight), array(ours.bias)
        if fault != "statistics" or theirs is port.late:
            theirs.mean[...], theirs.var[...] = array(ours.running_mean), array(ours.running_var)
    weight = model[6].weight
    weight = weight if fault == "flatten" else weight.unflatten(1, (4, 2, 2)).permute(0, 2, 3, 1).flatten(1)
    port.first.bias[...], port.logits.bias[...] = array(model[0].bias), array(model[6].bias)
    port.logits.kernel[...] = array(weight.T)
    return (model.train(training), port, torch.randn(3, 3, 8, 8)), {}


class RootMeanSquare(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rotated(x, library):
    """Rotary positions, for (..., length, width)."""
    half = x.shape[-1] // 2
    angles = library.arange(x.shape[-2])[:, None] / 100.0 ** (library.arange(half) / half)
    cos, sin, first, second = library.cos(angles), library.sin(angles), x[..., :half], x[..., half:]
    return library.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(16, WIDTH), RootMeanSquare()
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, ids):
        x = self.tokens(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(rotated(q, torch), rotated(k, torch), v, is_causal=True)
        y = self.mix(y.transpose(1, 2).flatten(2))
        y = 0.5 * y * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (y + 0.044715 * y**3)))
        return {"logits": F.linear(y, self.tokens.weight)}


class LanguageModel(nnx.Module):
    def __init__(self, fault):
        rngs, self.fault = nnx.Rngs(0), fault
        self.table = nnx.Embed(16, WIDTH, rngs=rngs)
        self.scaler = nnx.RMSNorm(WIDTH, epsilon=1e-6 if fault == "epsilon" else 1e-5, rngs=rngs)
        self.maps = nnx.List([nnx.Linear(WIDTH, WIDTH, use_bias=False, rngs=rngs) for _ in range(5)])

    def __call__(self, ids):
        x = self.table(ids)
        normal = self.scaler(x)
        q, k, v = (
            f(x if self.fault == "wiring" and n == 2 else normal).reshape(*ids.shape, HEADS, -1)
            for n, f in enumerate(self.maps[:3])
        )
        q, k = (rotated(each.swapaxes(1, 2), jnp).swapaxes(1, 2) for each in (q, k))
        scale = 1.0 if self.fault == "scale" else None
        y = jax.nn.dot_product_attention(q, k, v, scale=scale, is_causal=self.fault != "causal")
        y = y.swapaxes(1, 2) if self.fault == "heads" else y
        return self.maps[4](jax.nn.gelu(self.maps[3](y.reshape(x.shape)), approximate=self.fault != "gelu"))


def decoder(fault=""):
    """A norm and a GELU written out, one fused projection and fused attention, against a jitted function."""
    torch.manual_seed(0)
    model, port = trained(Decoder()), LanguageModel(fault)
    port.table.embedding[...], port.scaler.scale[...] = array(model.tokens.weight), array(model.norm.weight)
    for theirs, weight in zip(
        port.maps, (*model.qkv.weight.chunk(3), model.mix.weight, model.tokens.weight), strict=True
    ):
        theirs.kernel[...] = array(weight.T)
    return (model, jax.jit(lambda ids: port(ids)), torch.randint(16, (2, 16))), {}
