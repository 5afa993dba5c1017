import re

import numpy as np
import pytest

from adder_cli.report import write_report
from adder_cli.report.layer_charts import bars, histograms
from adder_export.summary import LayerSummary


def layer(name="conv", **fields):
    return LayerSummary(name, "AdderConv", (None, 4), bytes=0, fast_path=True, **fields)


def points(text):
    return np.array([point.split(",") for point in text.split()], float).T


def test_laplace_weights_lie_on_the_line():
    (chart,) = histograms([layer(weights=np.random.default_rng(0).laplace(3, 2, 100_000))])
    xs, ys = points(chart.outline)
    middles, heights = (xs[1:-1:2] + xs[2:-1:2]) / 2, ys[1:-1:2]
    assert np.abs(np.interp(middles, *points(chart.laplace)) - heights).max() < 8


@pytest.mark.parametrize("codes", [16, 256])
def test_evenly_used_codes_look_even(codes):
    (chart,) = histograms([layer(weights=np.arange(codes, dtype=np.uint8)), layer(weights=np.zeros(4)), layer()])
    assert len(set(points(chart.outline)[1][1:-3])) == 1 and (chart.low, chart.high) == (0, codes - 1)


def test_bars_grow_both_ways_from_zero():
    drawn = bars({"a": -1, "b": None, "c": 3}, "{:+}")
    assert [(bar.text, bar.start, bar.length, bar.zero) for bar in drawn] == [("-1", 0, 25, 25), ("+3", 25, 75, 25)]


def test_the_page_has_each_section_and_keeps_names_as_text(tmp_path):
    name = '"><b onclick=x>'
    layers = [layer(name, weights=np.arange(9.0), shortcut_k=-0.5, quantization_error=0.0125, fused=(name,))]
    write_report(tmp_path / "page.html", name, {name: name}, layers=layers, failures=[name])
    page = (tmp_path / "page.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == ["Layers", "Weights", "Learned k", "Quantization error"]
    assert "-0.500" in page and "1.25%" in page and "<b onclick" not in page
