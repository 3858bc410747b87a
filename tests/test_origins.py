"""DALI, Paddle and MXNet without the libraries: their bindings' source, and their faults in NumPy."""

import ast
import builtins
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from subjects import subject_of, units

from conformance import judge, reference
from conformance.adapters.binding import Call, Operand, Unsupported, described
from conformance.adapters.serve import one_line
from conformance.catalogue import OPERATORS
from conformance.drawing import draw_cases
from conformance.errors import UsageError
from conformance.profiles import PROFILES, Profile
from conformance.references.ball import Refused
from conformance.running.examination import examine
from conformance.targets import ADAPTERS, installed, known_targets, parse_targets
from conformance.workers import Worker

LIBRARIES = ("dali", "paddle", "mxnet")


def test_they_run_only_when_named():
    assert not {target.library for target in known_targets()} & set(LIBRARIES)
    names = [target.name for target in parse_targets(LIBRARIES)]
    assert names == ["dali:keywords", "dali:positional", "paddle", "mxnet"]
    assert all(len(parse_targets([name])) == 1 for name in names)  # so that a witness names one


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_absent_one_points_to_the_option(library):
    if installed(parse_targets([library])[0]):
        pytest.skip(f"{library} is installed")
    with Worker(library) as worker, pytest.raises(UsageError, match="give --python an interpreter"):
        worker.describe()


def unbound_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return {name.id for name in names} - bound - set(dir(builtins))


def test_every_binding_writes_a_whole_program():
    assert all(set(ADAPTERS[library].bindings) <= set(OPERATORS) for library in LIBRARIES)
    unused = {(library, name) for library in LIBRARIES for name in ADAPTERS[library].bindings}
    for operator in sorted({name for _, name in unused}):
        for case in draw_cases(
            OPERATORS[operator], Profile(4 if OPERATORS[operator].elementwise else 2, 0, 0, 0), 0
        ):
            try:
                (sample,) = replace(case, recipes=case.recipes[:1]).samples()
            except Refused:
                continue
            arguments, _ = described([sample.values])
            for target in parse_targets(LIBRARIES):
                adapter = ADAPTERS[target.library]
                call = Call(operator, case.params, arguments, sample.call.wrt, mode=target.mode)
                with suppress(Unsupported):
                    program = adapter.program(call, adapter.bind(call))
                    assert unbound_names("\n".join([*program.script, program.probe])) <= set(arguments), call
                    unused.discard((target.library, operator))
    assert not unused


def expression(name, operator, params, **arrays):
    (target,) = parse_targets([name])
    arguments = {"x": Operand("float32", (4, 10)), **arrays}
    return ADAPTERS[target.library].bind(Call(operator, params, arguments, mode=target.mode)).expression


WINDOW = {"rel_start": 0.25, "shape": 3, "axis": -1}


@pytest.mark.parametrize(
    ("name", "operator", "params", "expected"),
    [
        ("dali:keywords", "normalize", {"axis": -1, "eps": 0.5}, "fn.normalize(x, axes=(1,), epsilon=0.5)"),
        (
            "dali:keywords",
            "normalize",
            {"axis": 0, "mean": 1, "stddev": 2},
            "fn.normalize(x, mean=1, stddev=2)",
        ),
        ("dali:keywords", "slice", WINDOW, "fn.slice(x, rel_start=(0.25,), shape=(3,), axes=(1,))"),
        (
            "dali:positional",
            "slice",
            WINDOW,
            "fn.slice(x, np.float32([0.25]), np.float32([3]), "
            "normalized_anchor=True, normalized_shape=False, axes=(1,))",
        ),
        (
            "dali:keywords",
            "crop",
            {"shape": (2,), "position": (0.1,)},
            "fn.squeeze(fn.crop(fn.reshape(x, shape=(1, 4, 10, 1), layout='DHWC'), "
            "crop_d=0, crop_h=2, crop_w=0, crop_pos_y=0.1), axes=(0, 3))",
        ),
        ("paddle", "var", {}, "paddle.var(x)"),
        ("paddle", "std", {"ddof": 0, "keepdims": True}, "paddle.std(x, unbiased=False, keepdim=True)"),
        ("paddle", "quantile", {"q": 0.5, "axis": (0, 1)}, "paddle.quantile(x, q=0.5, axis=[0, 1])"),
        ("mxnet", "elu", {}, "mx.npx.leaky_relu(x, act_type='elu', slope=1.0)"),
        ("mxnet", "clip", {"max": 2}, "mx.np.clip(x, None, 2)"),
    ],
)
def test_spelling(name, operator, params, expected):
    assert expression(name, operator, params) == expected


@pytest.mark.parametrize(
    ("name", "operator", "params", "dtype", "reason"),
    [
        ("dali:positional", "normalize", {}, "float32", "only slice has a positional spelling"),
        ("dali:positional", "slice", {"start": 0, "end": 1}, "float32", "an anchor and a shape"),
        ("dali:keywords", "normalize", {}, "float64", "fn.normalize takes no float64"),
        ("paddle", "std", {"ddof": 2}, "float32", "takes no ddof=2"),
        ("paddle", "sum", {}, "uint16", "paddle has no uint16"),  # it would read them as bfloat16
        ("mxnet", "ptp", {}, "float32", "mxnet has no binding for ptp"),  # NumPy would answer
    ],
)
def test_what_is_skipped(name, operator, params, dtype, reason):
    with pytest.raises(Unsupported, match=reason):
        expression(name, operator, params, x=Operand(dtype, (3,)))


