"""Small models for the audit's tests, and a way to spoil a kernel."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode


class Applying(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def normal(*shape):
    return torch.randn(shape).requires_grad_()


def shaken(model):
    """With no parameter or statistic at a value that hides a fault."""
    with torch.no_grad():
        for each in (*model.parameters(), *model.buffers()):
            if each.is_floating_point():
                each.add_(torch.rand_like(each) / 4)
    return model


def network():
    torch.manual_seed(0)
    layers = nn.Linear(48, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)
    return shaken(nn.Sequential(*layers)), torch.randn(2, 8, 48)


def _every_unary(x):
    inside = torch.tanh(x) * 0.9
    anywhere = (
        "cos sin tan sinh cosh atan asinh erf erfc exp exp2 expm1 sinc sigmoid neg abs floor ceil round"
    )
    parts = [getattr(torch, name)(x) for name in anywhere.split()]
    parts += [getattr(torch, name)(inside) for name in ("asin", "acos", "atanh", "log1p")]
    positive = ("sqrt", "rsqrt", "log", "log2", "log10", "reciprocal", "acosh", "lgamma")
    return torch.stack(parts + [getattr(torch, name)(inside + 2) for name in positive])


def _every_binary(x, y):
    far = y.abs() + 1
    parts = [x - y, 1 - x, x / far, x * 0.1, x + 0.1, torch.add(x, y, alpha=0.3), x**2, far**x, 2**x]
    parts += [torch.maximum(x, y), x.clamp(-0.3, 0.7), x.clamp_min(0.1), torch.lerp(x, y, 0.3), x.atan2(far)]
    parts += [torch.addcmul(x, x, y, value=0.3), torch.addcdiv(x, y, far), x * torch.arange(x.shape[-1])]
    return torch.stack([*parts, x * torch.tensor(0.3, dtype=torch.float64), x.clone().mul_(y).add_(x)])


def _every_activation(prelu, x):
    names = "relu relu6 leaky_relu elu selu celu gelu silu mish softplus logsigmoid hardswish hardtanh"
    parts = [getattr(F, name)(x * 3) for name in names.split()]
    return torch.stack([*parts, F.gelu(x, approximate="tanh"), F.elu_(x.clone()), prelu(x)])


def _every_reduction(x):
    parts = [
        x.sum(1),
        x.mean(-1),
        x.amax(1),
        x.min(1).values,
        x.var(1),
        x.std(1, correction=0),
        x.norm(dim=1),
    ]
    rows = [x.logsumexp(1), x.cumsum(1)[:, -1], x.softmax(1)[:, 0], x.log_softmax(-1)[:, 0]]
    return torch.stack(parts + rows) + x.sum() + x.max()


def _every_loss(x, y):
    classes, chances = torch.tensor([1, 0, -100, 4, 2, 2]), torch.sigmoid(y.detach())
    parts = [F.cross_entropy(x, classes), F.cross_entropy(x, classes, chances[0], reduction="none").sum()]
    parts += [F.mse_loss(x, y), F.huber_loss(x, y), F.binary_cross_entropy_with_logits(x, chances)]
    return sum(parts) + F.binary_cross_entropy(torch.sigmoid(x), chances)


def _every_attention(query, key, value):
    attend, kept = F.scaled_dot_product_attention, torch.ones(9, 9, dtype=torch.bool).triu(-2)
    shared = attend(query, key[:, :2], value[:, :2], enable_gqa=True)
    plain = attend(query[0], key[0], value[0, ..., :8], kept).sum()
    return (
        attend(query, key, value, is_causal=True)
        + attend(query, key, value, kept, scale=0.1)
        + shared
        + plain
    )


def _images():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=4, bias=False),
        nn.GroupNorm(4, 16),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.BatchNorm2d(16).eval(),
        nn.AvgPool2d(2),
        nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(2),
        nn.Conv1d(16, 4, 2, padding=1),
    )


def _text():
    block = nn.TransformerEncoderLayer(32, 4, 48, dropout=0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(50, 32, padding_idx=3), block.eval(), nn.RMSNorm(32), nn.Linear(32, 9))


# Each gives a model and its inputs. Every call that they make, forward and backward, can be judged.
ZOO = {
    "unary": lambda: (Applying(_every_unary), normal(5, 7)),
    "binary": lambda: (Applying(_every_binary), normal(5, 7), normal(5, 7)),
    "activations": lambda: (Applying(_every_activation, nn.PReLU()), normal(5, 7)),
    "reductions": lambda: (Applying(_every_reduction), normal(6, 33)),
    "losses": lambda: (Applying(_every_loss), normal(6, 5), normal(6, 5)),
    "attention": lambda: (Applying(_every_attention), *(normal(2, 4, 9, 16) for _ in range(3))),
    "images": lambda: (_images(), normal(2, 3, 17, 17)),
    "transposed": lambda: (nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), normal(2, 4, 5, 6)),
    "text": lambda: (_text(), torch.randint(0, 12, (2, 7))),
}


def from_zoo(name, dtype=torch.float32, device="cpu", seed=0):
    torch.manual_seed(seed)
    model, *inputs = ZOO[name]()
    converted = (x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return shaken(model).to(device, dtype), *(x.to(device) for x in converted)


class Spoiling(TorchDispatchMode):
    """Under an audit, it stands for a kernel that gives `change` of the right result."""

    def __init__(self, chooses, change):
        super().__init__()
        self.chooses, self.change = chooses, change

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if self.chooses(operator, args):
            for each in result if isinstance(result, tuple) else [result]:
                if torch.is_tensor(each) and each.is_floating_point():
                    each.copy_(self.change(each))
                    break
        return result
