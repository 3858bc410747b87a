"""Users' own operators: their declaration, what they inherit, and mistakes in them."""

import math

import ml_dtypes
import numpy as np
import pytest
from nesting import own_operators  # noqa: F401

import conformance
from conformance import UsageError, judge, ops, reference
from conformance.catalogue import OPERATORS, OWN_OPERATORS
from conformance.references.gpu import devices

RNG = np.random.default_rng(1)
X, R = RNG.standard_normal((2, 3, 8), np.float32)
W = RNG.standard_normal(8, np.float32)


@pytest.fixture
def fused():
    @conformance.operator(x="... n", residual="... n", weight="n")
    def add_norm(x, residual, weight=None, eps=1e-6, gated=False):
        h = x + residual
        y = ops.rms_norm(h, weight, eps=eps)
        return ops.silu(y) if gated else y, h

    return add_norm


def add_norm(x, residual, weight, divisor=lambda squares: np.sqrt(squares + 0.25)):
    h = x + residual
    return h / divisor((h * h).mean(-1, keepdims=True)) * weight, h


def test_it_is_taken_by_object_and_by_name(fused):
    true = add_norm(*(each.astype(np.float64) for each in (X, R, W)))
    for operator in (fused, "add_norm"):
        assert np.array_equal(reference(operator, X, R, weight=W, eps=0.25), np.float32(true))
        assert judge(operator, X, R, weight=W, eps=0.25, output=add_norm(X, R, W)).grade == "accurate"
    assert "add_norm" not in OPERATORS


def test_the_gpu_gives_the_same_bits(fused, monkeypatch, request):
    devices._card.cache_clear()
    request.addfinalizer(devices._card.cache_clear)
    monkeypatch.setenv("CONFORMANCE_EMULATE_GPU", "1")
    for cotangent in (None, (R, X)):
        on_gpu, on_cpu = (
            reference(fused, X, R, weight=W, gated=True, cotangent=cotangent, device=device)
            for device in ("cuda", "cpu")
        )
        assert all(map(np.array_equal, on_gpu, on_cpu))


def test_a_parts_known_mistake_is_named(fused):
    wrong = add_norm(X, R, W, lambda squares: np.sqrt(squares) + np.float32(0.25))
    own = judge("rms_norm", wrong[1], weight=W, eps=0.25, output=wrong[0])
    verdict = judge(fused, X, R, weight=W, eps=0.25, output=wrong)
    assert not verdict.passed and verdict.cause == own.cause != "unexplained"


def test_customary_formulas_pass_alone_and_together():
    torch = pytest.importorskip("torch")
    F = torch.nn.functional

    @conformance.operator
    def optional(x, y, activated=False):
        return ops.gelu(x + y) if activated else x + y

    got = F.gelu(torch.tensor(X + (R - 4)))
    assert judge(optional, X, R - 4, activated=True, output=got).cause == "one-plus-erf"

    @conformance.operator
    def both(x, y):
        return ops.sigmoid(x * 1.5), ops.gelu(y)

    inputs = [torch.tensor(each, requires_grad=True) for each in (X + 8, R - 4)]
    dy = torch.ones(3, 8), torch.ones(3, 8)
    gradients = torch.autograd.grad((torch.sigmoid(inputs[0] * 1.5), F.gelu(inputs[1])), inputs, dy)
    verdict = judge(both, X + 8, R - 4, cotangent=dy, output=gradients)
    assert (verdict.grade, verdict.cause) == ("lossy", "customary-formulas")
    assert not judge(both, X + 8, R - 4, cotangent=dy, output=(gradients[0] + 1e-4, gradients[1])).passed


def test_stored_allows_one_rounding_there_and_no_other():
    def definition(step):
        @conformance.operator
        def cancelling(x, y):
            return step(x + y) - x

        return cancelling

    x, y = (X * 16).astype(ml_dtypes.bfloat16), R.astype(ml_dtypes.bfloat16)
    assert judge(definition(ops.stored), x, y, output=(x + y) - x).grade == "accurate"
    assert not judge(definition(lambda h: h), x, y, output=(x + y) - x).passed
    assert not judge(definition(ops.stored), x, y, output=(x + y) - x + y).passed


