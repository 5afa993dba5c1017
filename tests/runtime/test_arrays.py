import contextlib

import numpy as np
import pytest

from adder_runtime import InputError, open_dataset
from adder_runtime.data import limits

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), np.uint8)
LABELS = np.array([2, 0, 1, 1, 0])


@pytest.fixture
def opened(tmp_path):
    def save_and_open(split="test", **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return open_dataset(tmp_path / "data.npz", split)

    return save_and_open


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"X": PIXELS.transpose(0, 3, 1, 2), "y": LABELS[:, None]},
        {"arr_0": PIXELS / 255, "arr_1": np.eye(3)[LABELS]},
        {"data": PIXELS.astype(np.float32), "targets": LABELS.astype(float)},
        {"images": PIXELS.astype(np.int64), "labels": np.array(["a", "b", "c"])[LABELS]},
        {"images": PIXELS.astype(np.uint16) * 257, "labels": LABELS},
        {"images": np.pad(PIXELS, [(0, 0)] * 3 + [(0, 1)], constant_values=255), "labels": LABELS},
        {"x_train": PIXELS[:1], "y_train": LABELS[:1], "x_test": PIXELS, "y_test": LABELS},
        {"trainX": PIXELS[:1], "trainY": LABELS[:1], "testX": PIXELS, "testY": LABELS},
        {"x": PIXELS[:1], "y": LABELS[:1], "test_set_x": PIXELS, "test_set_y": LABELS},
        {"x_test": PIXELS[:1], "x_valid": PIXELS, "y_valid": LABELS},
        {"train_images": PIXELS[:1], "train_labels": LABELS[:1], "val_images": PIXELS, "val_labels": LABELS},
    ],
)
def test_every_form_gives_the_same_data(opened, arrays):
    dataset = opened(**arrays)
    np.testing.assert_array_equal(dataset.pixels, PIXELS, strict=True)
    np.testing.assert_array_equal(dataset.labels, LABELS, strict=True)


def test_grey_images_and_class_names(opened):
    dataset = opened(images=PIXELS[..., 0], labels=LABELS, class_names=["z", "y", "x"])
    assert dataset.pixels.shape == (5, 6, 7, 1) and dataset.class_names == ("z", "y", "x")


def test_named_labels_count_the_training_splits_classes(opened, tmp_path):
    train, test = {"x": PIXELS[:3], "y": ["c", "a", "b"]}, {"x": PIXELS[3:], "y": ["C", "b"]}
    np.savez(tmp_path / "training_set.npz", **train)
    np.savez(tmp_path / "val.npz", **test)
    in_one_file = opened(x_train=train["x"], y_train=train["y"], x_test=test["x"], y_test=test["y"])
    for dataset in (open_dataset(tmp_path, "test"), in_one_file):
        assert (dataset.class_names, dataset.labels.tolist()) == (("a", "b", "c"), [2, 1])


def test_a_folder_with_a_file_for_each_split(tmp_path):
    np.savez(tmp_path / "train.npz", x=PIXELS, y=LABELS)
    np.savez_compressed(tmp_path / "test.npz", x=PIXELS[:2], y=LABELS[:2])
    assert [len(open_dataset(tmp_path, split)) for split in ("train", "test")] == [5, 2]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": PIXELS / 64 - 2, "y": LABELS}, "not normalised"),
        ({"arr_0": PIXELS, "arr_1": LABELS, "arr_2": PIXELS, "arr_3": LABELS}, "have no names"),
        ({"x": PIXELS.astype(np.uint16) * 16, "y": LABELS}, "nearly black"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "nan"),
        ({"x": PIXELS[:, :3], "y": LABELS}, "first or last"),
        ({"x": PIXELS.reshape(5, -1), "y": LABELS}, "N x H x W"),
        ({"x": np.zeros((5, 70_000, 2), np.uint8), "y": LABELS}, "pixels a side"),
        ({"x": PIXELS[:0], "y": LABELS[:0]}, "no samples"),
        ({"x": PIXELS, "y": LABELS[:4]}, "5 samples in x, but y"),
        ({"x": PIXELS, "y": LABELS - 1}, "whole numbers"),
        ({"x": PIXELS, "y": LABELS / 2}, "whole numbers"),
        ({"x": PIXELS, "y": LABELS, "classes": ["a", "b"]}, "0 to 1"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "could run code"),
        ({"x_train": PIXELS, "y_train": LABELS}, "x_test and y_test, but has: x_train"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(opened, arrays, cause):
    with pytest.raises(InputError, match=cause):
        opened(**arrays)


def test_the_limit_applies_to_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARRAY_BYTES", 10**5)
    np.savez_compressed(tmp_path / "data.npz", x=np.zeros((5, 200, 200), np.uint8), y=LABELS)
    with pytest.raises(InputError, match="limit"):
        open_dataset(tmp_path / "data.npz", "test")


def test_damage_is_never_a_crash(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x=PIXELS, y=LABELS)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(0, len(content), 300):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        with contextlib.suppress(InputError):
            np.testing.assert_array_equal(open_dataset(path, "test").pixels, PIXELS)


@pytest.mark.parametrize("key", ["labels", "class_names"])
def test_names_that_are_not_text_are_refused(tmp_path, key):
    arrays = {"images": np.zeros((2, 4, 4), np.uint8), "labels": np.arange(2)}
    np.savez(tmp_path / "data.npz", **arrays | {key: np.array([65, 2**31], np.uint32).view("U1")})
    with pytest.raises(InputError, match="names are not text"):
        open_dataset(tmp_path / "data.npz", "test")
