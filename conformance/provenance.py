"""What must be the same for work from another machine, or another day, to belong to one run."""

from __future__ import annotations

import hashlib
import os
import textwrap
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

import conformance
from conformance.reports.model import Environment, Results

Facts = dict[str, str]  # by a name that a message can use


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def suite_facts() -> Facts:
    """Two checkouts can have one version number, so the source counts too."""
    package = Path(conformance.__file__).parent
    tree = os.walk(package, followlinks=True)
    paths = sorted(Path(folder, name) for folder, _, names in tree for name in names if name.endswith(".py"))
    return {
        "suite": f"{conformance.__version__}+{digest(path.read_bytes() for path in paths)}",
        "hypothesis": metadata.version("hypothesis"),
    }


def machine_facts(environment: Environment) -> Facts:
    return {
        "Python": ".".join(environment.python.split(".")[:2]),
        "platform": f"{environment.platform} {environment.processor}",
        **environment.libraries,
        **environment.gpu,
        **environment.switches,
        **({"GPU": "emulated"} if environment.emulated else {}),
    }


def run_facts(results: Results, plan: Facts) -> Facts:
    """`plan` has what results do not say. It comes last, since a change in the rest changes its digests."""
    return {
        "seed": str(results.seed),
        "profile": results.profile,
        "operators": ",".join(results.operators),
        "targets": ",".join(results.targets),
        "version": results.environment.suite,
        **machine_facts(results.environment),
        **plan,
    }


def difference(theirs: Mapping[str, str], ours: Mapping[str, str]) -> str:
    """The first, as in "seed 1, not 0". Empty if there is none."""
    for name in {**ours, **theirs}:
        if theirs.get(name) != ours.get(name):
            return f"{name} {_brief(theirs.get(name))}, not {_brief(ours.get(name))}"
    return ""


def _brief(value: str | None) -> str:
    if value is None:
        return "none"
    short = textwrap.shorten(value.replace(",", ", "), 60, placeholder=" ...")
    return f"{short} ({value.count(',') + 1} in all)" if short.endswith("...") else short
