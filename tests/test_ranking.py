"""Which findings lead a report, and what their plots hold."""

import numpy as np

import conformance
from conformance.catalogue import OPERATORS
from conformance.ranking import USAGE


def main_finding(function, operator, dtype="float32"):
    return conformance.check(function, operator, dtype=dtype, isolate=False).findings[0]


def test_usage_names_operators_of_the_catalogue_once():
    names = " ".join(USAGE.values()).split()
    assert len(set(names)) == len(names)
    assert set(names) <= set(OPERATORS)


def test_one_fault_ranks_by_how_many_people_meet_it():
    common = main_finding(lambda x: -np.tanh(x), "tanh")
    rare_operator = main_finding(lambda x: -np.arcsinh(x), "arcsinh")
    rare_dtype = main_finding(lambda x: -np.tanh(x), "tanh", "float16")
    rare_input = main_finding(lambda x: np.where(abs(x) > 1e8, -1, 1).astype(x.dtype) * np.tanh(x), "tanh")
    assert common.harm > max(rare_operator.harm, rare_dtype.harm, rare_input.harm)


def test_a_trend_shows_where_the_error_is():
    trend = main_finding(lambda x: np.where(abs(x) < 1e-3, 2 * x, np.tanh(x)), "tanh").trend
    assert trend.along == "|x|"
    assert all(x <= 1e-3 and ulps > 100 for x, ulps in trend.showing if x > 1e-30)
    assert max(x for x, _ in trend.accurate) > 1e-3
    assert max(ulps for _, ulps in trend.accurate) < 10
