"""Audits of two models from Hugging Face: what is judged, what it costs, and where planted faults are named.

python benchmarks/auditing.py [cost] [faults] [backward]
"""

import copy
import sys
import time
from pathlib import Path

import torch
import transformers

import conformance

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from audited import Spoiling

GPT, RESNET = "distilbert/distilgpt2", "microsoft/resnet-50"
SHAPES = {GPT: [(1, 128), (1, 12), (4, 200)], RESNET: [(1, 3, 224, 224), (3, 3, 160, 192)]}
PLANTED = {
    GPT: ["transformer.h.2.mlp.c_fc", "transformer.h.4.ln_1"],
    RESNET: [f"resnet.encoder.stages.1.layers.2.layer.1.{name}" for name in ("convolution", "normalization")],
}
DTYPES = {"float32": 1e-3, "bfloat16": 2e-2}  # and the relative size of a planted fault


def load(name, dtype):
    kind = transformers.AutoModelForCausalLM if name == GPT else transformers.AutoModelForImageClassification
    return kind.from_pretrained(name, dtype=getattr(torch, dtype)).eval()


def batch(name, shape, dtype):
    torch.manual_seed(0)
    return torch.randint(50_257, shape) if name == GPT else torch.randn(shape).to(getattr(torch, dtype))


def timed(repeats, function, *arguments, **keywords):
    """The best time, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        times.append(time.perf_counter() - start)
    return min(times), result


def failures(found):
    return ", ".join(sorted({f"{each.call}: {each.cause}" for each in found.failures})) or "none"


def cost():
    print(
        "| model | input | dtype | judged | failures | audit | float64 forward | ratio |\n" + "|---" * 8 + "|"
    )
    for name, shapes in SHAPES.items():
        models = {dtype: load(name, dtype) for dtype in DTYPES}
        wide = copy.deepcopy(models["float32"]).double()
        for shape in shapes:
            with torch.no_grad():
                forward, _ = timed(3, wide, batch(name, shape, "float64"))
            for dtype, model in models.items():
                seconds, found = timed(3, conformance.audit, model, batch(name, shape, dtype))
                print(
                    f"| {name.partition('/')[2]} | {'×'.join(map(str, shape))} | {dtype} | {found.judged} of "
                    f"{found.calls} | {failures(found)} | {seconds:.2f} s | {forward:.2f} s | "
                    f"{seconds / forward:.1f} |",
                    flush=True,
                )


def faults():
    """The kernel that reads this layer's weight is spoilt."""
    print("| planted at | dtype | named at |\n|---|---|---|")
    for name, layers in PLANTED.items():
        for dtype, size in DTYPES.items():
            model = load(name, dtype)
            for layer in layers:
                address = model.get_submodule(layer).weight.data_ptr()

                def chooses(operator, args, address=address):
                    return any(torch.is_tensor(each) and each.data_ptr() == address for each in args)

                with Spoiling(chooses, lambda y, size=size: y * (1 + size)):
                    found = conformance.audit(model, batch(name, SHAPES[name][0], dtype))
                print(
                    f"| {layer} | {dtype} | {', '.join(each.module for each in found.failures)} |", flush=True
                )


def backward():
    print("| model | dtype | judged | failures | audit |\n" + "|---" * 5 + "|")
    for name, shapes in SHAPES.items():
        for dtype in DTYPES:
            model, x = load(name, dtype), batch(name, shapes[0], dtype)
            seconds, found = timed(1, conformance.audit, model, x, backward=True)
            print(
                f"| {name} | {dtype} | {found.judged} of {found.calls} | {failures(found)} | "
                f"{seconds:.0f} s |",
                flush=True,
            )


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    for part in sys.argv[1:] or ("cost", "faults", "backward"):
        globals()[part]()
        print()
