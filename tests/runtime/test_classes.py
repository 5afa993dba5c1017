import numpy as np
import pytest
from toys import PREPROCESS

from adder_runtime import InputError, ModelInfo
from adder_runtime.data import ArrayDataset
from adder_runtime.data.classes import match_classes
from adder_runtime.preprocess import PRESETS, find_preset


def matched(data_names, model_names, outputs=None, channels=3, labels=(0, 1)):
    pixels = np.zeros((len(labels), 8, 8, channels), np.uint8)
    dataset = ArrayDataset(pixels=pixels, labels=np.array(labels), class_names=data_names)
    return match_classes(dataset, ModelInfo(PREPROCESS, model_names), outputs or len(model_names))


@pytest.mark.parametrize(
    ("data_names", "model_names", "expected"),
    [
        (("ant", "cat"), ("cat", "bee", "ant"), [2, 0]),
        (("Ankle_Boot", "t-shirt top"), ("T-shirt/top", "Ankle boot"), [1, 0]),
        (("A", "a"), ("b", "a", "A"), [2, 1]),
        (("ant", "cat", "unknown but empty"), ("cat", "ant"), [1, 0]),
        (None, ("cat", "ant"), [0, 1]),
        (None, ("10", "1", "00"), [2, 1]),
        (("n01443537", "n01440764"), PRESETS["imagenet"].class_names, [1, 0]),
    ],
)
def test_classes_are_matched_by_name(data_names, model_names, expected):
    assert matched(data_names, model_names).labels.tolist() == expected


def test_imagenets_names_go_to_a_model_of_its_thousand_classes():
    preset = find_preset("ImageNet-1k")
    assert (preset.names_for(1000)[281], preset.names_for(5)) == ("tabby", None)


def test_numbered_folders_are_numbers_to_a_model_without_names():
    assert matched(("10", "2"), None, outputs=11).labels.tolist() == [10, 2]


def test_sorted_order_is_assumed_only_aloud_and_only_when_no_class_is_missing():
    assert "ant, cat" in matched(("ant", "cat"), None, outputs=2).notes[0]
    with pytest.raises(InputError, match="--class-names"):
        matched(("ant", "cat"), None, outputs=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data_names": ("0", "1"), "model_names": ("cat", "dog")}, "0, 1\n.*cat, dog"),
        ({"data_names": ("crane", "owl"), "model_names": ("crane", "owl", "crane")}, "crane twice"),
        ({"data_names": None, "model_names": ("cat", "dog"), "channels": 1}, "grey pictures"),
        ({"data_names": None, "model_names": ("1", "2")}, "lacks: 0"),
        ({"data_names": None, "model_names": ("cat", "dog"), "labels": (1, 2)}, "label 2"),
    ],
)
def test_data_of_another_kind_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        matched(**arguments)
