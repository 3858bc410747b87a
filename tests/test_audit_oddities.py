"""Unusual models get true figures, and faults outside the kernels are named at their layer."""

import copy
from dataclasses import dataclass

import pytest
import torch
from audited import Applying, network
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_hook

from conformance import audit


def blamed(found):
    return [(each.module, each.backward, each.cause) for each in found.failures]


def doubted(found):
    return [(each.module, each.call) for each in found.unjudged]


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTMCell])
def test_the_error_of_a_recurrent_layer_is_that_of_a_plain_float64_run(kind):
    torch.manual_seed(0)
    model, x = kind(16, 8), torch.randn(5, 16)
    with torch.no_grad():
        got, true = model(x)[0], copy.deepcopy(model).double()(x.double())[0]
    found = audit(model, x)
    assert found.error == pytest.approx(float(torch.dist(got.double(), true) / true.norm()), rel=1e-6)
    assert found.findings == []


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.numpy().__imul__(2),
        lambda y: torch.from_dlpack(y.__dlpack__()).numpy().__imul__(2),
        lambda y: y.view(torch.int32).add_(2**23),
    ],
)
def test_a_write_that_no_shadow_can_follow_is_no_loss_of_digits(write):
    def doubling(x):
        write(y := x.exp())
        return y + 1

    found = audit(Applying(doubling), network()[1])
    assert found.findings == [] and found.error < 1e-7 and len(found.restarts) == 1


def test_a_look_through_numpy_does_not_restart_the_float64_run():
    def looking(inner, x):
        (y := inner(x)).numpy().sum()
        return y.mul_(2) + 0

    model, x = network()
    found = audit(Applying(looking, model), x)
    assert found.restarts == [] and found.error == pytest.approx(audit(model, x).error)


def test_dataclasses_vmap_and_compiled_modules_are_seen_through():
    @dataclass
    class Output:
        logits: torch.Tensor

    def refusing(graph, inputs):
        raise AssertionError("Nothing may be compiled.")

    model, x = network()
    plain = audit(model, x, backward=True)
    for other in Applying(lambda inner, x: Output(inner(x)), model), torch.compile(model, backend=refusing):
        found = audit(other, x, backward=True)
        assert (found.judged, found.error) == (plain.judged, plain.error)
    assert audit(Applying(lambda inner, x: torch.vmap(inner)(x), model), x, backward=True).passed


def one_wrong(factor):
    return lambda y: y * torch.ones_like(y).index_put(tuple(torch.ones(3, 1).long()), y.new_tensor(factor))


def subclass(layer, change):
    class Changed(nn.Linear):
        def forward(self, x):
            return change(super().forward(x))

    layer.__class__ = Changed


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("change", [lambda y: y * 1.02, one_wrong(1000), one_wrong(torch.nan)])
def test_a_subclass_is_named_for_a_small_fault_or_a_large_one_in_few_places(change, dtype):
    model, x = network()
    subclass(model[3], change)
    assert blamed(audit(model.to(dtype), x.to(dtype))) == [("3", False, "redefined-layer")]


def test_a_patch_is_named_however_large_and_a_subclass_that_is_another_function_is_listed():
    model, x = network()
    model[0].forward = lambda x: F.linear(x, model[0].weight) * 2
    subclass(model[3], torch.neg)
    model[5].adapter = nn.Parameter(torch.full((8,), 1e-3))
    subclass(model[5], lambda y: y + model[5].adapter)
    found = audit(model, x)
    assert blamed(found) == [("0", False, "redefined-layer")]
    assert doubted(found) == [("3", "Linear.forward"), ("5", "Linear.forward")]


@pytest.mark.parametrize(("correction", "causes"), [(0, []), (1, [("1", False, "unbiased-variance")])])
def test_16_bit_steps_excuse_only_the_same_function(correction, causes):
    def written_out(x):
        scale = (x.var(-1, correction=correction, keepdim=True) + model[1].eps).rsqrt()
        return (x - x.mean(-1, True)) * scale * model[1].weight + model[1].bias

    model, x = network()
    model[1].forward = written_out
    assert blamed(audit(model.bfloat16(), x.bfloat16())) == causes


def test_a_patch_on_several_calls_is_compared_or_else_listed():
    class Steps(nn.Module):
        def forward(self, x):
            return x * (1 + torch.erf(x / 2**0.5)) / 2

    inner, x = network()
    model = nn.Sequential(Steps(), Steps(), inner)
    model[0].forward, model[1].forward = F.gelu, lambda x: F.gelu(x, approximate="tanh")
    inner.forward = lambda x: nn.Sequential.forward(inner, x) * 1.02
    found = audit(model, x)
    assert (blamed(found), doubted(found)) == (
        [("1", False, "redefined-layer")],
        [("2", "Sequential.forward")],
    )


def test_pre_hooks_and_global_hooks_are_named_where_they_change_something():
    model, x = network()
    model[0].register_forward_pre_hook(lambda module, inputs: inputs[0].clone())
    model[2].register_forward_pre_hook(lambda module, inputs: inputs[0] * 1.001)
    with register_module_forward_hook(lambda module, inputs, y: y * 1.001 if module is model[4] else None):
        found = audit(model, x)
    assert blamed(found) == [("2", False, "changed-by-hook"), ("4", False, "changed-by-hook")]


def function(forward, slope):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            return gradient * slope(*context.saved_tensors)

    return Custom.apply


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("forward", "slope", "outcome"),
    [
        (torch.sin, torch.cos, "sound"),
        (lambda x: x.float().sin().to(x.dtype), lambda x: x.float().cos().to(x.dtype), "sound"),
        (torch.sin, lambda x: x.cos() * 1.001, "named"),
        (torch.square, lambda x: x, "named"),
        (torch.round, torch.ones_like, "listed"),
        (torch.clone, lambda x: -1, "listed"),
        (lambda x: x * x.detach(), lambda x: 2 * x, "listed"),
    ],
)
def test_a_custom_backward_is_held_to_its_forward(forward, slope, outcome, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), Applying(function(forward, slope)), nn.Linear(8, 8))
    found = audit(model.to(dtype), torch.randn(4, 8, dtype=dtype), backward=True)
    assert blamed(found) == [("1", True, "backward-differs")] * (outcome == "named")
    assert doubted(found) == [("1", "Custom.backward")] * (outcome == "listed")
    assert "apply" not in vars(torch.autograd.function._SingleLevelFunction)


def test_shapes_flags_generators_and_memory_written_through_numpy_are_put_back():
    def meddling(inner, x):
        x.numpy()[:] += 1
        inner.requires_grad_(False)
        return inner(x.unsqueeze_(0) + sum(torch.randn(48, generator=generator) for _ in range(2)))

    (model, x), generator = network(), torch.Generator()
    values, state = x.clone(), generator.get_state()
    assert audit(Applying(meddling, model), x).passed
    assert torch.equal(x, values) and torch.equal(generator.get_state(), state)
    assert all(each.requires_grad for each in model.parameters())


def test_no_forecast_is_made_where_nothing_was_measured():
    ragged = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged)
    assert "overflow" not in str(audit(nn.Linear(4, 4), ragged))
