"""What a model trained on is never scored as its test."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from toys import PREPROCESS

from adder_runtime import InputError, ModelInfo, open_dataset
from adder_runtime.data import TensorDataset
from adder_runtime.data.seen import KEY, Seen
from adder_runtime.data.shares import open_for_calibration, open_for_test, open_for_training
from adder_runtime.signature import TensorSpec

PICTURES = TensorSpec("x", np.dtype("float32"), (None, 3, 8, 8))


def put(root, numbers, suffix="png"):
    """The number is the picture's red value, and decides its class."""
    for number in numbers:
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (number, 0, 0)).save(root / "ab"[number % 2] / f"{number}.{suffix}")
    return root


def numbers(dataset):
    return sorted(dataset.picture(index).getpixel((0, 0))[0] for index in range(len(dataset)))


def model_of(division):
    info = ModelInfo(PREPROCESS, provenance=division and {KEY: division.seen.to_json()})
    return SimpleNamespace(
        info=ModelInfo.from_props(info.to_props()), inputs=[PICTURES], outputs=[], holds_samples=bool
    )


def test_the_share_is_found_again_whatever_became_of_the_files(tmp_path):
    division = open_for_training(put(tmp_path / "photos", range(40)), Seen())
    model, share = model_of(division), numbers(division.test)
    assert np.bincount(division.test.labels).tolist() == [4, 4]
    assert sorted(share + numbers(division.train)) == list(range(40))
    assert numbers(open_for_calibration(tmp_path / "photos", model)) == numbers(division.train)

    copied = numbers(division.train)[:5]
    moved = shutil.move(tmp_path / "photos", tmp_path / "moved")
    for path in list(moved.glob("*/*.png")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    put(moved, [*copied, 100], "bmp")
    assert numbers(open_for_test(moved, [model])) == [*share, 100]
    assert set(numbers(open_for_test(moved, [model_of(None), model], limit=3))) < {*share, 100}

    whole = open_dataset(moved, "test")
    np.savez(tmp_path / "same.npz", x=[np.asarray(whole.picture(i)) for i in range(len(whole))], y=whole.labels)
    assert numbers(open_for_test(tmp_path / "same.npz", [model])) == [*share, 100]


def test_copies_fall_on_one_side(tmp_path):
    division = open_for_training(put(put(tmp_path, range(20)), range(20), "bmp"), Seen())
    assert len(division.test) == 8 and not set(numbers(division.test)) & set(numbers(division.train))


def test_a_copy_of_a_training_picture_is_left_out_of_the_test_split(tmp_path):
    put(tmp_path / "train", range(10))
    put(tmp_path / "test", range(8, 14))
    division = open_for_training(tmp_path, Seen())
    assert numbers(division.test) == numbers(open_for_test(tmp_path, [model_of(division)])) == [10, 11, 12, 13]
    with pytest.raises(InputError, match="trained on all"):
        open_for_test(tmp_path / "train", [model_of(division)])


def test_a_training_split_alone_is_divided_like_undivided_data(tmp_path):
    put(tmp_path / "train", range(20))
    division = open_for_training(tmp_path, Seen())
    assert numbers(open_for_test(tmp_path, [model_of(division)])) == numbers(division.test) and len(division.test) == 4
    (put(tmp_path / "test", [50]) / "a").rename(tmp_path / "test" / "unknown")
    assert numbers(open_for_test(tmp_path, [model_of(division)])) == numbers(division.test)


def test_fine_tuning_tests_only_on_what_neither_training_saw(tmp_path):
    first = open_for_training(put(tmp_path, range(30)), Seen(), test_share=0)
    second = open_for_training(put(tmp_path, range(30, 50)), first.seen)
    assert len(second.test) == 10 and min(numbers(second.test)) >= 30
    assert numbers(open_for_test(tmp_path, [model_of(second)])) == numbers(second.test)
    assert open_for_training(tmp_path, second.seen).seen == second.seen


def test_a_class_that_only_the_test_has_is_refused(tmp_path):
    put(tmp_path / "train", range(4))
    (put(tmp_path / "test", range(4, 8)) / "b").rename(tmp_path / "test" / "c")
    with pytest.raises(InputError, match="the training split lacks: c"):
        open_for_training(tmp_path, Seen())


@pytest.mark.parametrize("count", [3, 3000, 60_000])
def test_the_record_is_small_and_misses_nothing(count):
    trained, strangers = np.split(np.random.default_rng(0).integers(2**64, size=count + 5000, dtype=np.uint64), [count])
    seen = Seen.of(trained)
    assert len(json.dumps(seen.to_json())) < min(4 * count + 250, 22_000)
    assert seen.holds(trained[:2]).all() and not seen.holds(strangers).any()
    assert seen.holds(np.concatenate([trained[:500], strangers]))[: min(count, 500)].all()


def test_a_damaged_record_is_named():
    with pytest.raises(InputError, match="damaged"):
        Seen.by({KEY: [{"samples": 1, "probes": 10**9, "bits": "AA=="}]})


SOUNDS = np.random.default_rng(0).standard_normal((40, 2, 30)).astype(np.float16)


def test_tensors_are_divided_and_found_again(tmp_path):
    np.savez(tmp_path / "sounds.npz", x=SOUNDS, y=np.array(["yes", "no"] * 20))
    division = open_for_training(tmp_path / "sounds.npz", Seen())
    model = model_of(division)
    model.info = replace(model.info, preprocess=None)
    model.inputs = [TensorSpec("audio", np.dtype("float32"), (None, 1, 2, 30))]
    test = open_for_test(tmp_path / "sounds.npz", [model])
    assert (division.train.class_names, len(division.train), len(test)) == (("no", "yes"), 32, 8)
    assert np.array_equal(test.tensors(range(8))["audio"], division.test.tensors(range(8))["x"])


def test_both_splits_are_read_as_the_same_kind(tmp_path):
    path, labels = tmp_path / "sounds.npz", np.arange(40) % 2
    np.savez(path, x_train=SOUNDS, y_train=labels, x_test=abs(SOUNDS) / 9, y_test=labels)
    assert isinstance(open_for_training(path, Seen()).test, TensorDataset)
    np.savez(path, x_train=abs(SOUNDS) / 9, y_train=labels, x_test=abs(SOUNDS) / 8, y_test=labels)
    assert [isinstance(open_for_training(path, Seen(), raw=raw).test, TensorDataset) for raw in (0, 1)] == [0, 1]
    np.savez(path, x_train=SOUNDS, y_train=labels, x_test=SOUNDS[..., :20], y_test=labels)
    with pytest.raises(InputError, match=r"is 2x20, but .* is 2x30"):
        open_for_training(path, Seen())
