"""Have cases drawn in clean processes. `drawing.py` says why."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from conformance.cases import Case
from conformance.profiles import Profile
from conformance.running.crews import Crew
from conformance.trials import Subject

DRAWN_TOGETHER = 8  # operators, which take about as long as a process does to start


def portions(operators: Sequence[str], most: int) -> list[Sequence[str]]:
    """The operators for each process."""
    return [operators[turn::most] for turn in range(min(most, len(operators)))]


def in_order(parts: Iterable[list[Case]], operators: Sequence[str]) -> list[Case]:
    return sorted(chain.from_iterable(parts), key=lambda case: operators.index(case.operator))


def drawn_apart(operators: Sequence[str], profile: Profile, seed: int, *, detach: bool = True) -> list[Case]:
    """A detached process is out of reach of the terminal's Ctrl-C. Any other ends with its lane."""
    request = json.dumps([profile, seed, list(operators)])
    with tempfile.TemporaryDirectory() as folder:  # for whatever Hypothesis stores
        environment = os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": folder, "PYTHONHASHSEED": "0"}
        command = [sys.executable, "-P", "-m", "conformance.drawing", request]
        draw = partial(
            subprocess.run,
            command,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=detach,
        )
        drawn = draw()
        if drawn.returncode < 0:  # something killed it
            drawn = draw()
    drawn.check_returncode()
    return [Case.from_json(line) for line in drawn.stdout.splitlines()]


def _drawn_in_lane(profile: Profile, seed: int, operators: Sequence[str], _: Sequence[Subject]) -> list[Case]:
    return drawn_apart(operators, profile, seed, detach=False)


def drawn_by(crew: Crew, operators: Sequence[str], profile: Profile, seed: int) -> list[Case]:
    """Every lane draws some, which also starts them all at once."""
    parts = crew.map(
        partial(_drawn_in_lane, profile, seed), portions(operators, crew.size), lambda _: "drawing cases"
    )
    return in_order((cases for _, cases in parts), operators)
