"""From a frame to its label, in Python and in the runner."""

import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from devices.fakes import ppm, save_model
from PIL import Image
from toys import COLOURS, PREPROCESS, write_colour_model

from adder_runtime import Classifier, InputError, ModelInfo, Preprocess, ready

RED, GREEN, BLUE = (np.full((48, 64, 3), colour, np.uint8) for colour in COLOURS.values())


def test_a_path_an_image_and_an_array_get_validates_answer(adderctl, tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    Image.fromarray(frame).save(tmp_path / "frame.png")
    (expected,) = adderctl("run", "cifar10-resnet20", tmp_path / "frame.png", "--json").json["predictions"]
    classifier = Classifier("cifar10-resnet20")
    padded = np.pad(frame, ((0, 0), (0, 3), (0, 1)))[:, :-3]
    for picture in (tmp_path / "frame.png", str(tmp_path / "frame.png"), Image.fromarray(frame), frame, padded):
        assert [vars(guess) for guess in classifier(picture).top] == expected["top"]
    assert classifier(frame[..., ::-1].copy(), bgr=True) == classifier(frame)


def test_an_image_is_taken_as_a_viewer_shows_it(tmp_path):
    picture = Image.fromarray(np.random.default_rng(1).integers(0, 256, (20, 50, 4), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "turned.png", exif=exif)
    classifier = Classifier("cifar10-resnet20")
    with Image.open(tmp_path / "turned.png") as opened:
        assert classifier(opened) == classifier(tmp_path / "turned.png") != classifier(picture)
        assert opened.size == (50, 20)


@pytest.mark.parametrize(
    "picture", [RED / 255, RED[None], RED.transpose(2, 0, 1), RED[:0], None, b"P6", "missing.png"], ids=lambda _: ""
)
def test_what_is_no_picture_is_refused(model, picture):
    with pytest.raises(InputError):
        Classifier(model)(picture)


def test_the_camera_loop_on_recorded_frames(model, monkeypatch, capsys):
    picamera2 = MagicMock()
    picamera2.Picamera2().__enter__().capture_array.side_effect = [RED, RED, BLUE, GREEN, KeyboardInterrupt]
    monkeypatch.setitem(sys.modules, "picamera2", picamera2)
    monkeypatch.setattr(sys, "argv", ["camera.py", str(model)])
    with pytest.raises(KeyboardInterrupt):
        runpy.run_path(Path(__file__).parents[2] / "examples/python/camera.py")
    assert capsys.readouterr().out == "red (88%)\nblue (88%)\ngreen (88%)\n"


@pytest.mark.parametrize("name", ready.ready_models())
def test_the_runner_gives_pythons_labels_and_confidences(run_runner, name):
    random, classifier = np.random.default_rng(2), Classifier(name)
    frames = [random.integers(0, 256, shape, np.uint8) for shape in [(32, 32, 3), (9, 70, 3), (50, 41), (1, 1, 3)]]
    lines = run_runner(b"".join(map(ppm, frames)), "-", "--top", "99", model=classifier.session.path).stdout
    for line, frame in zip(lines.decode().splitlines(), frames, strict=True):
        cells, top = line.split("\t"), classifier(frame, top=99).top
        assert cells[::2] == [guess.label for guess in top]
        assert list(map(float, cells[1::2])) == pytest.approx([guess.confidence for guess in top], abs=1e-4)


def test_the_runner_reads_ppm_as_programs_write_it(run_runner, tmp_path):
    files = [
        b"P6\n# Created by GIMP\n2 1 # two\n255\n" + bytes([10, 200, 10] * 2),
        b"P6 1 1 65535\n" + np.array([2570, 2570, 51400], ">u2").tobytes(),
        b"P3\r\n1 1\r\n15\r\n12 1 1",
        ppm(GREEN) + ppm(RED) + b"\n",
    ]
    for number, content in enumerate(files):
        (tmp_path / str(number)).write_bytes(content)
    result = run_runner(ppm(BLUE), *(tmp_path / str(number) for number in range(len(files))), "-")
    assert (result.returncode, result.stdout.split()) == (0, b"green blue red green red blue".split())


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (b"", "holds no frames"),
        (b"\xff\xd8\xff\xe0", "not a PPM"),
        (ppm(RED)[:-1], "middle of a frame"),
        (b"P6 0 5 255\n", "three numbers"),
        (b"P6 99999999999999999999 5 255\n", "three numbers"),
        (b"P6 60000 60000 255\n", "128 megapixels"),
        (b"P5 1 1 100\n\xff", "above its white"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_runner_refuses_a_bad_frame(run_runner, stream, message):
    result = run_runner(stream, "-")
    assert (result.returncode, result.stdout) == (2, b"")
    assert message in result.stderr.decode()


@pytest.mark.parametrize(
    ("names", "printed"),
    [(("猫 é 🌼", 'a "b", \\c', "x\x1b[2J\n\x9b"), '猫 é 🌼\na "b", \\c\nx\\x1b[2J\\x0a\\x9b\n'), (None, "0\n1\n2\n")],
)
def test_labels_stay_text(run_runner, tmp_path, names, printed):
    info = ModelInfo(Preprocess((1e-05, -0.25, 0), (0.5, 0.5, 0.5), (4, 6), 0.9), names)
    model = write_colour_model(tmp_path / "m.onnx", info)
    assert run_runner(ppm(RED) + ppm(GREEN) + ppm(BLUE), "-", model=model).stdout.decode() == printed


def test_the_runner_names_what_a_model_lacks(run_runner, tmp_path):
    def refusal(model):
        return run_runner(ppm(RED), "-", model=model).stderr.decode()

    path, same = tmp_path / "m.onnx", "g (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Identity(x) }"
    assert "--preprocess" in refusal(write_colour_model(path, None))
    assert "3 outputs but 2 class names" in refusal(write_colour_model(path, ModelInfo(PREPROCESS, ("a", "b"))))
    assert "NaN" in refusal(write_colour_model(path, weights=np.full((3, 3), np.nan)))
    assert "not a classifier" in refusal(save_model(path, same, ModelInfo(PREPROCESS)))
