"""Every function of `conformance.ops`, on computed inputs, against PyTorch in float64."""

import mpmath
import numpy as np
import pytest
from nesting import own_operators  # noqa: F401

import conformance
from conformance import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional

SAME = "relu selu silu mish sigmoid hardswish hardtanh exp exp2 expm1 erf erfc sin cos arctan sinh cosh tanh"
SAME += " gelu elu leaky_relu softplus square abs"
POSITIVE = "sqrt rsqrt log log2 log1p"
TABLE = np.linspace(0.1, 0.9, 6)


def _attend(q, k, v, **keywords):
    return F.scaled_dot_product_attention(q, k, v, **keywords)


# A name, then the step in our terms and in PyTorch's. Both get two computed arrays of shape (2, 4, 6).
STEPS = {
    **{
        name: (
            lambda a, b, n=name: getattr(ops, n)(a),
            lambda a, b, n=name: getattr(F if hasattr(F, n) else torch, n)(a),
        )
        for name in SAME.split()
    },
    **{
        name: (lambda a, b, n=name: getattr(ops, n)(abs(a)), lambda a, b, n=name: getattr(torch, n)(abs(a)))
        for name in POSITIVE.split()
    },
    **{
        name: (lambda a, b, n=name: getattr(ops, n)(a, -1), lambda a, b, n=name: getattr(torch, n)(a, -1))
        for name in ("sum", "mean", "cumsum", "logsumexp", "softmax", "log_softmax")
    },
    **{
        name: (getattr(ops, name), getattr(F if hasattr(F, name) else torch, name))
        for name in ("maximum", "minimum", "logaddexp")
    },
    "mse_loss": (lambda a, b: ops.mse_loss(a, ops.stop_gradient(b)), lambda a, b: F.mse_loss(a, b.detach())),
    "huber_loss": (
        lambda a, b: ops.huber_loss(a, ops.stop_gradient(b)),
        lambda a, b: F.huber_loss(a, b.detach()),
    ),
    "log_sigmoid": (lambda a, b: ops.log_sigmoid(a), lambda a, b: F.logsigmoid(a)),
    "var": (lambda a, b: ops.var(a, dim=-1, ddof=1), lambda a, b: a.var(-1)),
    "std": (lambda a, b: a.std(1, keepdim=True), lambda a, b: a.std(1, correction=0, keepdim=True)),
    "max": (lambda a, b: a.max(-1), lambda a, b: a.amax(-1)),
    "min": (lambda a, b: ops.min(a, 1), lambda a, b: a.amin(1)),
    "vector_norm": (lambda a, b: ops.vector_norm(a, -1), lambda a, b: a.norm(dim=-1)),
    "l2_normalize": (lambda a, b: ops.l2_normalize(a), lambda a, b: F.normalize(a, dim=-1)),
    "rms_norm": (lambda a, b: ops.rms_norm(a, b[0, 0]), lambda a, b: F.rms_norm(a, (6,), b[0, 0], 1e-6)),
    "layer_norm": (lambda a, b: ops.layer_norm(a, *b[1, :2]), lambda a, b: F.layer_norm(a, (6,), *b[1, :2])),
    "group_norm": (lambda a, b: ops.group_norm(a, groups=2), lambda a, b: F.group_norm(a, 2)),
    "instance_norm": (lambda a, b: ops.instance_norm(a), lambda a, b: F.instance_norm(a)),
    "attention": (
        lambda a, b: ops.attention(a, b, -b, causal=True),
        lambda a, b: _attend(a, b, -b, is_causal=True),
    ),
    "attention under a computed mask": (
        lambda a, b: ops.attention(a, b, b, mask=(a[..., :4] > 0) | np.eye(4, dtype=bool)),
        lambda a, b: _attend(a, b, b, attn_mask=(a[..., :4] > 0) | torch.eye(4, dtype=bool)),
    ),
    "matmul": (lambda a, b: a @ b.mT, lambda a, b: a @ b.mT),
    "conv2d": (
        lambda a, b: ops.conv2d(a[None], b[None, :, :2, :3]),
        lambda a, b: F.conv2d(a[None], b[None, :, :2, :3]),
    ),
    "cosine_similarity": (ops.cosine_similarity, lambda a, b: F.cosine_similarity(a, b, -1)),
    "kl_div": (
        lambda a, b: ops.kl_div(a, ops.stop_gradient(ops.softmax(b)), reduction="sum"),
        lambda a, b: F.kl_div(a, b.softmax(-1).detach(), reduction="sum"),
    ),
    "clip": (lambda a, b: ops.clip(a, -0.3, 0.8), lambda a, b: a.clamp(-0.3, 0.8)),
    "power": (lambda a, b: a**3 + abs(a) ** b + 2**b, lambda a, b: a**3 + abs(a) ** b + 2**b),
    "where": (
        lambda a, b: ops.where((a >= b) & ~(a == 0), a, b * (b <= 1)),
        lambda a, b: torch.where((a >= b) & ~(a == 0), a, b * (b <= 1)),
    ),
    "isnan": (lambda a, b: ops.where(ops.isnan(a), 0, b), lambda a, b: torch.where(a.isnan(), 0, b)),
    "concatenate": (
        lambda a, b: ops.concatenate([-a[..., 3:], b[..., :1], a[..., ::-2]], -1),
        lambda a, b: torch.cat([-a[..., 3:], b[..., :1], a.flip(-1)[..., ::2]], -1),
    ),
    "shapes": (lambda a, b: a.reshape(-1, 4).T[-1, None] * 3, lambda a, b: a.reshape(-1, 4).T[-1, None] * 3),
    "tables": (lambda a, b: TABLE * a - np.float32(2) / b, lambda a, b: a.new_tensor(TABLE) * a - 2 / b),
    "stop_gradient": (lambda a, b: a * ops.stop_gradient(b), lambda a, b: a * b.detach()),
    "stored": (lambda a, b: ops.stored(a) * b, lambda a, b: a * b),
}


