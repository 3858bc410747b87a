"""Targets: their names, and the adapter that serves each."""

import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass

from conformance.adapters import (
    for_cupy,
    for_dali,
    for_jax,
    for_mxnet,
    for_numpy,
    for_paddle,
    for_torch,
)
from conformance.adapters.for_array_api import ArrayApi, is_module_name
from conformance.adapters.program import Adapter
from conformance.adapters.switches import Switch
from conformance.errors import UsageError, unknown_name

ADAPTERS: dict[str, Adapter] = {
    "numpy": for_numpy.ADAPTER,
    "torch": for_torch.ADAPTER,
    "jax": for_jax.ADAPTER,
    "cupy": for_cupy.ADAPTER,
    "dali": for_dali.ADAPTER,
    "paddle": for_paddle.ADAPTER,
    "mxnet": for_mxnet.ADAPTER,
}

STRICT = "array_api_strict"  # the standard's own namespace


@dataclass(frozen=True)
class Target:
    library: str
    device: str = "cpu"
    mode: str | None = None  # for libraries that have several
    flipped: Switch | None = None  # held at its careful value, for a controlled rerun

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def family(self) -> str:
        """The name that selects all its modes."""
        usual = ADAPTERS.get(self.library, Adapter).devices[0]
        return _join(self.library, None if self.device == usual else self.device)

    @property
    def name(self) -> str:
        return _join(self.family, self.mode)

    @property
    def compiles(self) -> bool:
        """For each signature, which makes signatures dear and value sets cheap."""
        return self.mode in ADAPTERS.get(self.library, Adapter).compiling_modes

    @property
    def compiles_steps(self) -> bool:
        """Each apart, which makes a signature several times dearer still."""
        return self.mode in ADAPTERS.get(self.library, Adapter).stepwise_modes


def _join(*words: str | None) -> str:
    return ":".join(filter(None, words))


def adapter_for(library: str) -> Adapter:
    """A library without an adapter of its own is taken for an array API namespace."""
    if library in ADAPTERS:
        return ADAPTERS[library]
    if not is_module_name(library):
        raise unknown_name("library", library, ADAPTERS)
    return ArrayApi(library)


def _every_target() -> list[Target]:
    return [
        Target(library, device, mode)
        for library, adapter in ADAPTERS.items()
        for device in adapter.devices
        for mode in (*adapter.modes, *adapter.named_modes)
    ]


def _is_usual_mode(target: Target) -> bool:
    return target.mode in ADAPTERS[target.library].modes


def known_targets() -> list[Target]:
    """Those that a run takes when none is named."""
    usual = filter(_is_usual_mode, _every_target())
    return [target for target in usual if not ADAPTERS[target.library].only_when_named]


def named_targets() -> list[Target]:
    """Those that run only when named, besides array API namespaces."""
    known = known_targets()
    return [target for target in _every_target() if target not in known]


def _meanings() -> dict[str, list[Target]]:
    meanings: dict[str, list[Target]] = {}
    for target in _every_target():
        families = target.family, _join(target.library, target.device)
        modes = (None, target.mode) if _is_usual_mode(target) else (target.mode,)
        for spelling in dict.fromkeys(_join(family, mode) for family in families for mode in modes):
            meanings.setdefault(spelling, []).append(target)
    return meanings


def parse_targets(names: Iterable[str]) -> list[Target]:
    """Each name is library[:device][:mode], or the module of an array API namespace.

    No device means the library's first, and no mode its usual ones. Only a worker, in its own interpreter,
    can tell whether a module exists.
    """
    meanings = _meanings()
    chosen = []
    for name in names:
        if name not in meanings and not is_module_name(name):
            raise unknown_name("target", name, meanings)
        chosen += meanings.get(name, [Target(name)])
    return list(dict.fromkeys(chosen))


def installed(target: Target) -> bool:
    """In this interpreter, and without importing the library."""
    try:
        return importlib.util.find_spec(adapter_for(target.library).packages[0]) is not None
    except ModuleNotFoundError:  # the package that would hold it
        return False


def not_imported(library: str, reason: str) -> UsageError:
    """`reason` is the last line that a worker printed as it failed to start."""
    missing = re.match(r"ModuleNotFoundError: No module named '(.+?)'", reason)
    is_guessed = library not in (*ADAPTERS, STRICT)
    if is_guessed and missing and f"{library}.".startswith(f"{missing[1]}."):
        return unknown_name("target", library, [*_meanings(), STRICT])
    remedy = ". Install it, or give --python an interpreter that has it." if missing else ""
    return UsageError(f"{library} cannot be imported: {reason}{remedy}")
