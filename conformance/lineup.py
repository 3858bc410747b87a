"""What this machine can run: the libraries that import, the card, and the suite's own GPU back end."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field

import conformance
from conformance import interpreters
from conformance.adapters.card import NoCard, first_card
from conformance.errors import UsageError, unknown_name
from conformance.reports.model import Environment
from conformance.targets import Target
from conformance.trials import OUR_CPU, OUR_CUDA
from conformance.workers import Worker

DEVICES = ("cpu", "cuda")
_LANE_BYTES = 3 * 2**30  # on the card: a context for three libraries and for ours, with their arrays

KeptWorker = Callable[[str, str, str], Worker]  # for a library, a device and an interpreter


@dataclass
class Lineup:
    targets: list[Target]
    python: str
    reference_device: str = "cpu"
    our_devices: list[str] = field(default_factory=lambda: ["cpu"])
    absent: dict[str, str] = field(default_factory=dict)  # by the name that would select it, with the reason
    versions: dict[str, str] = field(default_factory=dict)
    gpu: dict[str, str] = field(default_factory=dict)
    switches: dict[str, str] = field(default_factory=dict)
    emulated: bool = False

    @property
    def columns(self) -> list[str]:
        ours = [OUR_CPU.name, OUR_CUDA.name][: len(self.our_devices)]
        return ours + [target.name for target in self.targets]

    @property
    def environment(self) -> Environment:
        return Environment(
            conformance.__version__,
            interpreters.version(self.python),
            platform.system(),
            platform.machine(),
            self.versions,
            self.gpu,
            self.switches,
            self.emulated,
        )

    def lanes_for(self, cores: int) -> int:
        """One for each core, as far as the card has room for them."""
        if not self.gpu or why_no_card():
            return cores
        return max(min(cores, first_card().memory // _LANE_BYTES), 1)


def why_no_card() -> str:
    """Empty if there is one."""
    try:
        first_card()
    except NoCard as reason:
        return str(reason)
    return ""


def require_card(targets: Sequence[Target]) -> None:
    target = next((each for each in targets if each.on_gpu), None)
    if target and (reason := why_no_card()):
        raise UsageError(f"{target.family} needs a GPU, but {reason}. Choose another --target.")


def our_gpu() -> tuple[dict[str, str], bool]:
    """What the suite's CUDA source runs on, and whether that is the host in a GPU's stead."""
    # Imported late, because a run on the CPU does without it.
    from conformance.references.gpu.devices import NoDevice, device_named, is_emulated

    try:
        return device_named("cuda").describe(), is_emulated()
    except (NoDevice, MemoryError) as error:
        raise UsageError(str(error)) from None


def line_up(
    targets: Sequence[Target],
    python: str,
    reference_device: str,
    *,
    required: bool,
    kept: KeptWorker | None = None,
) -> Lineup:
    """Targets that cannot run are an error if they are `required`, and are listed as absent otherwise.

    `kept` gives workers that go on to do the work, which spares each library a second import.
    """
    if reference_device not in DEVICES:
        raise unknown_name("device", reference_device, DEVICES)
    if required:
        require_card(targets)
    lineup = Lineup(list(targets), python, reference_device)
    if reference_device == "cuda":
        _add_our_gpu(lineup)
    on_gpu = [target.family for target in targets if target.on_gpu]
    if on_gpu and (reason := why_no_card()):
        lineup.absent = dict.fromkeys(on_gpu, reason)
    _try_libraries(lineup, kept, required=required)
    if any(target.on_gpu for target in lineup.targets):
        if reference_device != "cuda":
            try:
                _add_our_gpu(lineup)
            except UsageError as error:
                lineup.absent[OUR_CUDA.name] = str(error)
        lineup.gpu |= first_card().describe()
    return lineup


def _add_our_gpu(lineup: Lineup) -> None:
    lineup.gpu, lineup.emulated = our_gpu()
    lineup.our_devices.append("cuda")


def _try_libraries(lineup: Lineup, kept: KeptWorker | None, *, required: bool) -> None:
    def start(target: Target) -> UsageError | tuple[dict[str, str], dict[str, str]]:
        place = target.library, target.device
        with (
            nullcontext(kept(*place, lineup.python))
            if kept
            else Worker(*place, python=lineup.python) as worker
        ):
            try:
                return worker.describe(), {name: str(value) for name, value in worker.switch_values().items()}
            except UsageError as error:
                return error

    families = {target.family: target for target in lineup.targets if target.family not in lineup.absent}
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(families, pool.map(start, families.values()), strict=True))
    errors = {family: answer for family, answer in answers.items() if isinstance(answer, UsageError)}
    if errors and (required or len(errors) == len(families)):
        raise next(iter(errors.values()))
    for answer in answers.values():
        if not isinstance(answer, UsageError):
            lineup.versions |= answer[0]
            lineup.switches |= answer[1]
    lineup.absent = {family: str(error) for family, error in errors.items()} | lineup.absent
    lineup.targets = [target for target in lineup.targets if target.family not in lineup.absent]
