"""An audit blames the layer that is at fault, and no other, and leaves the model as it was."""

import copy
import random

import numpy as np
import pytest
import torch
from audited import ZOO, Applying, Spoiling, from_zoo, network, shaken
from threadpoolctl import threadpool_info
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import conformance
from conformance import audit
from conformance.auditing.aten import AtenCall
from conformance.auditing.threads import on_torch_threads
from conformance.auditing.translation import computes
from conformance.references.cpu.threads import on_all_cores


def blamed(found):
    return {(each.module, each.grade, each.cause) for each in found.failures}


def layer(found, name, backward=False):
    return next(each for each in found.layers if (each.module, each.backward) == (name, backward))


@pytest.mark.parametrize("name", ZOO)
def test_sound_models_pass_with_every_call_judged(name):
    found = audit(*from_zoo(name), backward=True)
    assert (found.failures, found.unjudged, found.restarts) == ([], [], [])
    assert found.passed and found.conclusive == found.calls
    assert 0 < found.error < 1e-5
    assert audit(*from_zoo(name, torch.bfloat16)).failures == []


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", ZOO)
def test_a_fault_in_any_kernel_is_caught(name, backward):
    def chooses(operator, args):
        is_backward = torch._C._current_autograd_node() is not None
        return is_backward == backward and computes(AtenCall(operator, args, {}), torch.zeros(1))

    model, *inputs = from_zoo(name)
    with Spoiling(chooses, lambda y: y * (1 - 2**-9) + 2**-20):
        found = audit(model, *inputs, backward=backward)
    spoilt = sum(each.calls for each in found.layers if each.backward == backward)
    assert sum(each.count for each in found.failures) == spoilt > 0


def test_a_spoilt_kernel_is_named_at_its_layer_and_the_rest_only_inherit():
    model, x = network()
    address = model[3].weight.data_ptr()

    def chooses(operator, args):
        return operator is torch.ops.aten.addmm.default and args[2].data_ptr() == address

    with Spoiling(chooses, lambda y: y * 1.001):
        found = audit(model, x)
    assert blamed(found) == {("3", "wrong", "result-altered")}
    assert layer(found, "3").own == pytest.approx(1e-3, rel=0.01) and layer(found, "3").inherited < 1e-6
    assert layer(found, "5").own < 1e-6 and layer(found, "5").inherited > 1e-5


def test_a_fault_that_16_bit_steps_would_excuse_is_not_excused():
    model, x = network()
    with Spoiling(lambda operator, args: operator is torch.ops.aten.tanh.default, lambda y: y * 0.99):
        found = audit(model.bfloat16(), x.bfloat16())
    assert {each.module for each in found.failures} == {"4"}


def test_a_fault_in_the_backward_pass_is_named_at_its_layer():
    with Spoiling(lambda operator, args: "gelu_backward" in str(operator), lambda y: y * 1.001):
        found = audit(*network(), backward=True)
    assert [(each.module, each.backward) for each in found.failures] == [("2", True)]
    assert layer(found, "2", True).own > 1e-4 > layer(found, "1", True).own


def test_a_kernel_that_is_itself_wrong_cannot_hide_as_an_order_of_summation():
    model, x = nn.Linear(4096, 64, bias=False), torch.randn(8, 4096)
    with torch.library._scoped_library("aten", "IMPL") as library, pytest.warns(UserWarning, match="Overrid"):
        library.impl("mm", lambda a, b: torch.bmm(a[None], b[None])[0] * 1.0003, "CPU")
        found = audit(model, x)
    assert [each.grade for each in found.findings] == ["wrong"]


class EpsOutside(nn.LayerNorm):
    def forward(self, x):
        return (x - x.mean(-1, True)) / (
            x.std(-1, correction=0, keepdim=True) + self.eps
        ) * self.weight + self.bias


class Unbiased(nn.LayerNorm):
    def forward(self, x):
        return (x - x.mean(-1, True)) * (x.var(-1, keepdim=True) + self.eps).rsqrt() * self.weight + self.bias


class WrittenOut(nn.LayerNorm):
    def forward(self, x):
        return (x - x.mean(-1, True)) * (x.var(-1, False, True) + self.eps).rsqrt() * self.weight + self.bias


class OnePlus(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, self.normalized_shape, 1 + self.weight, self.bias)


@pytest.mark.parametrize(
    ("kind", "causes"),
    [(EpsOutside, ["eps-outside-root"]), (Unbiased, ["unbiased-variance"]), (WrittenOut, []), (OnePlus, [])],
)
def test_a_subclass_is_held_to_its_class_unless_it_is_plainly_another_function(kind, causes):
    model, x = network()
    model[1] = kind(64, eps=1e-3)
    assert [(each.module, each.cause) for each in audit(model, x).failures] == [
        ("1", each) for each in causes
    ]


