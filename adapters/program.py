"""The source around a binding. A worker runs it and a reproducer prints it."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from .binding import ML_DTYPES, Binder, Binding, Call, Native, Unsupported, parts, tuple_of
from .switches import Switch


class Program(NamedTuple):
    imports: str
    settings: str  # the library's global state, set again whenever it differs
    definitions: str  # run once for each signature; they bind `f`
    body: str  # run for each value set: from NumPy arrays to `got`
    arguments: str  # the names of those arrays
    probe: str  # for gradients, an expression with the forward output's shapes and dtypes
    function: str  # as in the binding
    refusals: str = ""  # as in the adapter
    lack: str = ""  # an expression: why the installed library cannot run this, or an empty string

    @property
    def script(self) -> tuple[str, str]:
        return self.imports, lines(self.settings, self.definitions, self.body)


class Steps(NamedTuple):
    """An adapter's share of a program, given `f`."""

    body: str
    definitions: str = ""
    probe: str = ""


def lines(*blocks: str) -> str:
    return "\n".join(filter(None, blocks))


def convert_each(convert: Callable[[str], str], value: str, container: str | None) -> str:
    """Source that converts one array, or every array in a list or a tuple."""
    if container is None:
        return convert(value)
    each = f"{convert('part')} for part in {value}"
    return f"[{each}]" if container == "list" else f"tuple({each})"


def forwards(call: Call, name: str, array: str) -> str:
    """Source for one of this argument's arrays, copied if it has a negative stride."""
    if name not in call.backwards:
        return array
    return f"({array}.copy('K') if any(step < 0 for step in {array}.strides) else {array})"


class Adapter:
    """How to reach one library. It only writes source, so it works without the library."""

    packages: tuple[str, ...]  # whose versions matter; the first is the library
    imports: str
    unfit: str = ""  # an expression: why what was imported cannot serve, or an empty string
    namespace: ClassVar[str] = ""  # if any, where an operator that `bindings` lacks has its own name
    renames: ClassVar[Mapping[str, str]] = {}  # of parameters, for those operators
    bindings: ClassVar[Mapping[str, Binder]] = {}
    lacks_dtypes: ClassVar[tuple[str, ...]] = ()  # in every operator
    only_when_named: ClassVar[bool] = False
    devices: ClassVar[tuple[str, ...]] = ("cpu",)  # the first is the one that the bare name means
    modes: ClassVar[tuple[str | None, ...]] = (None,)
    named_modes: ClassVar[tuple[str, ...]] = ()  # further modes, which run only when they are named
    compiling_modes: ClassVar[tuple[str | None, ...]] = ()  # those that compile for each signature
    stepwise_modes: ClassVar[tuple[str, ...]] = ()  # those among them that compile each step apart
    patience: ClassVar[Mapping[str | None, float]] = {}  # by mode, a factor on the timeout
    forget: ClassVar[str] = ""  # source that empties the library's own caches
    environments: ClassVar[Mapping[str, Mapping[str, str]]] = {}  # a worker's variables, by device
    touch_gpu: ClassVar[str] = ""  # source that raises unless the library can work on the GPU
    switches: ClassVar[tuple[Switch, ...]] = ()
    refusals: ClassVar[str] = ""  # a pattern for its errors that say it lacks a dtype or a gradient

    def bind(self, call: Call) -> Binding:
        """Raises Unsupported for what the library does not have."""
        if not all(dtype.isidentifier() for dtype in call.dtypes):  # they enter source
            raise Unsupported(f"{call.params['dtype']!r} is not a dtype")
        if not all(part.is_float for name in call.wrt for part in parts(call.operands[name])):
            raise Unsupported("integers have no gradient")
        binder = self.bindings.get(call.operator)
        if not (binder or self.namespace):
            raise Unsupported(f"{self.packages[0]} has no binding for {call.operator}")
        if lacking := call.dtypes.intersection(self.lacks_dtypes):
            raise Unsupported(f"{self.packages[0]} has no {min(lacking)}")
        return (binder or Native(f"{self.namespace}.{call.operator}", self.renames))(call)

    def program(self, call: Call, binding: Binding) -> Program:
        steps = self.gradient(call) if call.wrt else self.forward(call)
        arrays = ", ".join(call.operands)
        formats = "import ml_dtypes" if call.dtypes & set(ML_DTYPES) else ""
        return Program(
            imports=lines(formats, self.imports, binding.imports),
            settings=self.settings(call),
            definitions=lines(
                self.helpers(call), f"f = lambda {arrays}: {binding.expression}", steps.definitions
            ),
            body=steps.body,
            arguments=", ".join(call.arguments),
            probe=steps.probe,
            function=binding.function,
            refusals=self.refusals,
            lack=self.lack(call),
        )

    def lack(self, call: Call) -> str:
        """As in `Program`."""
        return ""

    def settings(self, call: Call) -> str:
        return ""

    def helpers(self, call: Call) -> str:
        """Source that defines what `load` and `store` call."""
        return ""

    def load(self, call: Call, name: str) -> str:
        """Source that turns the NumPy argument of this name into the library's own."""
        return name

    def store(self, call: Call, value: str) -> str:
        """Source that turns one of the library's arrays into NumPy's."""
        return f"np.asarray({value})"

    def loaded(self, call: Call) -> str:
        return ", ".join(self.load(call, name) for name in call.operands)

    def forward(self, call: Call) -> Steps:
        return self.calling("f", call)

    def calling(self, function: str, call: Call) -> Steps:
        got = convert_each(lambda value: self.store(call, value), "out", call.container)
        return Steps(lines(f"out = {function}({self.loaded(call)})", f"got = {got}"))

    def gradient(self, call: Call) -> Steps:
        raise Unsupported(f"{self.packages[0]} has no gradients")


class Taped(Adapter):
    """A library that records the forward call, and leaves each gradient on its input."""

    def leaf(self, call: Call, name: str) -> str:
        """Source that binds `{name}_leaf` to an input whose gradient is wanted."""
        return f"{name}_leaf = {self.load(call, name)}"

    def backward(self, call: Call, arguments: str, cotangent: str) -> Steps:
        """Source that calls `f` and passes the cotangent back."""
        raise NotImplementedError

    def gradient_of(self, leaf: str) -> str:
        return f"{leaf}.grad"

    def gradient(self, call: Call) -> Steps:
        def stored(leaf: str) -> str:
            return self.store(call, self.gradient_of(leaf))

        arguments = (f"{name}_leaf" if name in call.wrt else self.load(call, name) for name in call.operands)
        steps = self.backward(call, ", ".join(arguments), self.load(call, "cotangent"))
        leaves = (self.leaf(call, name) for name in call.wrt)
        gradients = [convert_each(stored, f"{name}_leaf", call.holder(name)) for name in call.wrt]
        return Steps(
            lines(*leaves, steps.body, f"got = {tuple_of(gradients)}"),
            steps.definitions,
            steps.probe or f"f({self.loaded(call)})",
        )
