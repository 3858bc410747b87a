"""Every binding against values worked out on paper, on every target."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from conformance.adapters.binding import Binding, Call, Operand
from conformance.adapters.interop import to_numpy
from conformance.catalogue import OPERATORS
from conformance.targets import ADAPTERS, installed, known_targets, parse_targets
from conformance.workers import Worker

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
TARGETS = {target.name: target for target in known_targets() if installed(target) and not target.on_gpu}
WITH_GRADIENTS = [name for name in TARGETS if name != "numpy"]


def f32(values):
    return np.array(values, np.float32)


def f16(values):
    return np.array(values, np.float16)


def u8(values):
    return np.array(values, np.uint8)


@pytest.fixture(scope="module")
def workers():
    workers = {library: Worker(library) for library in ADAPTERS}
    yield workers
    for worker in workers.values():
        worker.close()


@pytest.fixture
def run(workers):
    def run(name, operator, params, wrt=(), **values):
        if name not in TARGETS:
            pytest.skip(f"{name} is not installed")
        target = TARGETS[name]
        (outcome,) = workers[target.library].run(target, operator, params, [values], wrt)
        return outcome

    return run


def assert_same(got, expected):
    """Structure, dtype and shape exactly; floats to a few units in the last place of float32."""
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif expected.dtype == np.float32:
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)
    else:
        assert (got.dtype, got.shape, got.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def assert_returns(outcome, expected):
    assert outcome.status == "returned", outcome
    assert_same(outcome.output, expected)


X = f32([[1, 3], [8, 4]])
ROW = np.arange(4, dtype=np.int16)
TEN = np.arange(10, dtype=np.int16)
RAGGED = [f32([1]), f32([1, 5, 5])]

FORWARD = [
    ("sum", {"keepdims": True}, {"x": X}, f32([[16]])),
    ("sum", {}, {"x": np.array([2**53, 1])}, np.array(2**53 + 1)),
    ("mean", {"axis": (0,)}, {"x": X}, f32([4.5, 3.5])),
    ("var", {"axis": 1, "ddof": 1.5}, {"x": X}, f32([4, 16])),
    ("std", {"axis": -1, "ddof": 0, "keepdims": True}, {"x": X}, f32([[1], [2]])),
    ("round", {"decimals": -1}, {"x": np.array([14.0, 26.0])}, np.array([10.0, 30.0])),
    ("cumsum", {}, {"x": X}, f32([1, 4, 12, 16])),
    ("cumsum", {"axis": 0}, {"x": X}, f32([[1, 3], [9, 7]])),
    ("sort", {}, {"x": X}, f32([[1, 3], [4, 8]])),
    ("sort", {"axis": None}, {"x": X}, f32([1, 3, 4, 8])),
    ("matmul", {}, {"x": X, "y": f32([1, 2])}, f32([7, 16])),
    (
        "average",
        {"axis": 0, "returned": True},
        {"x": X, "weights": f32([3, 1])},
        (f32([2.75, 3.25]), f32([4, 4])),
    ),
    (
        "average",
        {"axis": 1, "returned": True, "keepdims": True},
        {"x": X},
        (f32([[2], [6]]), f32([[2], [2]])),
    ),
    ("average", {"axis": ()}, {"x": X}, X),
    ("cosine_similarity", {"axis": 1}, {"x": f32([[3, 4], [0, 2]]), "y": f32([0, 1])}, f32([0.8, 1])),
    (
        "cosine_similarity",
        {"axis": -1, "eps": 10.0, "keepdims": True},
        {"x": f32([3, 4]), "y": f32([0, 20])},
        f32([0.4]),
    ),
    # The norm counts the repeats of a broadcast operand, and 300² is beyond float16.
    ("cosine_similarity", {"axis": (0, 1)}, {"x": f16([[300, 0], [0, 0]]), "y": f16([300])}, f16(0.5)),
    ("normalize", {"axis": 1, "scale": 2, "shift": 1}, {"x": X}, f32([[-1, 3], [3, -1]])),
    ("normalize", {"axis": 1, "ddof": 1, "eps": 2.0}, {"x": f32([[1, 3]])}, f32([[-0.5, 0.5]])),
    ("normalize", {"mean": 0.0}, {"x": f16([700, -100])}, f16([1.4, -0.2])),
    ("normalize", {"mean": 1 + 2.0**-30, "stddev": 2.0**-30}, {"x": f32([1])}, f32([-1])),
    ("normalize", {"stddev": 3.0, "eps": 16.0}, {"x": f32([0, 10])}, f32([-1, 1])),
    (
        "normalize",
        {"shift": 7},
        {"x": X, "mean": f32([[1, 2]]), "stddev": f32([[0], [-2]])},
        f32([[7, 7], [3.5, 6]]),
    ),
    ("normalize", {"ddof": 4, "eps": 1.0, "shift": 7}, {"x": X}, f32([[7, 7], [7, 7]])),
    ("normalize", {"shift": 7}, {"x": f32([0.1] * 7)}, f32([7] * 7)),
    ("normalize", {"batch": True}, {"x": RAGGED}, [f32([-1]), f32([-1, 1, 1])]),
    ("normalize", {"ddof": 1 / 3}, {"x": RAGGED}, [f32([0]), f32([-4 / 3, 2 / 3, 2 / 3])]),
    ("normalize", {}, {"x": np.array([2**24, 2**24 + 1], np.int32)}, f32([-1, 1])),
    (
        "normalize",
        {"mean": 0, "stddev": 1, "dtype": "int8"},
        {"x": f32([2.5, -2.5, 0.49999997, 300, -np.inf])},
        np.array([3, -3, 0, 127, -128], np.int8),
    ),
    ("normalize", {"scale": 1e30, "dtype": "int64"}, {"x": f32([0, 1])}, np.array([-(2**63), 2**63 - 1])),
    # As float32, 0.35 lies just under 3.5 tenths and 0.35 + 0.3 just over 6.5.
    ("slice", {"rel_start": 0.35, "rel_shape": 0.3}, {"x": TEN}, TEN[3:7]),
    ("slice", {"start": (1, 0), "rel_end": 1.0, "axis": (-1, 0)}, {"x": X}, f32([[3], [4]])),
    ("slice", {"start": 1}, {"x": X}, f32([[8, 4]])),
    ("slice", {"rel_start": -0.25, "shape": 5, "out_of_bounds": "pad"}, {"x": TEN}, TEN[[0, 0, 0, 0, 1, 2]]),
    (
        "slice",
        {"start": (3, -1), "shape": (1, 2), "out_of_bounds": "constant", "fill": 9},
        {"x": X},
        f32([[9, 9]]),
    ),
    (
        "slice",
        {"end": 2, "out_of_bounds": "pad", "fill": 2**53 + 1},
        {"x": np.array([1])},
        np.array([1, 2**53 + 1]),
    ),
    ("slice", {"start": -9, "end": -7, "out_of_bounds": "reflect_101"}, {"x": u8([5])}, u8([5, 5])),
    ("crop", {"shape": 5}, {"x": TEN}, TEN[3:8]),
    (
        "crop",
        {"shape": 7, "rounding": "truncate", "out_of_bounds": "edge"},
        {"x": ROW},
        ROW[[0, 0, 1, 2, 3, 3, 3]],
    ),
    ("crop", {"shape": (0, 1), "position": 1.0}, {"x": X}, f32([[3], [4]])),
    ("subtract", {"x": 1}, {"y": f16([3])}, f16([-2])),
    ("arange", {"stop": 2, "step": 0.5, "start": 1, "dtype": "float16"}, {}, f16([1, 1.5])),
    ("frexp", {}, {"x": f32([6])}, (f32([0.75]), np.array([3], np.int32))),
    ("trapezoid", {}, {"x": f32([0, 4]), "y": f32([1, 2])}, f32(6)),
    ("cast", {"dtype": "float8_e5m2"}, {"x": np.array([9], E4M3)}, np.array([8], ml_dtypes.float8_e5m2)),
    ("resize_nearest", {"size": (1,)}, {"x": f32([[1, 2, 3], [4, 5, 6]])}, f32([[2], [5]])),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("operator", "params", "values", "expected"), FORWARD)
def test_forward(run, target, operator, params, values, expected):
    assert_returns(run(target, operator, params, **values), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("pad", [9, 9, 0, 1, 2, 3, 9, 9]),
        ("trim_to_shape", [0, 1, 2, 3]),
        ("clamp", [0, 0, 0, 1, 2, 3, 3, 3]),
        ("reflect_1001", [1, 0, 0, 1, 2, 3, 3, 2]),
        ("reflect_101", [2, 1, 0, 1, 2, 3, 2, 1]),
        ("wrap", [2, 3, 0, 1, 2, 3, 0, 1]),
    ],
)
def test_out_of_bounds(run, target, policy, expected):
    outcome = run(target, "slice", {"start": -2, "end": 6, "out_of_bounds": policy, "fill": 9}, x=ROW)
    assert_returns(outcome, np.array(expected, np.int16))


@pytest.mark.parametrize(
    ("policy", "mode"),
    [("edge", "edge"), ("wrap", "wrap"), ("reflect", "symmetric"), ("reflect_101", "reflect")],
)
def test_windows_many_times_wider_than_the_array(run, policy, mode):
    outcome = run("numpy", "slice", {"start": -21, "end": 31, "out_of_bounds": policy}, x=ROW)
    assert_returns(outcome, np.pad(ROW, (21, 27), mode))


def test_weights_follow_the_order_of_the_axes(run):
    weights = np.zeros((4, 2, 3), np.int8)
    weights[3, 0, 1] = 2
    x = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    assert_returns(run("torch", "average", {"axis": (2, 0, 1)}, x=x, weights=weights), np.array(7.0))


def test_a_composed_average_refuses_weights_that_sum_to_zero(run):
    outcome = run("torch", "average", {}, x=f32([1, 2]), weights=f32([1, -1]))
    assert (outcome.status, outcome.message) == ("raised", "AssertionError: the weights sum to zero")


GRADIENTS = [
    ("var", {"ddof": 0}, {"x": np.array([1, 3], BF16)}, np.array(2, BF16), {"x": np.array([-2, 2], BF16)}),
    (
        "average",
        {},
        {"x": f32([0, 4]), "weights": f32([1, 3])},
        f32(4),
        {"weights": f32([-3, 1]), "x": f32([1, 3])},
    ),
    (
        "average",
        {"returned": True},
        {"x": f32([0, 4]), "weights": f32([1, 3])},
        (f32(4), f32(9)),
        {"x": f32([1, 3])},
    ),
    (
        "cosine_similarity",
        {"axis": (1,), "eps": 0.5},
        {"x": f32([[0, 0], [1, 0]]), "y": f32([0, 2])},
        f32([1, 1]),
        {"x": f32([[0, 2], [0, 1]]), "y": f32([0.5, 0])},
    ),
    ("normalize", {"shift": 1}, {"x": f32([2, 2])}, f32([1, 3]), {"x": f32([0, 0])}),
    ("normalize", {"shift": 1, "eps": 4.0}, {"x": f32([2, 2])}, f32([1, 3]), {"x": f32([-0.5, 0.5])}),
    ("normalize", {"ddof": 2, "shift": 1}, {"x": f32([1, 2])}, f32([1, 3]), {"x": f32([0, 0])}),
    (
        "normalize",
        {"batch": True, "stddev": 2.0},
        {"x": RAGGED},
        [f32([8]), f32([0, 0, 0])],
        {"x": [f32([3]), f32([-1, -1, -1])]},
    ),
    ("ldexp", {}, {"x": f32([1]), "y": np.array([3], np.int32)}, f32([1]), {"x": f32([8])}),
    # A float16 sum of ones stops at 2048.
    ("slice", {"end": 3000, "out_of_bounds": "wrap"}, {"x": f16([1])}, f16([1] * 3000), {"x": f16([3000])}),
    ("slice", {"start": 5, "end": 6, "out_of_bounds": "pad"}, {"x": f32([1])}, f32([1]), {"x": f32([0])}),
]


@pytest.mark.parametrize("target", WITH_GRADIENTS)
@pytest.mark.parametrize(("operator", "params", "values", "cotangent", "expected"), GRADIENTS)
def test_gradient(run, target, operator, params, values, cotangent, expected):
    outcome = run(target, operator, params, tuple(expected), **values, cotangent=cotangent)
    assert_returns(outcome, tuple(expected.values()))


@pytest.mark.parametrize("target", WITH_GRADIENTS)
@pytest.mark.parametrize("cotangent", [f32([1]), np.array(1.0)])
def test_a_cotangent_that_does_not_fit_is_skipped(run, target, cotangent):
    outcome = run(target, "sum", {}, ("x",), x=X, cotangent=cotangent)
    assert outcome.status == "skipped"
    assert "the forward output is float32[]" in outcome.message


@pytest.mark.parametrize(
    ("target", "operator", "params", "expression", "expected"),
    [
        ("torch", "var", {}, "torch.var(x)", f32(26 / 3)),
        ("torch", "sum", {"axis": ()}, "torch.sum(x, dim=())", f32(16)),
        (
            "torch",
            "normalize",
            {"axis": 1, "eps": 0.0},
            "F.layer_norm(x, (2,), eps=0.0)",
            f32([[-1, 1], [1, -1]]),
        ),
        ("numpy", "normalize", {"scale": 1}, "scipy.stats.zscore(x)", f32([[-1, -1], [1, 1]])),
        ("jax:jit", "normalize", {"eps": 0.0}, "jax.nn.standardize(x, epsilon=0.0)", f32([[-1, 1], [1, -1]])),
    ],
)
def test_native_calls_keep_the_library_s_defaults(run, target, operator, params, expression, expected):
    outcome = run(target, operator, params, x=X)
    assert (outcome.expression, outcome.composed) == (expression, False)
    assert_returns(outcome, expected)


@pytest.mark.parametrize(
    ("operator", "params"),
    [("average", {}), ("normalize", {"axis": 0}), ("slice", {"end": 1})],
)
def test_glue_is_marked(run, operator, params):
    assert run("torch", operator, params, x=X).composed


@pytest.mark.parametrize(
    ("target", "operator", "params", "x", "reason"),
    [
        ("numpy", "sum", {}, X.astype(BF16), "numpy has no bfloat16"),
        ("numpy", "gelu", {}, X, "numpy has no gelu"),
        ("numpy", "swish", {}, X, "np.swish does not exist"),
        ("torch", "var", {}, ROW, "torch.var takes no int16"),
        ("torch", "round", {"decimals": -1}, ROW, "torch.round takes no decimals for int16"),
        ("jax:jit", "slice", {"end": 5}, ROW, "policy 'error' refuses the window [0, 5) on length 4"),
    ],
)
def test_what_a_library_lacks_is_skipped(run, target, operator, params, x, reason):
    outcome = run(target, operator, params, x=x)
    assert (outcome.status, outcome.message) == ("skipped", reason)


def test_inputs_go_in_the_catalogue_s_order():
    for operator in OPERATORS.values():
        call = Call(operator.name, dict.fromkeys([*operator.parameters, *operator.inputs], 1), {})
        assert tuple(call.inputs) == operator.inputs


def test_pytorch_s_own_word_that_it_lacks_a_dtype_is_a_skip(run):
    outcome = run("torch", "sin", {}, x=X.astype(E4M3))
    assert outcome.status == "skipped"
    assert "not implemented for 'Float8_e4m3fn'" in outcome.message


def test_running_statistics_are_returned_and_the_inputs_are_kept(workers):
    values = {"x": f32([[1], [3]]), "running_mean": f32([4]), "running_var": f32([0])}
    call = parse_targets(["torch"])[0], "batch_norm", {"momentum": 0.5, "eps": 3.0}, values
    pytest.importorskip("torch")
    namespace = dict(values)
    exec("\n".join(workers["torch"].script(*call)), namespace)
    assert_same(namespace["got"], (f32([[-0.5], [0.5]]), f32([3]), f32([1])))
    assert values["running_mean"] == 4


@pytest.mark.parametrize(("source", "expected"), [("x.detach() * y", [0, 2]), ("(x * y).detach()", [0, 0])])
def test_a_gradient_that_pytorch_leaves_out_is_zero(source, expected):
    pytest.importorskip("torch")
    values = {"x": f32(2), "y": f32(3), "cotangent": f32(1)}
    call = Call("multiply", {}, dict.fromkeys(values, Operand("float32", ())), ("x", "y"))
    exec("\n".join(ADAPTERS["torch"].program(call, Binding(source)).script), values)
    assert list(values["got"]) == expected


def test_numpy_has_no_gradients(run):
    assert run("numpy", "sum", {}, ("x",), x=X, cotangent=f32(1)).message == "numpy has no gradients"


def test_a_refusal_is_raised(run):
    outcome = run("jax:eager", "round", {"decimals": -1}, x=ROW)
    assert outcome.status == "raised"
    assert outcome.message.startswith("NotImplementedError: ")


@pytest.mark.parametrize("target", TARGETS)
def test_every_layout_gives_the_same_values(workers, target):
    base = np.arange(24, dtype=np.float16).reshape(4, 6)
    views = [
        base[:2, :3],
        base[::2, ::2],
        base[:3, :2].T,
        base[:1:-1, ::-2],
        np.broadcast_to(base[0, :3], (2, 3)),
    ]
    target = TARGETS[target]
    outcomes = workers[target.library].run(target, "cumsum", {"axis": 1}, [{"x": view} for view in views])
    for outcome, view in zip(outcomes, views, strict=True):
        assert_returns(outcome, view.cumsum(1))


REPLAY = """
import json, sys
for inputs, imports, body in json.load(sys.stdin):
    namespace = {}
    exec(inputs, namespace)
    exec(imports + "\\n" + body, namespace)
    print(eval(sys.argv[1], namespace))
