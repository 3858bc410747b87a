"""Single cases from the catalogue's generators. A run's own drawing would cost more than the tests do."""

import random
import zlib

import numpy as np

from conformance.calls import leaves
from conformance.cases import Case
from conformance.catalogue import OPERATORS
from conformance.declarations import FLOATS
from conformance.drawing import _recipes
from conformance.profiles import PROFILES
from conformance.signatures import OWN_DTYPE, Draw


def kinds_of(name):
    """Each (dtype, gradient) that an operator has cases for."""
    operator = OPERATORS[name]
    gradients = [(dtype, True) for dtype in FLOATS if operator.differentiable]
    return [(dtype, False) for dtype in operator.dtypes] + gradients


def drawn(name, dtype, gradient, size, seed):
    operator, chance = OPERATORS[name], random.Random(f"{name} {dtype} {gradient} {size} {seed}")
    draw = Draw(chance.randrange, size, PROFILES["quick"], integer=dtype not in FLOATS, gradient=gradient)
    signature, own = operator.cases(draw), chance.getrandbits(32)
    params = {key: dtype if value == OWN_DTYPE else value for key, value in signature.params.items()}
    recipes = list(dict.fromkeys(_recipes(operator, dtype, size, signature, own)))
    chance.shuffle(recipes)
    return Case(name, dtype, gradient, signature.operands, params, tuple(recipes), own)


def elements(case):
    shapes = (
        each.shapes if isinstance(each.shapes, list) else [each.shapes] for each in case.operands.values()
    )
    return sum(int(np.prod(shape)) for group in shapes for shape in group)


def described(call):
    """A call with its values, to paste into a session."""
    values = {**call.arrays, **({"cotangent": call.cotangent} if call.gradient else {})}
    parts = (
        f"{name}: {each.dtype} {each.tolist()}" for name, value in values.items() for each in leaves(value)
    )
    return "\n    ".join([str(call), *(part[:600] for part in parts)])


def in_rotation(options, name, turn=0):
    """One of the options, so that all of them are taken across the catalogue."""
    return options[(zlib.crc32(name.encode()) + turn) % len(options)]
