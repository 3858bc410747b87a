"""No missed bug: each planted fault comes out of the generators, with its cause."""

import pytest
from planted import PLANTED
from sound import SOUND
from subjects import subject_of, units

from conformance.profiles import PROFILES
from conformance.reports.model import PASSING
from conformance.running.examination import examine

CAUSES = {
    "slice-truncated-anchor": {"anchor-truncated"},
    "normalize-ignores-eps": {"eps-ignored"},
    "normalize-ignores-ddof": {"ddof-ignored"},
    "normalize-eps-outside-root": {"eps-outside-root"},
    "normalize-eps-as-floor": {"eps-floors-stddev"},
    "normalize-one-pass": {"one-pass-variance"},
    "normalize-unrefined-rsqrt": {"estimated-rsqrt"},
    "normalize-integer-truncates": {"truncation"},
    "normalize-integer-wraps": {"no-saturation"},
    "var-ignores-ddof": {"ddof-ignored"},
    "var-long-row-ddof": {"ddof-one-more", "default-ddof-1"},
    "var-one-pass": {"one-pass-variance"},
    "var-zero-gradient": {"zero-gradient"},
    "sum-float16-accumulator": {"narrow-accumulator"},
    "sum-dropped-tail": {"unexplained"},
    "mean-bfloat16-accumulator": {"narrow-accumulator"},
    "mean-truncating-store": {"truncating-store"},
    "cosine-unsummed-gradient": {"broadcast-gradient-not-summed"},
    "cosine-norms-before-broadcast": {"norms-before-broadcasting"},
    "cosine-eps-on-product": {"eps-floors-product"},
    "round-ties-away": {"ties-away"},
    "round-ties-up": {"ties-up"},
    "round-truncates": {"truncation"},
}
OPERATORS = tuple(sorted({fault.operator for fault in PLANTED.values()}))
WITHOUT_HUGE = PROFILES["standard"]._replace(huge=0)


def failures(name, implementation, key, seed):
    cases = units(OPERATORS, seed, WITHOUT_HUGE)[key]
    found = examine(cases, [subject_of(name, implementation)]).findings
    return sorted((each for each in found if each.grade not in PASSING), key=lambda each: -each.count)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", PLANTED)
def test_planted_fault_is_caught_with_its_cause(name, seed):
    fault = PLANTED[name]
    found = failures(name, fault.implementation, (fault.operator, fault.dtype, fault.gradient), seed)
    assert found
    assert found[0].cause in CAUSES[name]


@pytest.mark.parametrize("gradient", [False, True])
def test_one_newton_step_on_the_estimate_passes(gradient):
    assert failures("newton", SOUND["newton-rsqrt"], ("normalize", "float32", gradient), 0) == []


def test_witnesses_are_shrunk():
    found, *_ = failures("ddof", PLANTED["var-ignores-ddof"].implementation, ("var", "float32", False), 0)
    assert len(found.witness.inputs["x"].split("]")[0].split(",")) <= 4


def test_a_tie_breaks_mirror_symmetry():
    (case, *_) = units(OPERATORS, 0, WITHOUT_HUGE)["slice", "float32", False]
    causes = {}
    for length in (8, 10):  # a quarter of 10 is a tie
        operands = {
            "x": case.operands["x"]._replace(shapes=(length,), layout=type(case.operands["x"].layout)())
        }
        window = type(case)(
            "slice", "float32", False, operands, {"rel_start": (0.0,), "rel_end": (0.25,)}, ("ramp",), 0
        )
        causes[length] = [
            each.cause for each in examine([window], [subject_of("sound", SOUND["pairwise"])]).findings
        ]
    assert causes == {8: [], 10: ["not-mirror-symmetric"]}
