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


def test_a_heat_map_has_a_rectangle_for_each_run():
    drawn = heat_map("", np.array([[0, 0], [2, 0]]), "abc", Axis(), Axis())
    assert drawn.shades == [("shade0", "a", "M0 0H2v1H0zM1 1H2v1H1z"), ("shade2", "c", "M0 1H1v1H0z")]


def test_the_range_of_float16_has_ticks_beyond_one():
    axis = Axis(scale="symlog", linear_below=2**-14).spanning([-65504, 65504])
    assert [text for _, text in axis.ticks()][-3:] == ["0", "1", "10⁴"]


def test_the_shortest_bar_has_a_length_on_a_log_axis():
    rows = bars("", Axis(scale="log"), ["a", "b"], {"error": [1, 100]}).rows
    assert 0 < rows[0][1][0][0] < rows[1][1][0][0] == 100
