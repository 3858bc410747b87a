"""Hypothesis draws the structure of cases: shapes, axes, parameters, layouts and a seed."""

from __future__ import annotations

import math
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from conformance.cases import Case
from conformance.catalogue import operator_named
from conformance.declarations import FLOATS, Operator
from conformance.profiles import SIZES, Profile
from conformance.recipes import RECIPES, recipes_for
from conformance.references.ball import Shape
from conformance.signatures import OWN_DTYPE, Draw, Operand, Signature

T = TypeVar("T")

_RECIPES_PER_CASE = {"long": 8, "strided": 8, "huge": 3}
_ARB_ELEMENTS = 200  # float64 cases beyond this size leave out extreme values, for the sake of time
_OVERSAMPLING = 2
_LEAST_POOL = 12
_LEAST_LITERAL, _FAR = 100, 3**50


@cache
def _indices(count: int) -> st.SearchStrategy[int]:
    """Hypothesis now and then draws a literal from the source of a checkout, but not of an installed wheel.

    It passes over the small ones, and no literal is as large as `_FAR`.
    """
    if count <= _LEAST_LITERAL:
        return st.sampled_from(range(count))
    return st.integers(_FAR, _FAR + count - 1).map(lambda far: far - _FAR)


def signatures(
    operator: Operator, size: str, profile: Profile, *, integer: bool = False, gradient: bool = False
) -> st.SearchStrategy[Signature]:
    @st.composite
    def signature(draw: st.DrawFn) -> Signature:
        return operator.cases(
            Draw(lambda count: draw(_indices(count)), size, profile, integer=integer, gradient=gradient)
        )

    return signature()


