"""JAX, one primitive at a time (eager) or compiled as a whole (jit)."""

from types import MappingProxyType

from .binding import Call, Native
from .bindings import JAX
from .composed import composed
from .dialect import Dialect
from .normalization import native_or_composed
from .program import Adapter, Steps, convert_each, lines
from .switches import TF32, Switch


class JaxDialect(Dialect):
    def constant(self, value: str) -> str:
        return f"jax.lax.stop_gradient({value})"

    def settled(self, value: str) -> str:
        # XLA rewrites (x - a) - b as x - (a + b) for constant a and b.
        return f"jax.lax.optimization_barrier({value})"


DIALECT = JaxDialect("jnp")
_NORMALIZE = native_or_composed(DIALECT, Native("jax.nn.standardize", {"eps": "epsilon"}), "axis", "eps")


class Jax(Adapter):
    packages = ("jax", "jaxlib", "numpy")
    imports = "import jax\nimport jax.numpy as jnp\nimport numpy as np"
    namespace = "jnp"
    bindings = composed(DIALECT) | JAX | {"normalize": _NORMALIZE}
    modes = ("eager", "jit")
    compiling_modes = modes
    stepwise_modes = ("eager",)
    devices = ("cpu", "cuda")
    refusals = r"^TypePromotionError|Differentiation rule for '\w+' not implemented"
    forget = "jax.clear_caches()"
    environments = MappingProxyType(
        {
            # With a heap for each of XLA's threads, the worker grows three times as fast.
            "cpu": {"JAX_PLATFORMS": "cpu", "MALLOC_ARENA_MAX": "1"},
            # Left alone, each worker would reserve three quarters of the card.
            "cuda": {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        }
    )
    touch_gpu = 'np.asarray(jax.device_put(np.ones(1), jax.devices("cuda")[0]) + 1)'
    switches = (
        Switch(
            "jax_default_matmul_precision",
            "default-matmul-precision",
            f"{TF32}, or with fewer still",
            ("float32",),
            default=None,
            careful="highest",
            read="jax.config.jax_default_matmul_precision",
            write='jax.config.update("jax_default_matmul_precision", {})',
        ),
    )

    def settings(self, call: Call) -> str:
        return lines(
            'jax.config.update("jax_enable_x64", True)',
            f'jax.config.update("jax_default_device", jax.devices("{call.device}")[0])',
        )

    def load(self, call: Call, name: str) -> str:
        # A compiled function takes NumPy arrays. In eager mode their methods would run NumPy's code.
        if call.mode == "jit":
            return name
        return convert_each(lambda array: f"jax.device_put({array})", name, call.holder(name))

    def forward(self, call: Call) -> Steps:
        return super().forward(call)._replace(definitions=_compile("f", call))

    def gradient(self, call: Call) -> Steps:
        arrays, wrt = ", ".join(call.operands), ", ".join(call.wrt)
        f = "f" if arrays == wrt else f"lambda {wrt}: f({arrays})"
        cotangent = f"{call.container}(cotangent)" if call.container else "cotangent"
        vjp = f"vjp = lambda {arrays}, cotangent: jax.vjp({f}, {wrt})[1]({cotangent})"
        arguments = f"{self.loaded(call)}, {self.load(call, 'cotangent')}"
        return Steps(
            f"got = jax.tree_util.tree_map(np.asarray, vjp({arguments}))",
            definitions=lines(vjp, _compile("vjp", call)),
            probe=f"jax.eval_shape(f, {arrays})",
        )


def _compile(function: str, call: Call) -> str:
    return f"{function} = jax.jit({function})" if call.mode == "jit" else ""


ADAPTER = Jax()