def test_a_patched_forward_and_a_hook_are_named_and_a_hook_that_only_looks_is_not():
    model, x = network()
    seen = []
    model[0].register_forward_hook(lambda module, inputs, y: seen.append(y.shape))
    model[2].forward = lambda x: F.gelu(x, approximate="tanh")
    model[3].register_forward_hook(lambda module, inputs, y: y.mul_(1.0001))
    model[5].forward = lambda x: nn.Linear.forward(model[5], x) * 1.01
    assert {(each.module, each.cause) for each in audit(model, x).failures} == {
        ("2", "tanh-approximation"),
        ("3", "changed-by-hook"),
        ("5", "redefined-layer"),
    }
    assert len(seen) == 1


def test_errors_equal_those_of_plain_float64_runs():
    model, x = network()
    found, wide = audit(model, x), copy.deepcopy(model).double()
    with torch.no_grad():
        arriving = model[:3](x)
        got, local, true = model[3](arriving).double(), wide[3](arriving.double()), wide[:4](x.double())
        narrow = copy.deepcopy(model[3]).bfloat16()(arriving.bfloat16())
        last = torch.dist(model(x).double(), wide(x.double())) / wide(x.double()).norm()
    own = layer(found, "3")
    measured = [own.own, own.inherited, own.total, own.in_16_bits["bfloat16"]]
    pairs = (got, local), (local, true), (got, true), (narrow.double(), local)
    assert measured == pytest.approx([float(torch.dist(*pair) / true.norm()) for pair in pairs], rel=0.02)
    assert found.error == pytest.approx(float(last), rel=1e-6)


def test_shadows_follow_views_writes_dropout_and_tiles():
    def steps(wide, x):
        y = wide(x)[:, ::700].t()
        y[1:].mul_(y[:1].sigmoid())
        return F.dropout(torch.cat([y, y.exp()]), 0.5)

    torch.manual_seed(0)
    model, x = Applying(steps, nn.Linear(200, 7000)), torch.randn(3, 200)
    found, state = audit(model, x), torch.get_rng_state()
    got = model(x).detach()
    torch.set_rng_state(state)
    kept = F.dropout(torch.ones_like(got), 0.5)
    y = model.double().layers[0](x.double())[:, ::700].t().detach()
    y[1:].mul_(y[:1].sigmoid())
    true = torch.cat([y, y.exp()]) * kept
    assert found.error == pytest.approx(float(torch.dist(got.double(), true) / true.norm()), rel=1e-6)
    assert [(each.call, each.reason) for each in found.unjudged] == [("bernoulli", "it draws random numbers")]


def test_an_unstable_layer_is_named_although_each_call_is_right():
    one_pass = Applying(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2)
    found = audit(nn.Sequential(nn.Softplus(), one_pass, nn.Tanh()), torch.randn(9, 64) + 500)
    assert [(each.module, each.cause) for each in found.findings] == [("1", "loses-digits")]
    assert found.passed and not audit(one_pass, torch.randn(9, 64) + 500, strict=True).passed


def test_overflow_in_float16_is_foreseen_where_it_really_happens():
    def rms(x):
        return x * x.pow(2).mean(-1, True).rsqrt()

    lowest = Applying(lambda x: (x + torch.full_like(x, torch.finfo(x.dtype).min).triu(1)).softmax(-1))
    kinds = [Applying(rms), Applying(lambda x: rms(x.float()).to(x.dtype)), lowest]
    model, x = Applying(lambda a, b, c, x: a(x) + b(x) + c(x / 100), *kinds), torch.randn(8, 8) * 300
    found = audit(model, x)
    assert {each.module: each.overflows for each in found.layers if each.overflows} == {
        "layers.0": ["float16"]
    }
    assert all(layer(found, name).in_16_bits["float16"] < 2e-3 for name in ("layers.1", "layers.2"))
    assert "In float16, layers.0 would overflow: pow gives" in str(found)
    assert {each.module for each in audit(model, x.half()).findings} == {"layers.0"}


def test_a_result_that_overflows_is_reported():
    found = audit(nn.Sequential(Applying(torch.exp), nn.ReLU()), torch.tensor([1.0, 20.0]).half())
    assert [(each.module, each.cause) for each in found.findings] == [("0", "out-of-range")]


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.table = nn.BatchNorm1d(4), nn.Embedding(3, 4, max_norm=0.1)
        self.register_buffer("seen", torch.zeros(4))
        self.calls, self.history, self.cache = 0, [], torch.zeros(4)

    def forward(self, x):
        self.calls += 1
        self.history.append(random.random() + np.random.rand())
        self.seen = self.seen + 1
        self.cache.add_(1)
        self.norm.bias.data = self.norm.bias.data + 1
        if x.relu_().sum() == 0:
            raise KeyError("all negative")
        return F.dropout(self.norm(x + self.table(torch.tensor(1))))


