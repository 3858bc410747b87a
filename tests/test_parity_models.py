"""Parity of a PyTorch model and its Flax port."""

import copy
import dataclasses
import json

import numpy as np
import pytest

import conformance

torch, jax, linen, nnx = map(pytest.importorskip, ("torch", "jax", "flax.linen", "flax.nnx"))
ported_models, other_ports = map(pytest.importorskip, ("ported_models", "other_ports"))
PLANTED = ported_models.PLANTED


@pytest.fixture(autouse=True, scope="module")
def quick_compiler():
    """Compiling each primitive is most of these tests' time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()


def named(found):
    return sorted((each.where, each.cause) for each in found.differences)


@pytest.mark.parametrize("planted", [(), *((each,) for each in PLANTED), tuple(PLANTED)], ids="+".join)
def test_names_each_planted_difference_and_no_other_layer(planted):
    model, port, variables, x = ported_models.planted_pair(*planted)
    found = conformance.parity(model, port, x, variables=variables)
    assert named(found) == sorted(PLANTED[each] for each in planted)
    assert sum(layer.state == "differs" for layer in found.layers) == len(planted)
    assert (found.passed, found.unjudged, found.unmatched) == (not planted, [], {"a": [], "b": []})


def test_leaves_both_sides_as_they_were():
    (model, port, x), _ = other_ports.classifier(training=True)

    def state():
        theirs = jax.tree.leaves(nnx.state(port, nnx.Any(nnx.BatchStat, nnx.RngCount)))
        return [
            *map(np.array, theirs),
            *(each.numpy().copy() for each in (x, *model.buffers(), torch.get_rng_state())),
        ]

    before, method = state(), nnx.Linear.__call__
    assert conformance.parity(model, port, x).passed
    assert all(np.array_equal(*pair) for pair in zip(before, state(), strict=True))
    assert model.training and nnx.Linear.__call__ is method and torch.backends.mha.get_fastpath_enabled()


@pytest.fixture
def norm():
    torch.manual_seed(0)
    layer = ported_models.trained(torch.nn.LayerNorm(16))
    return layer, ported_models.weights_of(layer), torch.randn(2, 16, 16)


def test_a_probe_shows_the_epsilon_that_the_input_hides(norm):
    layer, weights, x = norm
    found = conformance.parity(layer, linen.LayerNorm(), x * 100, variables=weights)
    assert named(found) == [("LayerNorm", "epsilon")]
    assert found.layers[0].port_error < 1e-6
    assert "1e-05 in PyTorch and 1e-06 in the port" in found.differences[0].explanation


@pytest.mark.parametrize(("offset", "causes"), [(10, []), (1000, ["one-pass-variance"])])
def test_the_variance_in_one_pass_differs_only_beyond_its_range(norm, offset, causes):
    layer, weights, x = norm
    found = conformance.parity(layer, linen.LayerNorm(1e-5), x + offset, variables=weights)
    assert [each.cause for each in found.differences] == causes


def test_a_small_epsilon_is_told_from_one_in_another_place_in_bfloat16(norm):
    layer, weights, x = norm
    found = conformance.parity(layer.bfloat16(), (linen.LayerNorm(1e-12), weights), x.bfloat16())
    assert named(found) == [("LayerNorm", "epsilon")]
    assert "1e-12 in the port" in found.differences[0].explanation


def test_a_narrower_port_differs_and_a_wider_one_does_not(norm):
    layer, weights, x = norm
    narrower = conformance.parity(layer, linen.LayerNorm(1e-5, dtype="bfloat16"), x, variables=weights)
    assert named(narrower) == [("LayerNorm", "narrower-dtype")]
    wider = linen.LayerNorm(1e-5), weights
    assert conformance.parity(copy.deepcopy(layer).bfloat16(), wider, x.bfloat16()).passed


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)

    def forward(self, x):
        return torch.relu(self.gate(x)) * self.up(x)


class FlaxGated(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.relu(linen.Dense(16, name="a")(x)) * linen.Dense(16, name="b")(x)


def test_swapped_weights_and_a_match_by_hand(norm):
    model, x = Gated(), norm[2]
    port = FlaxGated().bind(
        {"params": {"a": ported_models.weights_of(model.up), "b": ported_models.weights_of(model.gate)}}
    )
    assert named(conformance.parity(model, port, x)) == [("Gated", "swapped-layers")]
    by_hand = conformance.parity(model, port, x, match={"gate": "a", "up": "b"})
    assert named(by_hand) == [("gate", "other-weights"), ("up", "other-weights")]
    with pytest.raises(conformance.UsageError, match="Did you mean 'gate'"):
        conformance.parity(model, port, x, match={"gat": "a"})


def test_a_step_that_only_the_port_has(norm):
    layer, weights, x = norm
    port = linen.Sequential([linen.LayerNorm(1e-5), linen.relu])
    found = conformance.parity(layer, port, x, variables={"layers_0": weights})
    assert named(found) == [("LayerNorm", "step-added")]


def test_what_has_no_budget_is_no_pass(norm):
    class Bessel(torch.nn.Module):
        def forward(self, x):
            return torch.special.bessel_j0(x)

    found = conformance.parity(Bessel(), lambda x: x, norm[2])
    assert (found.passed, found.differences, len(found.unjudged)) == (False, [], 1)
    assert "NOT JUDGED" in str(found)


def test_a_plain_function_is_one_long_piece(norm):
    layer, weights, x = norm
    model = torch.nn.Sequential(layer, torch.nn.GELU())

    def port(x):
        return jax.nn.gelu(jax.nn.standardize(x) * weights["scale"] + weights["bias"])

    assert named(conformance.parity(model, port, x)) == [("1", "gelu-form")]


def test_dropout_is_refused_on_either_side(norm):
    x = norm[2]
    for model, port, words in (
        (torch.nn.Dropout(), lambda x: x, r"model\.eval\(\)"),
        (torch.nn.Identity(), nnx.Dropout(0.5, rngs=nnx.Rngs(0)), "deterministic=True"),
        (torch.nn.Identity(), (linen.Dropout(0.5, deterministic=False), {}), "deterministic=True"),
    ):
        with pytest.raises(conformance.UsageError, match=words):
            conformance.parity(model, port, x)


class Written(torch.nn.Module):
    """`forward` is a function of the parts and the input."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)

    def forward(self, x):
        return self.function(*self.parts, x)


