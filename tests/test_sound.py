"""No false alarm: honest implementations pass, in a run and in a lone verdict."""

import pytest
from false_alarms import alarms
from subjects import units

from conformance.catalogue import OPERATORS
from conformance.profiles import Profile


@pytest.mark.parametrize("name", OPERATORS)
def test_sound_implementations_pass(name):
    for cases in units(tuple(OPERATORS), 7, Profile(tiny=1, medium=1, long=0, huge=0, strided=1)).values():
        if cases[0].operator == name:
            found, conclusive = alarms(cases)
            assert found == []
            assert conclusive or name == "normalize"
