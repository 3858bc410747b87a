"""Parity of distilgpt2 and a Flax port: faithful, and with five planted differences. It takes half a minute.

It needs transformers and flax, and `distilbert/distilgpt2` from Hugging Face. Run it as
`python -m benchmarks.porting`: as a script, the `kernels` beside it would hide one that transformers imports.
"""

import time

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
    is_faithful: bool

    @linen.compact
    def __call__(self, ids):
        words = linen.Embed(WORDS, WIDTH, name="words")
        x = words(ids) + linen.Embed(1024, WIDTH, name="places")(jnp.arange(ids.shape[1]))
        for number in range(LAYERS):
            x = Block(None if self.is_faithful else number, name=f"block{number}")(x)
        return words.attend(linen.LayerNorm(1e-5, name="last")(x))


def ported(model, is_faithful):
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
        kernel = out["kernel"].T if number == 3 and not is_faithful else out["kernel"]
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


def main():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    print(f"{ids.shape[1]} tokens\n")
    print("| Port | Layers | Not judged | Planted | Named with the cause | Others named | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    for label, planted in (("faithful, first call", {}), ("faithful", {}), ("with differences", PLANTED)):
        variables, start = ported(model, not planted), time.process_time()
        found = conformance.parity(model.eval(), Port(not planted), ids, variables=variables)
        named, wanted = {(each.where, each.cause) for each in found.differences}, set(planted.values())
        counts = found.layers, found.unjudged, wanted, named & wanted, named - wanted
        cells = label, *map(len, counts), f"{time.process_time() - start:.1f}"
        print(f"| {' | '.join(map(str, cells))} |")
    print(f"\n{found}")


if __name__ == "__main__":
    main()
