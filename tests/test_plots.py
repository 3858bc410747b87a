import numpy as np
import pytest

from conformance.reports.plots import Axis, Series, bars, chart, heat_map


@pytest.mark.parametrize(
    ("axis", "values", "places"),
    [
        (Axis(low=-1e308, high=1e308), [-np.inf, 0, 5e307], [0, 50, 75]),
        (Axis(scale="log", low=1, high=1e4), [0, 10, np.inf], [0, 25, 100]),
        (Axis(scale="symlog", low=-10, high=10), [-1, 0, 0.5, 10], [25, 50, 62.5, 100]),
    ],
)
def test_places(axis, values, places):
    assert axis.place(values).tolist() == places


@pytest.mark.parametrize("scale", ["linear", "log", "symlog"])
@pytest.mark.parametrize(
    "data", [[], [np.nan], [0], [3, 3], [1e-300, 1e300], [-1.7e308, 1.7e308], [5e-324], [0, 5e-324]]
)
def test_any_data_have_ticks_on_the_axis(scale, data):
    ticks = Axis(scale=scale).spanning(data).ticks()
    assert 1 <= len(ticks) <= 13
    assert all(0 <= place <= 100 for place, _ in ticks)


def test_nan_breaks_a_line():
    (line,) = chart("", Axis(), Axis(), [Series("", [0, 1, 2, 4], [0, 1, np.nan, 2])]).series
    assert line.path == "M0,100 25,50h0M100,0h0"


def test_one_bad_value_shows_in_a_large_heat_map():
    values = np.zeros((1000, 1000))
    values[999, 0] = 5
    assert heat_map("", values).shades[-1] == ("shade4", "≤ 10", "M0 63H1v1H0z")


def test_the_shortest_bar_has_a_length_on_a_log_axis():
    rows = bars("", Axis(scale="log"), ["a", "b"], {"error": [1, 100]}).rows
    assert 0 < rows[0][1][0][0] < rows[1][1][0][0] == 100
