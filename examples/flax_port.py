"""A PyTorch model and a port in Flax that has three everyday mistakes. `parity` names each.

conformance parity examples/flax_port.py:model examples/flax_port.py:port examples/flax_port.py:x
"""

import flax.linen as linen
import torch

import conformance

WIDTH = 32


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(torch.nn.functional.gelu(self.up(self.norm(x))))


class FlaxBlock(linen.Module):
    @linen.compact
    def __call__(self, x):
        hidden = linen.Dense(WIDTH)(linen.LayerNorm()(x))
        return x + linen.Dense(WIDTH)(linen.gelu(hidden))


torch.manual_seed(0)
model, x = Block().eval(), torch.randn(4, WIDTH)
state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
params = {
    "LayerNorm_0": {"scale": state["norm.weight"], "bias": state["norm.bias"]},
    "Dense_0": {"kernel": state["up.weight"].T, "bias": state["up.bias"]},
    "Dense_1": {"kernel": state["down.weight"], "bias": state["down.bias"]},
}
port = FlaxBlock().bind({"params": params})

if __name__ == "__main__":
    print(conformance.parity(model, port, x))
