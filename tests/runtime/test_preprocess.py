import numpy as np
import pytest
from PIL import Image

from adder_runtime import InputError, Preprocess
from adder_runtime.preprocess import PRESETS, to_picture


def test_normalize_gives_channels_first_floats():
    pixels = np.array([[[[0, 51, 255], [255, 102, 0]]]], np.uint8)
    result = Preprocess((0.5, 0.2, 0), (0.5, 0.1, 2), (1, 2)).normalize(pixels)
    assert result.dtype == np.float32 and result.flags.c_contiguous
    np.testing.assert_allclose(result, [[[[-1, 1]], [[0, 2]], [[0.5, 0]]]], atol=1e-6)


def test_a_wide_picture_loses_its_sides_and_is_not_squeezed():
    picture = Image.new("L", (120, 40), 255)
    picture.paste(10, (30, 0, 90, 40))
    assert (Preprocess((0,), (1,), (4, 4)).fit(picture) == 10).all()


def test_the_crop_fraction_removes_the_border():
    picture = Image.new("L", (64, 64), 255)
    picture.paste(10, (12, 12, 52, 52))
    assert (Preprocess((0,), (1,), (8, 8), crop_fraction=0.5).fit(picture) == 10).all()


@pytest.mark.parametrize("seed", range(40))
def test_a_batch_is_fitted_exactly_as_its_pictures_are(seed):
    rng = np.random.default_rng(seed)
    has, takes = rng.choice([1, 3], 2)
    pixels = rng.integers(0, 256, (rng.integers(1, 300), *rng.integers(1, 40, 2), has), np.uint8)
    preprocess = Preprocess((0,) * takes, (1,) * takes, rng.integers(1, 40, 2), rng.choice([1, 0.875]))
    np.testing.assert_array_equal(preprocess.fit_batch(pixels), [preprocess.fit(to_picture(one)) for one in pixels])


@pytest.mark.parametrize(
    "change",
    [
        {"mean": [0, 0]},
        {"std": [0]},
        {"std": [1e-50]},
        {"mean": [3e52]},
        {"mean": [float("nan")]},
        {"size": [0, 4]},
        {"size": [4, 10**6]},
        {"size": [float("inf"), 4]},
        {"size": 4},
        {"crop_fraction": 0},
        {"crop_fraction": "half"},
        {"unknown": 1},
    ],
)
def test_impossible_values_are_refused(change):
    with pytest.raises(InputError):
        Preprocess.from_dict(PRESETS["mnist"].preprocess.to_dict() | change)
