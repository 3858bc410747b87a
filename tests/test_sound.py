"""No false alarm: honest implementations pass, in a run and in a lone verdict."""

import pytest
from false_alarms import alarms
from implementation import FOUNDING
from sampling import drawn, in_rotation, kinds_of

from conformance.catalogue import OPERATORS


@pytest.mark.parametrize("name", FOUNDING)
def test_every_order_of_summation_passes(name):
    kinds = kinds_of(name)
    cases = [drawn(name, *in_rotation(kinds, name), "medium", 0), drawn(name, "float32", False, "strided", 0)]
    for case in cases:
        found, conclusive = alarms([case])
        assert found == []
        assert conclusive or name == "normalize"


@pytest.mark.parametrize("name", OPERATORS)
def test_rounding_every_step_passes(name):
    kinds, conclusive = kinds_of(name), 0
    for seed in range(10):
        found, more = alarms([drawn(name, *in_rotation(kinds, name, 4 * seed), "tiny", seed)])
        assert found == []
        conclusive += more
        if seed and conclusive >= 10:
            break
    assert conclusive >= 10