def _examples(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    found: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(example: T) -> None:
        found.append(example)

    collect()
    return found


def _shapes(signature: Signature) -> Iterator[Shape]:
    for operand in signature.operands.values():
        yield from operand.shapes if isinstance(operand.shapes, list) else [operand.shapes]


def _kind(name: str, value: Any) -> Any:
    """Values that exercise the same code count as one."""
    if name == "ddof" and value > 1:
        return "several"
    return type(value) if value and (isinstance(value, tuple) or name == "axis") else value


def _traits(signature: Signature) -> set[Any]:
    """What sets a signature apart, singly and in pairs."""
    traits = {f"{name}={_kind(name, value)}" for name, value in signature.params.items()}
    traits |= {f"no {name}" for name in ("axis", "ddof", "eps") if name not in signature.params}
    shapes = list(_shapes(signature))
    traits.add(f"{list(signature.operands)} in {len(shapes)} shapes, {len(set(shapes))} distinct")
    traits |= {f"{name} in {each.dtype}" for name, each in signature.operands.items() if each.dtype}
    traits |= {f"{name} as {each.role}" for name, each in signature.operands.items()}
    shape, layout = shapes[0] if shapes else (), next(iter(signature.operands.values()), Operand(())).layout
    walked = [axis for axis in layout.order or range(len(shape)) if shape[axis] > 1]
    is_inner = bool(walked) and shape[walked[-1]] == max(shape)
    traits |= {
        f"longest is innermost: {is_inner}",
        f"step {layout.step}",
        f"length {max(shape, default=0).bit_length() // 2}",
    }
    return {*traits, *combinations(sorted(traits), 2)}


def _complication(signature: Signature) -> tuple[bool, int]:
    shapes = list(_shapes(signature))
    return any(math.prod(shape) < 2 for shape in shapes), len(
        signature.params.keys() - {"axis", "eps"}
    ) + len(shapes)


def _varied(pool: list[Signature], count: int, used: Counter[Any]) -> list[Signature]:
    """Take from the pool those that add most: traits new to this dtype first, then rare in any.

    Every other one is among the plainest, as most real calls are.
    """
    traits = {id(signature): _traits(signature) for signature in pool}
    seen: set[Any] = set()
    chosen: list[Signature] = []

    def novelty(signature: Signature) -> float:
        own = traits[id(signature)]
        singles = math.fsum(  # a set's order, which differs between processes, must not break a tie
            (trait not in seen) + 2 / (1 + used[trait]) ** 2 for trait in own if isinstance(trait, str)
        )
        return singles / math.sqrt(len(own)) + len(own - seen) / len(own)

    while pool and len(chosen) < count:
        places = sorted(range(len(pool)), key=lambda place: _complication(pool[place]))
        places = places if len(chosen) % 2 else places[: len(pool) // 3 + 1]
        chosen.append(pool.pop(max(places, key=lambda place: novelty(pool[place]))))
        seen |= traits[id(chosen[-1])]
        used.update(traits[id(chosen[-1])])
    return chosen


def _recipes(operator: Operator, dtype: str, size: str, signature: Signature, turn: int) -> tuple[str, ...]:
    elements, every = sum(map(math.prod, _shapes(signature))), recipes_for(operator.recipes, dtype in FLOATS)
    own = every[len(recipes_for((), dtype in FLOATS)) :]
    is_beyond_arb = dtype == "float64" and elements > _ARB_ELEMENTS
    names = [name for name in every if not (RECIPES[name].extreme and is_beyond_arb)]
    if not elements:
        return (names[0],)
    if size not in _RECIPES_PER_CASE:
        # A small signature costs far more to draw, plan and compile than to fill again.
        again = own if operator.elementwise else [name for name in names if not RECIPES[name].extreme]
        return *names, *again
    # Long sums drift most on constant data. The other recipes take turns.
    rest = [name for name in names if name != "constant" and name not in own]
    more = _RECIPES_PER_CASE[size] - 1
    turns = dict.fromkeys(rest[(turn * more + step) % len(rest)] for step in range(more))
    return "constant", *turns, *(name for name in own if name in names), *["fraction"] * (dtype in FLOATS)


def _counts(each: float, dtypes: tuple[str, ...], first: int) -> dict[str, int]:
    """Whole numbers with at least this mean. The dtypes that get one more start at `first`."""
    total = math.ceil(each * len(dtypes))
    return {
        dtype: (total + (first - place) % len(dtypes)) // len(dtypes) for place, dtype in enumerate(dtypes)
    }


def _drawn(
    operator: Operator, profile: Profile, size: str, dtypes: tuple[str, ...], gradient: bool, stream: int
) -> Iterator[tuple[str, list[Signature]]]:
    integer = dtypes is not FLOATS
    counts = _counts(getattr(profile, size) * operator.shares.get(size, 1) / (1 + integer), dtypes, stream)
    strategy = signatures(operator, size, profile, integer=integer, gradient=gradient)
    wanted = sum(counts.values())
    drawn = _examples(strategy, max(wanted * _OVERSAMPLING, _LEAST_POOL), stream) if wanted else []
    staples = operator.integer_staples if integer else operator.staples
    pool: list[Signature] = []
    used: Counter[Any] = Counter()
    for dtype, count in counts.items():
        pool = pool if len(pool) >= count else drawn.copy()
        yield dtype, [*_varied(pool, count, used), *(staples if size == "medium" and not gradient else ())]


def draw_cases(operator: Operator, profile: Profile, seed: int) -> Iterator[Case]:
    """The cases of every dtype and direction. Selecting among them does not change them."""
    kinds = [(FLOATS, False), *[(FLOATS, True)] * bool(operator.differentiable), (operator.integers, False)]
    for (dtypes, gradient), size in product(kinds, SIZES):
        stream = zlib.crc32(f"{seed} {operator.name} {dtypes} {gradient} {size}".encode())
        for dtype, chosen in _drawn(operator, profile, size, dtypes, gradient, stream):
            for turn, signature in enumerate(chosen):
                own = zlib.crc32(f"{stream} {dtype} {turn}".encode())
                recipes = _recipes(operator, dtype, size, signature, stream + turn)
                threads = 2 if size == "huge" else 1 + own % 2 if size in _RECIPES_PER_CASE else 1
                params = {name: dtype if v == OWN_DTYPE else v for name, v in signature.params.items()}
                yield Case(operator.name, dtype, gradient, signature.operands, params, recipes, own, threads)


def drawn_cases(operators: Sequence[str], profile: Profile, seed: int) -> list[Case]:
    with tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)  # or it leaves a cache in the working folder
        try:
            return [case for name in operators for case in draw_cases(operator_named(name), profile, seed)]
        finally:
            set_hypothesis_home_dir(None)
