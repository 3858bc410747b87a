"""Audits of models on a GPU. `make gpu-check` runs this file where there is a card."""

import pytest
import torch
from audited import ZOO, Spoiling, from_zoo, network, shaken
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from conformance import audit


def causes(found):
    return {(each.module, each.grade, each.cause) for each in found.findings}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ZOO)
def test_sound_models_pass(name, dtype):
    found = audit(*from_zoo(name, dtype, "cuda"), backward=dtype == torch.float32)
    assert (found.failures, found.unjudged) == ([], [])


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_attention_kernel_is_judged_and_followed(kernel):
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(256, 4, 512, dropout=0, batch_first=True).to("cuda", torch.bfloat16)
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        found = audit(model, torch.randn(2, 96, 256).to("cuda", torch.bfloat16), backward=True)
    assert (found.failures, found.unjudged) == ([], [])
    assert all("backward" in name for name in found.restarts)


def test_tf32_is_named_and_the_switch_is_left_as_it_was():
    torch.manual_seed(0)
    model = shaken(nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.Dropout())).cuda()
    x, state = torch.randn(8, 64, 28, 28, device="cuda"), torch.cuda.get_rng_state()
    found = audit(model, x, backward=True)
    assert found.passed and ("0", "lossy", "cudnn-tf32") in causes(found) and not found.restarts
    assert torch.backends.cudnn.allow_tf32 and torch.equal(state, torch.cuda.get_rng_state())


def test_a_spoilt_kernel_is_named():
    model, x = network()
    with Spoiling(lambda operator, args: "layer_norm" in str(operator), lambda y: y * 1.001):
        found = audit(model.cuda(), x.cuda())
    assert [each.module for each in found.failures] == ["1"]