@pytest.mark.parametrize(
    "text",
    [
        'Traceback (most recent call last):\n  File "../a.h", line 3\nMXNetError: No axis.\nMore.',
        'Traceback (most recent call last):\n  File "../a.h", line 3\nNo axis.',
        'Critical error in pipeline:\nError in slice,\n  File "a.py"\n\nencountered:\n\nNo axis.\nMore.',
    ],
)
def test_a_message_leaves_out_its_traceback(text):
    assert one_line(RuntimeError(text)) == "RuntimeError: No axis."


class Faulty:
    """Each fault as a few lines of float32 arithmetic, for the calls that those lines cover."""

    def forward(self, operator, arguments):
        return getattr(self, operator)(**arguments)

    def cosine_similarity(self, x, y, axis=-1, eps=0, keepdims=False):
        x, y = np.broadcast_arrays(x, y)
        dot, xx, yy = ((a * b).sum(axis, keepdims=keepdims) for a, b in ((x, y), (x, x), (y, y)))
        return np.asarray(dot / np.sqrt(np.clip(xx * yy, eps * eps, np.finfo(x.dtype).max)))

    def normalize(self, x, axis=None, eps=0, **rest):
        if rest or eps or isinstance(x, list) or not x.size:
            raise NotImplementedError
        total = x.sum(axis, keepdims=True, dtype=np.float64).astype(np.float32)
        deviations = x.astype(np.float32) - total * np.float32(total.size / x.size)
        variance = np.square(deviations).mean(axis, keepdims=True)
        return np.where(variance == 0, 0, deviations / np.sqrt(variance))

    def slice(self, x, rel_start=None, axis=None, shape=None, rel_shape=None, **rest):
        if not rel_start or not (shape or rel_shape):
            raise NotImplementedError
        window = {"start": [], "end": []}
        for turn, each in enumerate(axis or range(len(rel_start))):
            length = x.shape[each]
            anchor = float(np.float32(rel_start[turn])) * length
            size = shape[turn] if shape else float(np.float32(rel_shape[turn])) * length
            rounded = float(np.float32(anchor))
            for name, edge in (("start", rounded), ("end", (rounded if shape else anchor) + size)):
                window[name].append(int(edge + math.copysign(0.5, edge)))
        return reference(
            "slice", x, axis=axis, **{name: tuple(each) for name, each in window.items()}, **rest
        )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("operator", "dtypes", "cause"),
    [
        ("cosine_similarity", ["float32"], "norm-product-clipped"),
        ("normalize", ["float32", "uint8", "int32"], "constant-becomes-one"),
        ("slice", OPERATORS["slice"].dtypes, "anchor-rounded-twice"),
    ],
)
def test_the_generators_find_the_kind_of_fault(operator, dtypes, cause, seed):
    cases = units(("cosine_similarity", "normalize", "slice"), seed, PROFILES["standard"]._replace(huge=0))
    subjects = [subject_of("faulty", Faulty())]
    findings = (
        each for dtype in dtypes for each in examine(cases[operator, dtype, False], subjects).findings
    )
    assert any(finding.cause == cause for finding in findings)


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("operator", "arrays", "params", "output", "cause"),
    [
        # The floor alone gives this, and the clipped product must not take the blame.
        ("cosine_similarity", [f32([0.25]), f32([0.5])], {"eps": 0.5}, f32(0.25), "eps-floors-product"),
        # Its own axis 0 gives y the norm 5, where its copies have 3√2 and 4√2.
        (
            "cosine_similarity",
            [f32([[1, 1], [0, 0]]), f32([3, 4])],
            {"axis": 0},
            f32([0.6, 0.8]),
            "axis-counted-per-operand",
        ),
        (
            "normalize",
            [f32([1, 3])],
            {"ddof": 2, "eps": 0.25},
            f32([-2, 2]),
            "no-freedom-gives-zero-variance",
        ),
        ("var", [f32([1, 3])], {"ddof": 3}, f32(2.0**-63), "freedom-wraps"),
        ("log_softmax", [f32([0, 200, 200])], {}, f32([-64, 0, 0]) - f32(math.log(2)), "logits-clipped"),
        ("cast", [f32([0.5, 2.5])], {"dtype": "int32"}, np.int32([1, 3]), "cast-rounds"),
        (
            "crop",
            [np.ones(1)],
            {"shape": 2, "position": 0, "out_of_bounds": "pad", "fill": 0.1},
            f32([1, 0.1]).astype(np.float64),
            "parameter-in-float32",
        ),
    ],
)
def test_their_other_habits_have_causes(operator, arrays, params, output, cause):
    assert judge(operator, *arrays, output=output, **params).cause == cause