assert not any(name.startswith(("conformance", "optax")) for name in sys.modules)
"""
BITS = """(
    bits := lambda v: type(v)(map(bits, v)) if type(v) in (tuple, list) else (v.dtype, v.shape, v.tobytes())
)(got)"""
NOISE = "import ml_dtypes, numpy as np\nr = np.sin(np.arange(600.0)).reshape(20, 30)\n"
SCRIPTS = [
    ("var", {"axis": 0}, (), {"x": "r.astype('f')[::-2].T"}),
    ("normalize", {"axis": 0, "batch": True}, (), {"x": "[r[:3].astype('e'), r.astype('e')]"}),
    ("normalize", {"ddof": 1}, ("x",), {"x": "[r.astype(ml_dtypes.bfloat16)]", "cotangent": "x"}),
    ("cosine_similarity", {"axis": 1}, ("y", "x"), {"x": "r", "y": "r[0]", "cotangent": "r[:, 1]"}),
]


@pytest.mark.parametrize("library", sorted({target.library for target in TARGETS.values()}))
def test_scripts_give_the_worker_s_bits_in_a_clean_process(workers, library, tmp_path):
    scripts, expected = [], []
    for target in parse_targets([library]):
        for operator, params, wrt, sources in SCRIPTS:
            if wrt and target.name not in WITH_GRADIENTS:
                continue
            inputs = NOISE + "\n".join(f"{name} = {source}" for name, source in sources.items())
            namespace = {}
            exec(inputs, namespace)
            values = {name: namespace[name] for name in sources}
            (outcome,) = workers[library].run(target, operator, params, [values], wrt)
            imports, body = workers[library].script(target, operator, params, values, wrt)
            assert outcome.expression in body
            scripts.append((inputs, imports, body))
            expected.append(str(eval(BITS, {"got": outcome.output})))
    command = [sys.executable, "-c", REPLAY, BITS]
    replay = subprocess.run(command, input=json.dumps(scripts), capture_output=True, text=True, cwd=tmp_path)
    assert replay.returncode == 0, replay.stderr
    assert replay.stdout.splitlines() == expected


def test_to_numpy_shares_a_tensor_s_memory_and_strides():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T.requires_grad_()
    array = to_numpy(tensor)
    assert (array.dtype, array.strides, array.ctypes.data) == (BF16, (2, 6), tensor.data_ptr())
    assert array.tolist() == [[0, 3], [1, 4], [2, 5]]
    lazy = torch.tensor([1 + 2j]).conj()
    assert (to_numpy(lazy).tolist(), to_numpy(lazy.imag).tolist()) == ([1 - 2j], [-2])


def test_to_numpy_takes_jax_arrays_and_scalars():
    jnp = pytest.importorskip("jax.numpy")
    assert_same(to_numpy(jnp.asarray(X.astype(BF16))), X.astype(BF16))
    assert_same(to_numpy(np.float16(3)), f16(3))