def test_operators_of_one_name_are_never_confused():
    def times(factor):
        @conformance.operator
        def scaled(x):
            return x * factor

        return scaled

    first = times(2)
    assert judge("scaled", X, output=X * 2).passed
    second = times(3)
    for _ in range(2):  # the second time, shortcuts are in place
        for operator, factor in ((first, 2), (second, 3), ("scaled", 3)):
            assert judge(operator, X, output=X * factor).passed
            assert not judge(operator, X, output=X * (5 - factor)).passed


def test_redefining_a_step_changes_the_operator_that_calls_it():
    @conformance.operator
    def inner(x):
        return x * 2

    @conformance.operator
    def outer(x):
        return -inner(x)

    assert judge(outer, X, output=X * -2).passed

    @conformance.operator
    def inner(x):  # noqa: F811
        return x * 4

    assert not judge(outer, X, output=X * -2).passed
    assert judge(outer, X, output=X * -4).passed


def test_results_have_the_first_arrays_dtype_unless_it_says_otherwise():
    @conformance.operator(x="m k", packed="k n", returns=(None, "float32"))
    def dequantized(x, packed):
        return x @ (packed**2 / 4), ops.stop_gradient(x.mean(-1))

    x, packed = X.astype(np.float16), np.full((8, 2), 100, np.int8)
    y, mean = reference(dequantized, x, packed)
    assert (y.dtype, mean.dtype) == (np.float16, np.float32)
    assert np.array_equal(y, (x.astype(np.float64) @ np.full((8, 2), 2500.0)).astype(np.float16))


def test_a_gradient_that_a_part_lacks_is_refused_and_not_zero():
    def biased(q, k, v, bias):
        return ops.attention(q, k, v, mask=bias)

    axes = {"q": "l e", "k": "s e", "v": "s e", "bias": "l s"}
    with pytest.raises(UsageError, match="no gradient for its mask"):
        reference(conformance.operator(biased, **axes), X, R, R, X[:, :3], cotangent=X)
    narrowed = conformance.operator(biased, **axes, differentiable=["q", "k", "v"])
    own = reference("attention", X, R, R, mask=X[:, :3], cotangent=X)
    assert np.array_equal(reference(narrowed, X, R, R, X[:, :3], cotangent=X), own)


def _assigning(x):
    x[0] = 1
    return x


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (lambda x: np.exp(x), "conformance.ops"),
        (lambda x: np.sum(x), "conformance.ops"),
        (lambda x: np.asarray(x), "conformance.ops"),
        (lambda x: math.sqrt(x), "conformance.ops"),
        (lambda x: pytest.importorskip("torch").exp(x), "conformance.ops"),
        (lambda x: x if x > 0 else -x, "cannot branch"),
        (lambda x: max(x, 0), "ops.maximum"),
        (lambda x: x.float(), "has no dtypes"),
        (lambda x: x.exp(), "has no .exp"),
        (lambda x: x[x > 0], "ops.where"),
        (lambda x: x > 0 & x, "in parentheses"),
        (lambda x: ops.where(x, 1, 0), "takes a condition"),
        (lambda x: ops.sort(x), "only on exact inputs"),
        (lambda x: ops.median(x), "only on exact inputs"),
        (lambda x: ops.rmsnorm(x), "Did you mean 'rms_norm'"),
        (lambda x: ops.rms_norm(x, esp=1), "Did you mean 'eps'"),
        (lambda x: ops.rms_norm(x, eps=x), "cannot be an array"),
        (lambda x: ops.gelu(x, approximate="tan"), "Did you mean 'tanh'"),
        (_assigning, "in place"),
    ],
)
def test_a_mistake_in_a_definition_is_explained_with_its_line(body, said):
    with pytest.raises(UsageError, match=said) as caught:

        @conformance.operator
        def mistaken(x):
            return body(x)

    assert "test_custom.py:" in str(caught.value) and "\n" not in str(caught.value)
    assert "mistaken" not in OWN_OPERATORS


def softmax(x):
    return x


def pair(x, y, mode="fast"):
    return x + y


def forgetful(x):
    x + 1


def clashing(x, output):
    return x + output


