import base64
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from adder_cli.report import Contender, Interval, write_comparison, write_report
from adder_cli.report.layer_charts import bars, histograms
from adder_cli.report.mistakes import find_mistakes
from adder_cli.report.score_charts import plot
from adder_cli.report.worst_samples import show
from adder_export.summary import LayerSummary
from adder_runtime import InputError, Preprocess
from adder_runtime.data import ArrayDataset


def layer(name="conv", **fields):
    return LayerSummary(name, "AdderConv", (None, 4), bytes=0, fast_path=True, **fields)


def points(text):
    return np.array([point.split(",") for point in text.split()], float).T


def decoded(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))


def sample(form, inputs, output, expected, name="sample"):
    return SimpleNamespace(name=name, score="bad", form=form, inputs=inputs, output=output, expected=expected)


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


def test_end_spikes_leave_the_rest_readable():
    codes = np.concatenate([np.zeros(7000), np.arange(1, 15).repeat(100), np.full(1600, 15)]).astype(np.uint8)
    spiked, two_bits = histograms([layer(weights=codes), layer(weights=codes // 4)])
    assert (spiked.low_share, spiked.high_share, len(spiked.spikes)) == (0.7, 0.16, 2)
    assert points(spiked.outline)[1].min() < 25 and not two_bits.spikes


def test_intervals_are_wilsons():
    assert Interval.of_share("", 81, 263).low == pytest.approx(25.53, abs=0.01)
    assert (Interval.of_share("", 20, 20).low, Interval.of_share("", 20, 20).high) == pytest.approx((83.89, 100), 1e-4)


def test_mistakes_give_precision_and_the_crop_that_the_model_saw():
    pixels = np.zeros((4, 8, 24, 3), np.uint8)
    pixels[:, :, 8:16] = 200
    labels, predictions = np.array([0, 0, 0, 1]), np.array([0, 1, 1, 1])
    dataset = ArrayDataset(pixels=pixels, labels=labels, class_names=("a", "b", "c"), kind="arrays", split="test")
    score = SimpleNamespace(
        labels=labels, predictions=predictions, correct=labels == predictions, confidences=np.ones(4)
    )
    found = find_mistakes(score, dataset, range(4), Preprocess((0,) * 3, (1,) * 3, (8, 8)))
    shares = [[share and round(share.value) for share in (row.recall, row.precision)] for row in found.rows]
    assert shares == [[33, 100], [100, 33], [None, None]]
    assert (decoded(found.pictures[0].data_url) == 200).all()
    assert (decoded(found.pictures[0].original_url) == pixels[0]).all()


def test_masks_share_their_colours_and_show_where_they_differ():
    expected, output = np.array([[0, 2], [2, -1]]), np.array([[0, 2], [1, 1]])
    _, truth, answer, wrong = (
        decoded(panel.data_url)
        for panel in show(sample("mask", np.zeros((2, 2, 3), np.uint8), output, expected)).panels
    )
    assert (truth == answer).all(2).tolist() == [[True, True], [False, False]]
    assert (wrong[..., 0] > wrong[..., 1]).tolist() == [[False, False], [True, False]]


def test_pictures_share_one_scale():
    expected = np.array([[[-1.0, 1.0]]])
    panels = show(sample("picture", np.zeros((3, 4, 4)), expected / 2, expected)).panels
    assert [decoded(panel.data_url)[0, :, 0].tolist() for panel in panels[1:3]] == [[0, 255], [64, 191]]


def test_a_long_signal_keeps_its_peak_and_a_few_values_are_written_out():
    signal = np.zeros((1, 16_000), np.float32)
    signal[0, 8001] = 5
    chart, expected, output = show(sample("signal", signal, np.float32([1.5, 2]), np.array([1, 2]))).panels
    xs, ys = points(chart.lines[0][1])
    assert len(xs) <= 600 and xs[ys == 0] == pytest.approx([50], abs=0.5)
    assert (expected.text, output.text) == ("1, 2", "1.5, 2")


def test_the_plot_puts_faster_left_and_better_up():
    fast, good = (
        Contender("fast", Interval("top-1", 80, 78, 82), 1),
        Contender("good", Interval("top-1", 90, 88, 92), 4),
    )
    a, b = plot([fast, good]).points
    assert b.x == pytest.approx(4 * a.x) and 0 < b.top < b.y < b.bottom < a.top < a.bottom < 100
    assert plot([Contender("emulated", fast.score, None)]) is None


def test_the_pages_have_each_section_and_keep_names_as_text(tmp_path):
    name, path = '"><b onclick=x>\x1b', tmp_path / "page.html"
    layers = [layer(name, weights=np.arange(9.0), shortcut_k=-0.5, quantization_error=0.0125, fused=(name,))]
    score, worst = Interval.of_share(name, 9, 10), [sample("signal", *np.ones((3, 20)), name=name)]
    parts = {"model": {name: name}, "scores": [score], "worst": worst, "layers": layers}
    write_report(path, name, {name: name}, failures=[name], **parts)
    page = path.read_text()
    sections = "Scores, Model, Run, Worst samples, Layers, Weights, Learned k, Quantization error"
    assert ", ".join(re.findall("<h2>(.*?)</h2>", page)) == sections
    assert all(text in page for text in ("Failed:", "59.58 to 98.21", "-0.500", "1.25%"))
    write_comparison(path, {name: name}, [name], [[name]], [Contender(name, score, 1)], [name])
    assert "<circle" in path.read_text()
    assert not re.search("<b onclick|\x1b|Passed", page + path.read_text())


def test_a_verdict_only_where_something_was_checked_and_no_other_file_replaced(tmp_path):
    for failures in ((), None):
        write_report(tmp_path / "page.html", "model", {}, failures=failures)
        assert ("Passed" in (tmp_path / "page.html").read_text()) == (failures == ())
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not replaced"):
        write_report(tmp_path / "notes.txt", "model", {})
