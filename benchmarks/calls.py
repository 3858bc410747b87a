"""A typical small and a typical large float32 call of every operator."""

import math
from typing import Any

import numpy as np

from conformance.declarations import Operator

MATRICES = (32, 100), (4096, 1024)
IMAGES = (2, 4, 20, 20), (16, 64, 64, 64)

_ON_IMAGES = "group_norm instance_norm batch_norm resize_nearest resize_linear avg_pool2d crop"
_POSITIVE = "sqrt rsqrt log log2 log10 log1p gammaln digamma power xlogy"
_IN_UNIT_INTERVAL = "arcsin arccos arctanh erfinv logit binary_cross_entropy"
_ANY = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return _ANY.standard_normal(shape, np.float32)


def unit(*shape: int) -> Any:
    return np.float32(0.01) + np.float32(0.98) * _ANY.random(shape, np.float32)


def _filled(name: str, shape: tuple[int, ...]) -> Any:
    if name in _POSITIVE.split():
        return np.exp(normal(*shape) / 2)
    if name in ("prod", "cumprod"):
        return 1 + normal(*shape) / 64
    if name == "arccosh":
        return 1 / unit(*shape)
    return unit(*shape) if name in _IN_UNIT_INTERVAL.split() else normal(*shape)


def _of_products(name: str, large: bool) -> dict[str, Any] | None:
    def pair(*shapes: tuple[int, ...]) -> dict[str, Any]:
        return {"x": normal(*shapes[2 * large]), "y": normal(*shapes[2 * large + 1])}

    match name:
        case "matmul" | "dot":
            return pair((32, 100), (100, 32), (2048, 256), (256, 2048))
        case "cdist":
            return pair((32, 16), (32, 16), (1024, 64), (1024, 64))
        case "cov" | "corrcoef":
            return {"x": normal(256, 16384) if large else normal(8, 400)}
        case "conv2d":
            batch, channels, side = (8, 32, 64) if large else (2, 4, 12)
            weight = normal(2 * channels, channels, 3, 3)
            return {"x": normal(batch, channels, side, side), "weight": weight, "padding": 1}
        case "attention":
            shape = (4, 8, 256, 64) if large else (1, 2, 16, 32)
            return {each: normal(*shape) for each in ("query", "key", "value")}
    return None


def _own(name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Where arrays of one shape and the default parameters do not make a typical call."""
    size, length = math.prod(shape), shape[-1]
    match name:
        case "average":
            return {"weights": unit(*shape)}
        case "quantile" | "nanquantile":
            return {"q": 0.3}
        case "histogram":
            return {"bins": 10, "range": (-4.0, 4.0)}
        case "normalize" | "cosine_similarity":
            return {"eps": 1e-5}
        case "layer_norm":
            return {"weight": normal(length), "bias": normal(length)}
        case "rms_norm":
            return {"weight": normal(length)}
        case "group_norm":
            return {"groups": 2}
        case "cross_entropy":
            return {"target": _ANY.integers(length, size=shape[0])}
        case "binary_cross_entropy_with_logits" | "kl_div":
            return {"target": unit(*shape)}
        case "clip":
            return {"min": -1.0, "max": 1.0}
        case "round":
            return {"decimals": 2}
        case "cast":
            return {"dtype": "float16"}
        case "quantize":
            return {"scale": 0.05}
        case "ldexp":
            return {"y": _ANY.integers(-8, 8, shape, np.int32)}
        case "slice":
            return {"rel_start": 0.25}
        case "crop":
            return {"shape": (shape[-2] * 3 // 4, length * 3 // 4), "axis": (2, 3)}
        case "resize_nearest" | "resize_linear":
            return {"size": (shape[-2] * 3 // 4, length * 5 // 4)}
        case "avg_pool2d":
            return {"kernel_size": 2}
        case "linspace":
            return {"start": -1.0, "stop": 2.5, "num": size, "dtype": "float32"}
        case "arange":
            return {"start": 0.5, "stop": size / 10, "step": 0.1, "dtype": "float32"}
        case "interp":
            return {"xp": np.linspace(-4, 4, length, dtype=np.float32), "fp": normal(length)}
        case "searchsorted":
            return {"x": np.sort(normal(length))}
    return {}


def typical(operator: Operator, *, large: bool) -> dict[str, Any]:
    """Its arguments by name. An operator that has an axis works along the last."""
    name = operator.name
    if arguments := _of_products(name, large):
        return arguments
    shape = (IMAGES if name in _ON_IMAGES.split() else MATRICES)[large]
    arguments = _own(name, shape)
    inputs = {
        each: arguments.pop(each) if each in arguments else _filled(name, shape) for each in operator.inputs
    }
    return inputs | ({"axis": len(shape) - 1} if "axis" in operator.parameters else {}) | arguments