def test_every_function_is_tried():
    assert set(ops.__all__) - {"Value"} <= STEPS.keys()


@pytest.mark.parametrize("name", STEPS)
def test_a_step_has_the_right_value_gradient_and_budget(name):
    ours, theirs = STEPS[name]

    def around(step, x, y):
        return step(x * 0.3 + y, y / 1.7 - x) * 1.1

    @conformance.operator(x="... n", y="... n")
    def composed(x, y):
        return around(ours, x, y)

    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 2, 4, 6), np.float32)
    shape = around(theirs, torch.tensor(x), torch.tensor(y)).shape
    dy = rng.standard_normal(shape, np.float32)

    def in_torch(dtype):
        inputs = [torch.tensor(each, dtype=dtype, requires_grad=True) for each in (x, y)]
        result = around(theirs, *inputs)
        return result.detach(), torch.autograd.grad(result, inputs, torch.tensor(dy, dtype=dtype))

    value, gradients = in_torch(torch.float64)
    close = {"rtol": 2**-23, "atol": 1e-13}
    np.testing.assert_allclose(conformance.reference(composed, x, y), value, **close)
    np.testing.assert_allclose(
        conformance.reference(composed, x, y, cotangent=dy), np.stack(gradients), **close
    )

    value, gradients = in_torch(torch.float32)
    assert conformance.assert_conforms(composed, x, y, output=value).conclusive
    assert conformance.assert_conforms(composed, x, y, output=gradients, cotangent=dy).conclusive


def _exact(function, *arrays):
    with mpmath.workprec(200):
        return np.array(
            [float(function(*map(mpmath.mpf, map(float, row)))) for row in zip(*arrays, strict=True)]
        )


def test_a_tail_keeps_its_digits_for_a_later_step():
    @conformance.operator
    def gated(x, y):
        return ops.silu(x) * y, ops.exp(-x) / y

    x, y = np.float32([-120, -150, -10]), np.float32([1e38, 1e38, 3])
    gate, growth = conformance.reference(gated, x, y)
    assert np.array_equal(gate, _exact(lambda x, y: x / (1 + mpmath.exp(-x)) * y, x, y).astype(np.float32))
    assert np.array_equal(growth, _exact(lambda x, y: mpmath.exp(-x) / y, x, y).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_beyond_the_range_of_exp_a_right_answer_is_not_failed(dtype):
    @conformance.operator
    def naive(x):
        return ops.log(ops.sigmoid(-x)), ops.log(ops.exp(x)), ops.log(ops.exp(-x))

    x = np.array([1e4], dtype)
    verdict = conformance.judge(naive, x, output=(-x, x, -x))
    assert verdict.passed and not verdict.conclusive
