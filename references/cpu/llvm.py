"""Write a function as LLVM IR, and turn it into machine code that is kept on disk.

No optimiser runs, only the code generator, and no instruction has a fast-math flag: each operation is
rounded as it is written. A file is named by the hash of the IR and the processor, so it is never stale.
"""

from __future__ import annotations

import hashlib
import os
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
from llvmlite import binding

_SUFFIXES = {"double": "f64", "float": "f32", "half": "f16"}  # in the names of intrinsics
_compiling = threading.Lock()
_addresses: dict[str, int] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("CONFORMANCE_CACHE") or platformdirs.user_cache_dir("numerical-conformance"))


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(element: str, value: float, lanes: int) -> str:
    word = f"0x{struct.pack('>d', value).hex()}" if element == "double" else str(int(value))
    return word if lanes == 1 else f"splat ({element} {word})"


class Function:
    """A function of 64-bit integers that returns nothing. Each parameter is a value: `%name`."""

    def __init__(self, name: str, parameters: str) -> None:
        self.name, self.parameters = name, parameters.split()
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.block = "entry"

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, name: str, lanes: int, *operands: str) -> str:
        """One of LLVM's functions of float64s."""
        kind, name = vector("double", lanes), f"@llvm.{name}.{f'v{lanes}' * (lanes > 1)}f64"
        self.declarations[name] = f"declare {kind} {name}({', '.join([kind] * len(operands))})"
        return self.value(f"call {kind} {name}({', '.join(f'{kind} {each}' for each in operands)})")

    def least(self, a: str, b: str) -> str:
        return self.value(f"select i1 {self.value(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")

    def spread(self, element: str, value: str, lanes: int) -> str:
        if lanes == 1:
            return value
        kind = vector(element, lanes)
        first = self.value(f"insertelement {kind} poison, {element} {value}, i32 0")
        return self.value(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def pointer(self, address: str) -> str:
        return self.value(f"inttoptr i64 {address} to ptr")

    def at(self, element: str, pointer: str, *indices: str | int) -> str:
        for index in indices:
            pointer = self.value(f"getelementptr {element}, ptr {pointer}, i64 {index}")
        return pointer

    def load(self, element: str, lanes: int, pointer: str, *indices: str | int) -> str:
        return self.value(
            f"load {vector(element, lanes)}, ptr {self.at(element, pointer, *indices)}, align 1"
        )

    def masked_load(self, element: str, lanes: int, pointer: str, mask: str) -> str:
        """The other lanes are zero, and their memory is not touched."""
        kind, bits = vector(element, lanes), vector("i1", lanes)
        name = f"@llvm.masked.load.v{lanes}{_SUFFIXES.get(element, element)}.p0"
        self.declarations[name] = f"declare {kind} {name}(ptr, i32, {bits}, {kind})"
        return self.value(f"call {kind} {name}(ptr {pointer}, i32 1, {bits} {mask}, {kind} zeroinitializer)")

    def store(self, value: str, element: str, lanes: int, pointer: str, *indices: str | int) -> None:
        place = self.at(element, pointer, *indices)
        self.lines.append(f"store {vector(element, lanes)} {value}, ptr {place}, align 1")

    def _branch(self, condition: str, chosen: str, otherwise: str, following: str) -> None:
        self.lines += [f"br i1 {condition}, label %{chosen}, label %{otherwise}", f"{following}:"]
        self.block = following

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        body, end = f"then{len(self.lines)}", f"end{len(self.lines)}"
        self._branch(condition, body, end, body)
        yield
        self.lines += [f"br label %{end}", f"{end}:"]
        self.block = end

    @contextmanager
    def loop(
        self, start: str | int, stop: str, step: str | int, carried: tuple[str, dict[str, str]] | None = None
    ) -> Iterator[str]:
        """Gives the counter. `carried` is a type, and values of it that each turn replaces for the next.

        A loop that carries values takes at least one turn, and leaves them as the last turn did.
        """
        kind, values = carried or ("", {})
        body, end, before = f"loop{len(self.lines)}", f"end{len(self.lines)}", self.block
        if carried:
            self.lines += [f"br label %{body}", f"{body}:"]
            self.block = body
        else:
            self._branch(self.value(f"icmp slt i64 {start}, {stop}"), body, end, body)
        first = len(self.lines)
        counter = self.value(f"phi i64 [{start}, %{before}]")
        values |= {name: self.value(f"phi {kind} [{value}, %{before}]") for name, value in values.items()}
        yield counter
        following = self.value(f"add i64 {counter}, {step}")
        for line, value in enumerate([following, *values.values()], first):
            self.lines[line] += f", [{value}, %{self.block}]"
        self._branch(self.value(f"icmp slt i64 {following}, {stop}"), body, end, end)

    def address(self) -> int:
        """Where the compiled function lies, for the life of the process."""
        parameters = ", ".join(f"i64 %{name}" for name in self.parameters)
        header = f'({parameters}) nounwind "min-legal-vector-width"="512" {{\nentry:'
        text = "\n".join([header, *self.lines, "ret void\n}", *self.declarations.values()])
        symbol = f"{self.name}_{hashlib.sha256(f'{_processor()}{text}'.encode()).hexdigest()[:24]}"
        with _compiling:
            if symbol not in _addresses:
                code = _object_code(symbol, f'define void @"{symbol}"{text}')
                _linker().add_object_file(binding.ObjectFileRef.from_data(code))
                _linker().finalize_object()
                _addresses[symbol] = _linker().get_function_address(symbol)
            return _addresses[symbol]


@cache
def _processor() -> tuple[str, str, str, tuple[int, ...]]:
    features = ""
    with suppress(RuntimeError):  # not every system can list them
        features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features, binding.llvm_version_info


def has_feature(name: str) -> bool:
    return f"+{name}," in f"{_processor()[2]},"


def vector_lanes() -> int:
    """Float64s in a vector register, or in two narrow ones."""
    return 8 if has_feature("avx512f") else 4


def _new_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, name, features, _ = _processor()
    return binding.Target.from_triple(triple).create_target_machine(
        name, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


_machine = cache(_new_machine)


@cache
def _linker() -> Any:
    """It owns its machine. llvmlite's allocator keeps constants near their code, as the small model needs."""
    empty = binding.parse_assembly("", binding.create_context())
    return binding.create_mcjit_compiler(empty, _new_machine(), use_lmm=True)


def _object_code(symbol: str, source: str) -> bytes:
    """A file starts with the hash of the rest, because a damaged one would crash the process."""
    path = cache_folder() / "kernels" / f"{symbol}.bin"
    with suppress(OSError):
        kept = path.read_bytes()
        if kept[:32] == hashlib.sha256(kept[32:]).digest():
            return kept[32:]
    with binding.create_context() as context, binding.parse_assembly(source, context) as module:
        module.triple, module.data_layout = _processor()[0], str(_machine().target_data)
        code: bytes = _machine().emit_object(module)
    with suppress(OSError):  # without a cache, the next process compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(hashlib.sha256(code).digest() + code)
        os.replace(draft.name, path)
    return code
