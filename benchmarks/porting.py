"""Parity of distilgpt2 and a Flax port, beside hooks and a tolerance for each layer. It takes a minute.

It needs transformers and flax, and `distilbert/distilgpt2` from Hugging Face.
Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1, or threads that wait count as CPU time.
"""

import time
from itertools import product

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers

import conformance

WIDTH, HEADS, LAYERS, WORDS = 768, 12, 6, 50257
TEXT = (
    "Nobody picks a tolerance: the error that an honest implementation may make is worked out for the input."
)
# By the number of the block.
PLANTED = {
    0: ("transformer.h.0.ln_1", "epsilon"),
    1: ("transformer.h.1.mlp.act", "gelu-form"),
    2: ("transformer.h.2.attn", "attention-scale"),
    3: ("transformer.h.3.attn.c_proj", "transposed-weight"),
    4: ("transformer.h.4.ln_2", "epsilon"),
}
# What a user pairs by hand, in the order of the pass. A fault shows at the first pair that includes it.
PAIRS = {"ln_1": "before", "attn": "attention", "ln_2": "between", "mlp.c_fc": "up", "mlp.c_proj": "down"}
SHOWS_AT = {0: "ln_1", 1: "mlp.c_proj", 2: "attn", 3: "attn", 4: "ln_2"}
TOLERANCES = (1e-5, 1e-4, 1e-3, 1e-2)


class Block(linen.Module):
    fault: int | None

    @linen.compact
    def __call__(self, x):
        def attend(q, k, v, mask):
            return linen.dot_product_attention(q * (8 if self.fault == 2 else 1), k, v, mask=mask)

        attention = linen.MultiHeadDotProductAttention(HEADS, attention_fn=attend, name="attention")
        normal = linen.LayerNorm(1e-6 if self.fault == 0 else 1e-5, name="before")(x)
        x = x + attention(normal, mask=linen.make_causal_mask(x[..., 0]))
        normal = linen.LayerNorm(1e-12 if self.fault == 4 else 1e-5, name="between")(x)
        hidden = jax.nn.gelu(linen.Dense(4 * WIDTH, name="up")(normal), approximate=self.fault != 1)
        return x + linen.Dense(WIDTH, name="down")(hidden)


class Port(linen.Module):
    faults: tuple[int, ...]

    @linen.compact
    def __call__(self, ids):
        words = linen.Embed(WORDS, WIDTH, name="words")
        x = words(ids) + linen.Embed(1024, WIDTH, name="places")(jnp.arange(ids.shape[1]))
        for number in range(LAYERS):
            x = Block(number if number in self.faults else None, name=f"block{number}")(x)
        return words.attend(linen.LayerNorm(1e-5, name="last")(x))


def ported(model, faults):
    state = {name.removeprefix("transformer."): each.numpy() for name, each in model.state_dict().items()}

    def layer(name, role="kernel"):
        return {role: state[f"{name}.weight"], "bias": state[f"{name}.bias"]}

    params = {
        "words": {"embedding": state["wte.weight"]},
        "places": {"embedding": state["wpe.weight"]},
        "last": layer("ln_f", "scale"),
    }
    for number in range(LAYERS):
        fused, out = layer(f"h.{number}.attn.c_attn"), layer(f"h.{number}.attn.c_proj")
        kernel = out["kernel"].T if number == 3 and 3 in faults else out["kernel"]
        attention = {"out": {**out, "kernel": kernel.reshape(HEADS, -1, WIDTH)}}
        for third, name in enumerate(("query", "key", "value")):
            parts = {key: np.split(each, 3, -1)[third] for key, each in fused.items()}
            attention[name] = {key: each.reshape(*each.shape[:-1], HEADS, -1) for key, each in parts.items()}
        params[f"block{number}"] = {
            "attention": attention,
            "before": layer(f"h.{number}.ln_1", "scale"),
            "between": layer(f"h.{number}.ln_2", "scale"),
            "up": layer(f"h.{number}.mlp.c_fc"),
            "down": layer(f"h.{number}.mlp.c_proj"),
        }
    return {"params": jax.tree.map(jnp.asarray, params)}


def by_hooks(model, port, ids, variables, tolerances):
    """For each tolerance, the layers that fail `assert_allclose`."""
    ours, hooks = {}, []
    for key in product(range(LAYERS), PAIRS):

        def keep(module, inputs, output, key=key):
            ours[key] = output[0] if isinstance(output, tuple) else output

        hooks.append(model.transformer.h[key[0]].get_submodule(key[1]).register_forward_hook(keep))
    with torch.no_grad():
        ours["logits"] = model(ids).logits
    for hook in hooks:
        hook.remove()
    logits, state = port.apply(variables, ids.numpy(), capture_intermediates=True)
    theirs = {"logits": logits}
    for number, name in product(range(LAYERS), PAIRS):
        theirs[number, name] = state["intermediates"][f"block{number}"][PAIRS[name]]["__call__"][0]

    def fails(key, tolerance):
        try:
            np.testing.assert_allclose(theirs[key], ours[key], rtol=tolerance, atol=tolerance)
        except AssertionError:
            return True
        return False

    return {tolerance: [key for key in ours if fails(key, tolerance)] for tolerance in tolerances}


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def main():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    print(f"{ids.shape[1]} tokens. Under each tolerance: how many layers fail, and the first of them.\n")
    heads = "Planted", "Layers", "Not judged", "Named with the cause", "Others named", "CPU seconds"
    heads += *map(str, TOLERANCES), "CPU seconds for one"
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for faults in ((), (), *((number,) for number in PLANTED), tuple(PLANTED)):
        port, variables = Port(faults), ported(model, faults)
        found, seconds = timed(conformance.parity, model.eval(), port, ids, variables=variables)
        named, wanted = (
            {(each.where, each.cause) for each in found.differences},
            set(map(PLANTED.get, faults)),
        )
        cells = [", ".join(PLANTED[number][1] for number in faults) or "none"]
        cells += *map(len, (found.layers, found.unjudged, named & wanted, named - wanted)), f"{seconds:.1f}"
        places = [(number, SHOWS_AT[number]) for number in faults]
        for failed in by_hooks(model, port, ids, variables, TOLERANCES).values():
            cells.append(f"{len(failed)}, {'right' if failed[0] in places else 'wrong'}" if failed else 0)
        cells.append(f"{timed(by_hooks, model, port, ids, variables, [1e-3])[1]:.2f}")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"\n{found}")


if __name__ == "__main__":
    main()