@dataclasses.dataclass
class Both:
    low: object
    high: object


@pytest.mark.parametrize(
    ("ours", "theirs", "causes"),
    [
        (lambda x: Both(x - 1, x + 1), lambda x: {"high": x + 1, "low": x - 1}, []),
        (lambda x: (x - 1, x + 1), lambda x: x - 1, []),
        (lambda x: Both(x - 1, x + 1), lambda x: Both(x + 1, x - 1), ["result-order"] * 2),
        (lambda x: (x - 1, x + 1), lambda x: (x + 1, x - 1), ["result-order"] * 2),
        (lambda x: Both(x - 1, x + 1), lambda x: {"high": x + 1}, ["result-left-out"]),
        (lambda x: x + 1, lambda x: (x + 1).transpose(0, 2, 1), []),
        (lambda x: x[0] + 1, lambda x: (x[0] + 1).T, ["result-axes"]),
        (lambda x: x + 1, lambda x: (x + 1).ravel(), ["result-axes"]),
        (lambda x: x > 0, lambda x: (x > 0) * 1.0, ["other-dtype"]),
    ],
)
def test_results_keep_their_places_and_axes(norm, ours, theirs, causes):
    found = conformance.parity(Written(ours), theirs, norm[2])
    assert ([each.cause for each in found.differences], found.unjudged) == (causes, [])


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (torch.nn.LeakyReLU(0.2), linen.leaky_relu, "negative-slope"),
        (torch.nn.ELU(0.5), linen.elu, "alpha"),
        (torch.nn.ELU(), linen.silu, "other-activation"),
        (torch.nn.ReLU6(), linen.relu, "other-activation"),  # only a probe reaches 6
        (torch.nn.Hardtanh(-20, 20), lambda x: x.clip(max=20), "min-val"),
    ],
)
def test_another_curve(norm, ours, theirs, cause):
    layer, weights, x = norm
    port = linen.Sequential([linen.LayerNorm(1e-5), theirs]), {"layers_0": weights}
    assert named(conformance.parity(torch.nn.Sequential(layer, ours), port, x)) == [("1", cause)]


def test_a_wrong_input_of_a_residual_block_is_named_once(norm):
    layer, weights, x = norm
    first = torch.nn.Linear(16, 16)

    class Port(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = 4 * linen.Dense(16, name="a")(x)
            return x + linen.LayerNorm(1e-5, name="b")(x)

    model = Written(lambda first, layer, x: (y := first(x)) + layer(y), first, layer)
    found = conformance.parity(
        model, Port(), x, variables={"a": ported_models.weights_of(first), "b": weights}
    )
    assert named(found) == [("parts.1", "other-factor")]


def test_blocks_in_another_order_have_other_weights(norm):
    layers = [torch.nn.Linear(16, 16) for _ in range(4)]
    for each in layers[1::2]:
        each.weight.data /= 4

    def forward(a, b, c, d, x):
        x = x + b(a(x))
        return x + d(c(x))

    class Port(linen.Module):
        @linen.compact
        def __call__(self, x):
            return forward(*(linen.Dense(16) for _ in range(4)), x)

    weights = {f"Dense_{n}": ported_models.weights_of(layers[n - 2]) for n in range(4)}
    found = conformance.parity(Written(forward, *layers), Port(), norm[2], variables=weights)
    assert named(found) == [(f"parts.{n}", "other-weights") for n in range(4)]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_bad_input(norm):
    layer, weights, x = norm
    port = linen.LayerNorm(), weights
    for model, other, keywords, words in (
        (layer, port, {"match": ["norm"]}, "names of modules"),
        (layer, lambda x: None, {}, "must return arrays"),
        (torch.jit.script(layer), port, {}, "TorchScript"),
    ):
        with pytest.raises(conformance.UsageError, match=words):
            conformance.parity(model, other, x, **keywords)


def test_pages_keep_names_as_text(norm, tmp_path):
    layer, weights, x = norm
    model = torch.nn.Sequential()
    model.add_module("<b>norm", layer)
    found = conformance.parity(model, linen.LayerNorm(), x, variables=weights, out=tmp_path)
    for page in ((tmp_path / "index.html").read_text(), found._repr_html_()):
        assert "&lt;b&gt;norm" in page and "<b>norm" not in page
    assert json.loads((tmp_path / "results.json").read_text())["differences"][0]["where"] == "<b>norm"