@pytest.mark.parametrize("raises", [False, True])
def test_the_model_the_inputs_and_the_random_state_stay_as_they_were(raises):
    model, x = shaken(Restless()), torch.randn(5, 4) - 100 * raises
    model.norm.weight.grad = torch.ones(4)

    def state():
        tensors = [
            x,
            model.cache,
            model.norm.weight.grad,
            torch.get_rng_state(),
            *model.state_dict().values(),
        ]
        hooks = [(len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
        plain = [model.calls, model.history[:], model.table.weight.grad, random.getstate(), hooks]
        return [each.tolist() for each in tensors], plain, str(np.random.get_state())

    before = state()
    if raises:
        with pytest.raises(KeyError):
            audit(model, x, backward=True)
    else:
        assert audit(model, x, backward=True).passed
    assert state() == before


def test_what_cannot_be_judged_is_listed_and_is_no_pass():
    found = audit(Applying(torch.linalg.matrix_exp), torch.randn(3, 3))
    assert [(each.call, each.count) for each in found.unjudged] == [("linalg_matrix_exp", 1)]
    assert not found.passed and str(found).startswith("INCONCLUSIVE")


def test_autocast_inference_mode_checkpoints_and_fused_encoders_are_seen_through():
    model, x = network()
    calls = audit(model, x).calls
    assert audit(Applying(torch.inference_mode()(lambda inner, x: inner(x)), model), x).judged == calls
    assert audit(
        Applying(torch.inference_mode()(lambda norm, x: norm(x)), nn.BatchNorm1d(8).eval()), x
    ).passed
    with torch.inference_mode():
        assert audit(model, x).judged == calls
    with torch.autocast("cpu"):
        found = audit(model, x)
    assert found.passed and 1e-4 < layer(found, "0").own < 1e-2
    found = audit(
        Applying(lambda inner, x: checkpoint(inner, x, use_reentrant=False), model), x, backward=True
    )
    assert found.passed and layer(found, "layers.0.1", True).judged == 1
    found = audit(*from_zoo("text"))
    assert found.passed and not found.unjudged


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (torch.tanh, {}, "takes a torch.nn.Module"),
        (nn.LazyLinear(2), {}, "lazy"),
        (nn.Linear(3, 2, device="meta"), {}, "meta"),
        (nn.Identity(), {}, "nothing to audit"),
        (nn.Tanh(), {"backward": True}, "No output has a gradient"),
    ],
)
def test_what_cannot_be_audited_is_refused(model, options, words):
    with pytest.raises(conformance.UsageError, match=words):
        audit(model, torch.ones(3), **options)


def test_borrowed_threads_do_each_task_once_and_pass_on_errors():
    done, pools = [], threadpool_info()
    with on_torch_threads():
        on_all_cores(done.append, range(100))
        with pytest.raises(ZeroDivisionError):
            on_all_cores(lambda task: 1 / (task - 60), range(100))
    assert sorted(done) == list(range(100))
    assert threadpool_info() == pools


@pytest.mark.parametrize("shape", [(301, 200, 77), (77, 200, 301)])
@pytest.mark.parametrize("place", [0, -1])
def test_one_wrong_element_is_seen_in_each_thread_s_share_of_a_product(shape, place):
    torch.manual_seed(0)
    model, x = nn.Linear(*shape[1:]), torch.randn(shape[:2])
    spike = torch.zeros(shape[0], shape[2])
    spike[place, place] = 0.01
    assert audit(model, x).passed
    with Spoiling(lambda operator, args: "addmm" in str(operator), lambda y: y + spike):
        assert not audit(model, x).passed


def test_a_customary_formula_in_one_layer_excuses_no_fault_in_the_next():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.GELU(), nn.Linear(50, 60), nn.GELU()), 3 * torch.randn(40, 50)
    assert layer(audit(model, x), "0").grade == "lossy"
    with Spoiling(
        lambda operator, args: "gelu" in str(operator) and args[0].shape[1] == 60, lambda y: y * 1.0001
    ):
        assert [each.module for each in audit(model, x).failures] == ["2"]


def test_a_16_bit_attention_gradient_is_confirmed_on_a_fresh_forward_in_float32():
    """With AVX-512, the forward kernel's quick exp leaves the logsumexp a little off."""
    torch.manual_seed(0)
    q, k, v, g = (3 * torch.randn(4, 1, 4, 32, 16)).bfloat16()
    out, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True)
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

    def pull(inner, *given):
        return backward(*given, 0.0, True)

    found = audit(Applying(pull, nn.Identity()), g, q, k, v, out, logsumexp + 0.008)
    assert [(each.grade, each.cause) for each in found.findings] == [("lossy", "16-bit-intermediates")]
    with Spoiling(lambda operator, args: "backward" in str(operator), lambda y: y * 1.05):
        assert not audit(Applying(pull, nn.Identity()), g, q, k, v, out, logsumexp).passed