@pytest.mark.parametrize(
    ("function", "described", "said"),
    [
        (softmax, {}, "catalogue has that name"),
        (lambda x: x, {}, "needs a name"),
        ("... n", {}, "axes by name"),
        (forgetful, {}, "not None"),
        (clashing, {}, "cannot be named output"),
        (pair, {"x": "n"}, "Say what y is"),
        (pair, {"x": "n", "z": "n"}, "No argument is named 'z'"),
        (pair, {"x": "m, n", "y": "n"}, "does not name axes"),
        (pair, {"x": ("m", "n"), "y": "n"}, "must be a list"),
        (pair, {"mode": "slow"}, r"mode=\['slow'\]"),
        (pair, {"returns": "int8"}, "floating-point"),
        (pair, {"returns": (None, None)}, "2 dtypes"),
        (pair, {"differentiable": ["w"]}, "No array is named 'w'"),
    ],
)
def test_a_mistake_in_a_declaration_is_explained(function, described, said):
    with pytest.raises(UsageError, match=said):
        conformance.operator(function, **described)


def test_a_mistake_in_a_call_is_explained(fused):
    for call, said in (
        (lambda: fused(X, R), r"conformance.reference\(add_norm, x, residual\)"),
        (lambda: ops.exp(X), "only inside"),
        (lambda: reference(pair, X, R), "@conformance.operator"),
        (lambda: reference(fused, X, R[:2]), "h = x \\+ residual"),
        (lambda: reference(fused, X, R, gated="yes"), "True or False"),
        (lambda: reference(fused, X.astype(int), R.astype(int)), "must hold floats"),
    ):
        with pytest.raises(UsageError, match=said):
            call()


def test_cases_follow_the_named_axes():
    @conformance.operator(x="... n 2", table="n k", mask="...", scale=[0.5, 3])
    def pairs(x, table, mask, scale):
        return ops.where(mask[..., None], x.sum(-1) @ table, 0) * scale

    seen = set()

    def kernel(x, table, mask, scale):
        assert x.shape == (*mask.shape, len(table), 2) and mask.dtype == bool
        seen.add((scale, len(table) > 60))
        return np.where(mask[..., None], x.sum(-1) @ table, 0) * np.float32(scale)

    conformance.check(kernel, "pairs", isolate=False, values=(-4, 4)).require()
    assert seen == {(0.5, False), (0.5, True), (3, False), (3, True)}


def _in_blocks_of_32(logits, dtype):
    """An online softmax that rounds each term, as fused 16-bit kernels do. Its sum is in float32."""
    peak, total, blocks = np.float32(-1e38), np.float32(0), []
    for start in range(0, logits.shape[-1], 32):
        block = logits[..., start : start + 32]
        earlier, peak = peak, np.maximum(peak, block.max(-1, keepdims=True))
        terms = np.exp(block - peak).astype(dtype).astype(np.float32)
        total = total * np.exp(earlier - peak) + terms.sum(-1, keepdims=True)
        blocks.append((terms, peak))
    return np.concatenate([terms * np.exp(own - peak) for terms, own in blocks], -1) / total


def test_an_online_softmax_of_computed_logits_is_not_taken_for_a_narrow_accumulator():
    @conformance.operator(x="... n", bias="... n")
    def biased_softmax(x, bias):
        return ops.softmax(x + bias, -1)

    def online(x, bias):
        return _in_blocks_of_32(x.astype(np.float32) + bias.astype(np.float32), x.dtype).astype(x.dtype)

    def narrow(x, bias):
        logits = x.astype(np.float32) + bias.astype(np.float32)
        terms = np.exp(logits - logits.max(-1, keepdims=True))
        blocks = np.add.reduceat(terms, range(0, x.shape[-1], 32), -1)
        total = np.cumsum(blocks.astype(x.dtype), -1)[..., -1:]
        return (terms / total.astype(np.float32)).astype(x.dtype)

    limits = {"dtype": "bfloat16", "ndim": 2, "contiguous": True}
    assert conformance.check(online, biased_softmax, **limits).passed
    assert conformance.check(narrow, biased_softmax, **limits).failures[0].cause == "narrow-accumulator"


def test_a_step_s_convention_is_named_beside_its_customary_formula():
    @conformance.operator
    def geglu(a, b):
        return ops.gelu(a) * b

    def kernel(a, b):
        return 0.5 * a * (1 + np.tanh(0.7978845608028654 * (a + 0.044715 * a**3))) * b

    found = conformance.check(kernel, geglu, shape=(2, range(2, 70)))
    assert [each.cause for each in found.failures] == ["default-tanh-approximation"]
