"""Put an implementation written in Python before a run, in place of a library."""

import numpy as np

from conformance.trials import Subject
from conformance.workers import Outcome


def subject_of(name, implementation):
    def outcome(sample):
        call = sample.call
        try:
            with np.errstate(all="ignore"):
                if call.gradient:
                    result = implementation.backward(call.operator.name, call.arguments, call.cotangent)
                else:
                    result = implementation.forward(call.operator.name, call.arguments)
        except NotImplementedError:
            return Outcome("skipped", message="not implemented")
        except (ValueError, ZeroDivisionError) as error:
            return Outcome("raised", message=f"{type(error).__name__}: {error}")
        return Outcome("returned", result)

    return Subject(name, lambda samples, references: list(map(outcome, samples)), lambda sample: ("", ""))
