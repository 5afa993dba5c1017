import numpy as np
import pytest
from toys import INFO, PREPROCESS

from adder_runtime import InputError, ModelInfo


def test_everything_survives_the_file():
    info = ModelInfo(PREPROCESS, ("猫", 'a "b", c'), "uint8-nhwc", {"seed": 3, "recipe": {"epochs": 2}})
    assert ModelInfo.from_props(info.to_props()) == info


def test_a_model_from_elsewhere_is_never_given_a_guessed_preprocessing():
    with pytest.raises(InputError, match="--preprocess"):
        ModelInfo.from_props({"author": "someone"}).to_input(np.zeros((1, 8, 8, 3), np.uint8))


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        ModelInfo.from_props({"adderctl.format_version": "99", "adderctl.preprocess": "of another shape"})


@pytest.mark.parametrize("key", ["format_version", "input_format", "preprocess", "class_names", "provenance"])
@pytest.mark.parametrize("value", ["", "{", "[1]", '"text"', "1.5", "[" * 100_000], ids=lambda value: value[:6])
def test_damaged_entries_are_refused(key, value):
    with pytest.raises(InputError):
        ModelInfo.from_props(INFO.to_props() | {f"adderctl.{key}": value})


def test_a_pixel_model_gets_the_pixels_themselves():
    pixels = np.arange(24, dtype=np.uint8).reshape(1, 3, 2, 4).transpose(0, 2, 3, 1)
    given = ModelInfo(PREPROCESS, input_format="uint8-nhwc").to_input(pixels)
    assert given.dtype == np.uint8 and given.flags.c_contiguous and (given == pixels).all()
