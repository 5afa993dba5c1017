"""adderctl compare, and ONNX files from elsewhere."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from toys import PREPROCESS, write_colour_model, write_picture

from adder_export.energy import estimate_microjoules
from adder_export.summary import LayerSummary
from adder_runtime import ModelInfo, Session
from adder_runtime.data.shares import open_for_calibration


def write_foreign(path, declared, axes):
    """Scores are the channels' means in the order of the folders: blue, green, red."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        foreign ({declared} pixels) => (float[N, 3] scores) <int64[3] order = {{2, 1, 0}}> {{
            floats = Cast <to = 1> (pixels)
            means = ReduceMean <axes = {axes}, keepdims = 0> (floats)
            scores = Gather <axis = 1> (means, order)
        }}""")
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("declared", "axes", "options"),
    [
        ("float[1, 3, 6, 10]", [2, 3], "--preprocess imagenet"),
        ("float[4, 6, 10, 3]", [1, 2], "--mean 0.5 --std 0.5"),
        ("float16[N, 3, H, W]", [2, 3], "--mean 0 --std 1 --size 6x10 --crop 0.9"),
        ("uint8[N, 6, 10, 3]", [1, 2], "--crop 1"),
        ("uint8[N, 3, 6, 10]", [2, 3], "--preprocess imagenet --class-names blue,green,red"),
    ],
)
def test_a_file_from_elsewhere_gets_pictures_as_it_declares_them(adderctl, colours, declared, axes, options):
    write_foreign("foreign.onnx", declared, axes)
    done = adderctl("validate", "foreign.onnx", "--data", "photos", *options.split(), "--json")
    assert (done.json["samples"], done.json["top1"]) == (6, 100) and "6x10, RGB" in done.err


def test_options_that_agree_with_a_file_are_accepted(adderctl, colours):
    mean, std = (",".join(map(str, values)) for values in (PREPROCESS.mean, PREPROCESS.std))
    options = ("--mean", mean, "--std", std, "--size", 8, "--class-names", "red,green,blue")
    assert adderctl("validate", "model.onnx", "--data", "photos", *options, "--json").json["top1"] == 100


def test_a_file_in_onnx_runtimes_own_format_gets_its_report(adderctl, colours):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    onnxruntime.InferenceSession("model.onnx", options)
    done = adderctl("validate", "model.ort", "--data", "photos", "--report", "page.html", "--json")
    assert (done.status, done.json["top1"]) == (0, 100) and "Confusion matrix" in Path("page.html").read_text()


def test_calibration_takes_any_folders_of_pictures(colours):
    for folder in ("holiday/beach", "holiday/town", "work/beach", "work/town"):
        write_picture(Path("mine", folder, "0.png"))
    assert len(open_for_calibration("mine", Session("model.onnx"))) == 4


def test_size_fills_free_axes_only_and_gives_their_energy(adderctl, colours):
    graph = "(float[N, 3, {0}, {0}] x) => (float[N, 3] y) "
    graph += "{{ z = Mul (x, x) y = ReduceMean <axes = [2, 3], keepdims = 0> (z) }}"
    for name, side in (("free.onnx", "S"), ("fixed.onnx", 5)):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> m {graph.format(side)}'), name)
    command = "compare free.onnx fixed.onnx --data photos --mean 0 --std 1 --size 10 --seconds 0.01 --json"
    listed = adderctl(*command.split()).json["models"]
    assert [one["input_size"] for one in listed] == ["10x10", "5x5"]
    assert [one["energy_estimate_uj"] for one in listed] == pytest.approx([300 * 3.7e-6, 75 * 3.7e-6])


def test_models_with_classes_in_any_order_in_one_table(adderctl, colours):
    write_foreign("foreign.onnx", "float[1, 3, 6, 10]", [2, 3])
    write_colour_model("<b>.onnx", ModelInfo(PREPROCESS, ("green", "red", "blue")))
    models = ["model.onnx", "foreign.onnx", "<b>.onnx"]
    options = "--data photos --preprocess imagenet --seconds 0.01 --report page.html --json"
    listed = adderctl("compare", *models, *options.split()).json["models"]
    assert [(one["model"], one["top1"]) for one in listed] == list(zip(models, [100, 100, 100 / 3], strict=True))
    assert listed[0]["interval"] == pytest.approx([60.97, 100], abs=0.01)
    assert [one["bytes"] for one in listed] == [Path(model).stat().st_size for model in models]
    assert all(one["latency_ms"] > 0 and one["peak_memory_bytes"] > 0 for one in listed)
    page = Path("page.html").read_text()
    assert "<svg" in page and "&lt;b&gt;.onnx" in page and "estimate for custom hardware" in page


def test_without_labels_models_are_compared_with_the_first(adderctl, colours):
    write_colour_model("louder.onnx", weights=1.25 * np.eye(3))
    table = adderctl("compare", "model.onnx", "louder.onnx", "--data", "photos/red", "--seconds", 0.01).out.splitlines()
    assert "off the first" in table[0] and [row.split()[:3] for row in table[1:3]] == [
        ["model.onnx", "8x8", "0%"],
        ["louder.onnx", "8x8", "25%"],
    ]


def test_energy_by_hand():
    def layer(operator, bits, additions, multiplications):
        return LayerSummary("", operator, (), 0, True, bits=bits, additions=additions, multiplications=multiplications)

    assert estimate_microjoules([layer("QAdderConv", 8, 2 * 10**6, 0)]) == pytest.approx(0.03 + 0.1)
    assert estimate_microjoules([layer("Conv", 8, 10**6, 10**6)]) == pytest.approx(0.2 + 0.1)
    assert estimate_microjoules([layer("Conv", 32, 10**6, 10**6)]) == pytest.approx(3.7 + 0.9)
    assert estimate_microjoules([layer("Conv", 32, None, None)]) is None
