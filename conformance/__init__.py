"""Whether an array operator is numerically right, and if not, why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance.api import assert_conforms, judge, reference
    from conformance.auditing.api import audit
    from conformance.checking.api import check
    from conformance.checking.outcome import Check
    from conformance.custom import operator
    from conformance.errors import UsageError
    from conformance.identifying.api import identify
    from conformance.identifying.facts import Identity
    from conformance.pairing.api import parity
    from conformance.references.ball import Refused
    from conformance.references.gpu.devices import NoDevice
    from conformance.references.truth import Undecided
    from conformance.reports.audits import Audit
    from conformance.reports.pairs import Parity
    from conformance.testing.expectations import xfail
    from conformance.testing.items import as_test as as_test
    from conformance.verdicts import Verdict

__version__ = "0.1.0"
# Without `as_test`, which needs pytest: `import *` and `help` fetch every name that is listed.
__all__ = [
    "Audit",
    "Check",
    "Identity",
    "NoDevice",
    "Parity",
    "Refused",
    "Undecided",
    "UsageError",
    "Verdict",
    "assert_conforms",
    "audit",
    "check",
    "identify",
    "judge",
    "operator",
    "parity",
    "reference",
    "xfail",
]

# Importing the package must cost nothing, so each name is fetched on first use.
_HOMES = {
    "Audit": "reports.audits",
    "Check": "checking.outcome",
    "Identity": "identifying.facts",
    "NoDevice": "references.gpu.devices",
    "Parity": "reports.pairs",
    "Refused": "references.ball",
    "Undecided": "references.truth",
    "UsageError": "errors",
    "Verdict": "verdicts",
    "as_test": "testing.items",
    "audit": "auditing.api",
    "check": "checking.api",
    "identify": "identifying.api",
    "operator": "custom",
    "parity": "pairing.api",
    "xfail": "testing.expectations",
}


if not TYPE_CHECKING:  # or a type checker would take any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in (*__all__, *_HOMES):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
