import base64
import io
import re
import shutil
from pathlib import Path

import onnx
import pytest
from PIL import Image
from toys import COLOURS, PREPROCESS, write_colour_folders, write_colour_model, write_picture

from adder_runtime import ModelInfo

GREEN_FOR_BLUE = [[1, -1, 0], [0, 0, 0], [0, 0, 0]]


def test_a_missing_class_shifts_no_label(adderctl, colours):
    shutil.rmtree("photos/green")
    write_picture(Path("photos/red/misfiled.png"), "blue")
    done = adderctl("validate", "model.onnx", "--data", "photos", "--json")
    assert (done.status, done.json["samples"], done.json["top1"], done.json["agreement"]) == (0, 5, 80, None)


def test_a_drop_fails_and_is_still_reported(adderctl, colours):
    write_colour_folders(colours / "photos", 10)
    write_colour_model("worse.onnx", weights=GREEN_FOR_BLUE)
    command = ("validate", "worse.onnx", "--data", "photos", "--reference", "model.onnx", "--json")
    done = adderctl(*command)
    assert (done.status, done.json["passed"], done.json["reference_top1"]) == (1, False, 100)
    assert (done.json["agreement"], done.json["drop"]) == pytest.approx((200 / 3, 100 / 3))
    assert "dropped 33.33 points" in done.err
    assert adderctl(*command, "--max-drop", "34").status == 0


def test_limit(adderctl, colours):
    for limit, expected in ((4, 4), (100, 6)):
        assert (
            adderctl("validate", "model.onnx", "--data", "photos", "--limit", limit, "--json").json["samples"]
            == expected
        )


def test_a_reference_from_elsewhere_with_a_batch_of_one(adderctl, colours):
    foreign = onnx.load(write_colour_model("foreign.onnx", info=None))
    foreign.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(foreign, "foreign.onnx")
    done = adderctl("validate", "model.onnx", "--data", "photos", "--reference", "foreign.onnx", "--json")
    assert done.json["agreement"] == 100 and "as the model does" in done.err


def test_the_report_shows_the_mistakes_and_keeps_names_as_text(adderctl, colours):
    name = '<img src=x onerror="alert(1)">'
    write_colour_model("model.onnx", ModelInfo(PREPROCESS, ("red", "green", name)), GREEN_FOR_BLUE)
    Path("photos/blue").rename(Path("photos", name))
    write_picture(Path("photos", name, '"><script>\udce9.png'), "blue")
    assert adderctl("validate", "model.onnx", "--data", "photos", "--report", "report.html").status == 0

    page = Path("report.html").read_text()
    assert name not in page and "<script" not in page and "&lt;img src=x" in page
    cells = re.findall(r'<td class="(?:right|wrong)"[^>]*>(\d*)<', page)
    assert cells == ["2", "", "", "", "2", "", "", "3", ""]
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    pictures = [Image.open(io.BytesIO(base64.b64decode(one.removeprefix("data:image/png;base64,")))) for one in sources]
    assert [picture.getpixel((0, 0)) for picture in pictures] == [COLOURS["blue"]] * 6  # as seen, and whole
