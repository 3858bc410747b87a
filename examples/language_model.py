"""A small language model: conformance audit examples/language_model.py:build --dtype bfloat16"""

import torch
from torch import nn


def build():
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(64, 4, 256, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 64), block, nn.LayerNorm(64), nn.Linear(64, 1000))
    return model.eval(), torch.randint(1000, (2, 32))
