import os
import unicodedata

import numpy as np
import pytest
from toys import COLOURS, PREPROCESS, write_colour_folders, write_picture

from adder_runtime import InputError, open_dataset


def everything(dataset):
    batches = list(dataset.batches(PREPROCESS, 4))
    return np.concatenate([pixels for pixels, _ in batches]), np.concatenate([labels for _, labels in batches])


@pytest.mark.parametrize("size", [(5, 9), (300, 200)])
def test_each_picture_comes_with_its_folders_label(tmp_path, size):
    for colour in COLOURS:
        for name in ("a.PNG", "写真 1.bmp", "deeper/c.tiff"):
            write_picture(tmp_path / colour / name, colour, size)
    dataset = open_dataset(tmp_path, "test")
    pixels, labels = everything(dataset)
    assert pixels.shape == (9, 8, 8, 3) and dataset.split is None
    assert [tuple(one[4, 4]) for one in pixels] == [COLOURS[dataset.class_names[label]] for label in labels]


def test_clutter_changes_nothing(tmp_path):
    write_colour_folders(tmp_path)
    for name in (".DS_Store", "red/Thumbs.db", "red/._0.png", "red/notes.TXT", "__MACOSX/red/0.png", "docs/README"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("clutter")
    write_picture(tmp_path / "red" / ".ipynb_checkpoints" / "0.png")
    dataset = open_dataset(tmp_path, "test")
    assert (dataset.class_names, len(dataset), dataset.notes) == (("blue", "green", "red"), 6, ())


def test_a_class_missing_from_one_split_shifts_no_label(tmp_path):
    write_colour_folders(tmp_path / "Train")
    write_colour_folders(tmp_path / "val", colours=["red"])
    assert open_dataset(tmp_path, "test").labels.tolist() == [2, 2]


def test_test_comes_before_val_unless_it_has_no_labels(tmp_path):
    write_colour_folders(tmp_path / "val", 1)
    write_picture(tmp_path / "test" / "unlabelled.png")
    assert len(open_dataset(tmp_path, "test")) == 3
    write_colour_folders(tmp_path / "test", 2)
    assert len(open_dataset(tmp_path, "test")) == 6


@pytest.mark.parametrize(("present", "asked"), [("train", "test"), ("test", "train")])
def test_one_split_never_stands_in_for_the_other(tmp_path, present, asked):
    write_colour_folders(tmp_path / present)
    with pytest.raises(InputError, match=f"no {asked} folder"):
        open_dataset(tmp_path, asked)


def test_a_class_may_be_called_train(tmp_path):
    for name in ("bus/1.png", "train/1.png", "train/steam/2.png"):
        write_picture(tmp_path / name)
    assert open_dataset(tmp_path, "test").labels.tolist() == [0, 1, 1]


def test_names_in_any_form(tmp_path):
    write_picture(tmp_path / unicodedata.normalize("NFD", "café") / os.fsdecode(b"\xe9.png"))
    dataset = open_dataset(tmp_path, "test")
    assert dataset.class_names == (unicodedata.normalize("NFC", "café"),) and len(everything(dataset)[0]) == 1


@pytest.mark.parametrize("name", ["cut.png", "photo.heic", "no-suffix"])
def test_what_cannot_be_decoded_is_named(tmp_path, name):
    (write_colour_folders(tmp_path) / "red" / name).write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=name):
        everything(open_dataset(tmp_path, "test"))


def test_pictures_in_no_class(tmp_path):
    write_picture(tmp_path / "stray.png")
    with pytest.raises(InputError, match="no classes"):
        open_dataset(tmp_path, "train")
    assert len(open_dataset(tmp_path, "train", need_labels=False)) == 1
    assert "stray.png" in open_dataset(write_colour_folders(tmp_path), "train").notes[0]


def test_a_loop_of_links_is_refused(tmp_path):
    (write_colour_folders(tmp_path) / "red" / "again").symlink_to(tmp_path / "red")
    with pytest.raises(InputError, match="links back"):
        open_dataset(tmp_path, "test")


def test_a_sample_is_drawn_from_all_classes(tmp_path):
    dataset = open_dataset(write_colour_folders(tmp_path, 20), "test")
    sample = dataset.subset(dataset.sample(15))
    assert len(set(sample.files)) == 15 and set(sample.labels) == {0, 1, 2}
