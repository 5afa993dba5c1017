"""The trained models that ship in the package."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from adder_runtime import Session
from adder_runtime.ready import ready_models
from adder_runtime.validation import validate


def test_together_they_are_under_a_megabyte():
    assert list(ready_models()) == ["cifar10-resnet20", "mnist-lenet5"]
    assert sum(path.stat().st_size for path in ready_models().values()) < 1e6


@pytest.mark.parametrize("name", ready_models())
def test_each_says_where_it_came_from(name):
    provenance = Session(name).info.provenance
    assert {"recipe", "seed", "test_top1", "data"} <= provenance.keys()
    assert not provenance["fine_tuned"]


def test_a_drawn_seven_is_read(adderctl, tmp_path):
    picture = Image.new("L", (100, 100))
    ImageDraw.Draw(picture).line([(28, 25), (72, 25), (45, 82)], 255, 9)
    picture.save(tmp_path / "seven.png")
    assert adderctl("run", "mnist-lenet5", tmp_path / "seven.png", "--json").json["predictions"][0]["label"] == "7"


def test_the_cifar_model_scores_what_it_claims(cifar10_test):
    session = Session("cifar10-resnet20")
    score, _ = validate(session, cifar10_test, np.arange(len(cifar10_test)))
    assert score.top1 == pytest.approx(session.info.provenance["test_top1"], abs=0.005)
