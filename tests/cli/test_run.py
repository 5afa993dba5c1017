import math
import os
import subprocess
import sys

import numpy as np
import pytest
from toys import PREPROCESS, write_colour_model, write_picture

from adder_runtime import ModelInfo, ready


def test_labels_and_confidence(adderctl, colours):
    predictions = adderctl("run", "model.onnx", "photos/red/0.png", "photos/blue", "--json").json["predictions"]
    assert [(one["path"], one["label"]) for one in predictions] == [
        ("photos/red/0.png", "red"),
        ("photos/blue/0.png", "blue"),
        ("photos/blue/1.png", "blue"),
    ]
    lead = (200 - 30) / 255 / 0.25
    assert predictions[0]["confidence"] == pytest.approx(1 / (1 + 2 * math.exp(-lead)), rel=1e-5)


def test_a_ready_models_name_works_as_a_path(adderctl, colours, monkeypatch):
    monkeypatch.setattr(ready, "FOLDER", colours)
    assert "green" in adderctl("run", "model", "photos/green/0.png", "--top", "1").out
    assert adderctl("validate", "model", "--data", "photos", "--reference", "model", "--json").json["agreement"] == 100
    assert "none of the ready models: model" in adderctl("run", "modle", "photos").err


def test_names_stay_text_in_the_terminal(adderctl, colours):
    write_colour_model("model.onnx", ModelInfo(PREPROCESS, ("[bold]:smile:[/oops]\x1b[2J", "b", "c")))
    write_picture(colours / "\x1b]0;title\x07\udce9.png")
    shown = adderctl("run", "model.onnx", "\x1b]0;title\x07\udce9.png").out
    assert r"[bold]:smile:[/oops]\x1b[2J" in shown and r"\x1b]0;title\x07\udce9.png" in shown
    assert "\x1b" not in shown + adderctl("run", "model.onnx", "\x1b[31mmissing.png").err


def test_a_terminal_that_cannot_show_a_name(colours):
    write_picture(colours / "猫.png")
    command = [sys.executable, "-m", "adder_cli", "run", "model.onnx", "猫.png"]
    assert rb"\u732b.png" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_a_path_that_onnx_runtime_cannot_take(adderctl, colours):
    (colours / "model.onnx").rename("\udce9.onnx")
    assert "valid UTF-8" in adderctl("run", "\udce9.onnx", "photos").err


def test_a_model_that_gives_nan_fails(adderctl, colours):
    write_colour_model("model.onnx", weights=np.full((3, 3), np.nan))
    done = adderctl("run", "model.onnx", "photos")
    assert (done.status, done.out) == (1, "") and "NaN" in done.err
