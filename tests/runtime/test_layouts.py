"""The layouts that people download. Each picture's red value is its class, and its green value its split."""

import random
import shutil

import pytest
from PIL import Image

from adder_runtime import InputError, open_dataset

CLASSES = ("ants", "bees", "train")
GREEN = {"train": 0, "test": 1, "neither": 2}


def put(path, label=0, split="train"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (1, 1), (label, GREEN[split], 0)).save(path)


def put_classes(root, split, names=CLASSES[:2], pattern="{}/0.png"):
    for label, name in enumerate(names):
        put(root / pattern.format(name), label, split)


def read(root, split):
    """The class names, once every picture is seen to be in its right class and split."""
    dataset = open_dataset(root, split)
    pixels = [dataset.picture(index).getpixel((0, 0)) for index in range(len(dataset))]
    assert pixels == [(label, GREEN[split], 0) for label in dataset.labels]
    return dataset.class_names, len(dataset)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("Training/{}", "Validation/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/data/TrainData/{}", "archive/data/val2017/images/{}"),
        ("{}/train", "{}/test"),
        ("Train_Insects/{}", "Test_Insects/{}"),
        ("train_{}", "val_{}"),
        ("{}-Training", "{}-Testing"),
    ],
)
def test_splits_under_their_usual_names(tmp_path, train, test):
    put_classes(tmp_path, "train", pattern=train + "/0.png")
    put_classes(tmp_path, "test", pattern=test + "/0.png")
    assert read(tmp_path, "train") == read(tmp_path, "test") == (CLASSES[:2], 2)


@pytest.mark.parametrize(
    "unlabelled", ["test/unknown", "test", "test/test", "test/images", "test/x", "seg_pred", "train/unlabeled"]
)
def test_the_labelled_split_is_scored_in_the_training_splits_spelling(tmp_path, unlabelled):
    put_classes(tmp_path / "train", "train")
    put_classes(tmp_path / "val", "test", ("Ants", "BEES "))
    put(tmp_path / unlabelled / "0.png", split="neither")
    assert read(tmp_path, "train") == read(tmp_path, "test") == (CLASSES[:2], 2)


@pytest.mark.parametrize("inside", [("2019", "2020"), ("new", "old")])
def test_vehicles_have_a_class_called_train(tmp_path, inside):
    for name in inside:
        put_classes(tmp_path, "train", ("car", "train", "truck"), f"{{}}/{name}/0.png")
    assert read(tmp_path, "train") == (("car", "train", "truck"), 6)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train test", "no classes.*csv"),
        ("train/a train/b extra/a extra/b", "named like a split"),
        ("a b test/a test/b", "named like a split"),
        ("a b test", "named like a split"),
        ("train/a train/b training/a training/b test/a", "could be the train split"),
        ("images_1 images_2 x.csv", "which column"),
        ("images_1 images_2", "no classes"),
        ("yes no scans/yes scans/no", "scans lies among the classes"),
        ("train/a train/b train/train/a train/train/b", "train/train lies among the classes"),
        ("insects/train/a insects/test/a plots", "insects lies among the classes"),
        ("data/a data/b plots", "data lies among the classes"),
        ("entrenamiento/a entrenamiento/b prueba/a prueba/b", "could be entrenamiento, prueba, or a, b"),
        ("fold1/a fold1/b fold2/a fold2/b fold3/a fold3/b", "could be fold1, fold2, fold3, or a, b"),
        ("x/train/a x/train/b x/test/a y/train/c y/train/d y/test/c", "several datasets"),
        ("train_1 train_2 test_1 test_2", "could be the test split"),
    ],
)
def test_a_toss_up_is_refused(tmp_path, folders, cause):
    for number, folder in enumerate(folders.split()):
        if folder.endswith(".csv"):
            (tmp_path / folder).write_text("file,age,site\n0.png,3,a\n1.png,4,b")
        else:
            put(tmp_path / folder / f"{number}.png")
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path, "train")


@pytest.mark.parametrize(
    "table",
    [
        "filename,label\n001.png,ants\n002.png,bees\n003.png,bees\n",
        "\ufeffMy insects;\r\n;\r\nLabel;Image ID\r\nants ;1\r\n;\r\nBees;2\r\nbees;3\r\nbees;3\r\n#REF!;1\r\n",
        "id;label\n1.0;ants\n2,00;bees\n3E+00;bees",
        "sep=\t\n001\tants\n002\tbees\n003\tbees",
        ",id,class_id,class_name,width\n3,1,0,ants,5\n1,2,1,bees,6\n2,3,1,bees,7\n",
        'filename, ants, bees\n"train\\001.PNG", 1, 0\n002.png, 0, 1\n003.png, 0, 1\ngone.png, 1, 0\n',
    ],
)
def test_labels_in_a_table(tmp_path, table):
    for number, label in ((1, 0), (2, 1), (3, 1)):
        put(tmp_path / "train" / f"00{number}.png", label)
        put(tmp_path / "test" / f"00{number}.png", 1 - label, "test")
    (tmp_path / "train.csv").write_bytes(table.encode())
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,ants\n2,ants\n3,ants\n")
    names, count = read(tmp_path, "train")
    assert ([name.lower() for name in names], count) == (["ants", "bees"], 3)
    with pytest.raises(InputError, match="no test folder"):
        open_dataset(tmp_path, "test")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("file,label\ntrain/1.png,a\ntrain/1.png,b", "line 3.*both 'a' and 'b'"),
        ("file,label\n1.png,a", "could be test/1.png or train/1.png"),
        ("file,labels\ntrain/1.png,a|b\n2.png,a\n3.png,b", "line 2.*several classes"),
        ("file,label,split\ntrain/1.png,a,train\ntest/1.png,a,public", "line 3.*'public' is not"),
        ("file,label\ntrain/1.png,about 1\n2,1\n3,0\n4,1\n5,0", "line 2: 'about 1' is no number"),
        ("file,target\ntrain/1.png,0.25", "measurement"),
        ("file,label\ntrain/1.png,crème", "UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, table, cause):
    put(tmp_path / "train" / "1.png")
    put(tmp_path / "test" / "1.png")
    (tmp_path / "labels.csv").write_text(table, "cp1252")
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path, "train")


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("classes.csv", "id,name\n1,wasps\n2,flies"),
        ("categories.csv", "id,label\n1,wasps\n2,flies"),
        ("log.csv", "epoch,loss\n1,0.5\n2,0.25"),
        ("test.csv", "id,width\n4,30\n5,30"),
        ("my_predictions.csv", "id,label\n4,ants\n5,ants"),
        ("sizes.csv", "Width,ClassId,Path\n4,7,other/a.png\n5,7,other/b.png"),
    ],
)
def test_other_tables_give_no_labels(tmp_path, name, table):
    for number, label in enumerate([0, 1, 1, 0, 0], 1):
        put(tmp_path / ("train" if number < 4 else "test") / f"{number}.png", label)
    (tmp_path / "train.csv").write_text("id,label\n1,ants\n2,bees\n3,bees")
    (tmp_path / name).write_text(table)
    assert read(tmp_path, "train") == (CLASSES[:2], 3)
    with pytest.raises(InputError, match="no test folder"):
        open_dataset(tmp_path, "test")


@pytest.mark.parametrize(
    ("folders", "column"),
    [("monday tuesday tuesday monday", "split train train test test"), ("ants bees ants bees", "is_valid 0 0 1 TRUE")],
)
def test_a_table_beside_folders(tmp_path, folders, column):
    header, *splits = column.split()
    rows = [f"image,label,{header}"]
    for number, folder in enumerate(folders.split()):
        put(tmp_path / folder / f"{number}.png", number % 2, "train" if number < 2 else "test")
        rows.append(f"{number}.png,{CLASSES[number % 2]},{splits[number]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert read(tmp_path, "train") == read(tmp_path, "test") == (CLASSES[:2], 2)


def test_a_table_must_agree_with_class_folders(tmp_path):
    for number in range(4):
        put(tmp_path / CLASSES[number % 2] / f"{number}.png", number % 2)
    (tmp_path / "labels.csv").write_text("image,species\n0.png,red\n1.png,honey\n2.png,black\n3.png,honey")
    assert read(tmp_path, "train") == (CLASSES[:2], 4)
    (tmp_path / "labels.csv").write_text("image,label\n0.png,ants\n1.png,bees\n2.png,bees\n3.png,bees")
    with pytest.raises(InputError, match=r"2\.png is in the class folder ants, but a table labels it 'bees'"):
        open_dataset(tmp_path, "train")


def test_one_class_in_two_spellings(tmp_path):
    put_classes(tmp_path, "train")
    put(tmp_path / "Ants" / "1.png")
    assert read(tmp_path, "train") == (CLASSES[:2], 3)


def test_two_levels_are_no_riddle_inside_a_split_to_a_model_or_without_labels(tmp_path):
    for place in ("indoor", "outdoor"):
        put_classes(tmp_path / "train", "train", pattern=f"{{}}/{place}/0.png")
    assert read(tmp_path, "train") == (CLASSES[:2], 4)
    assert len(open_dataset(tmp_path / "train", "test", class_names=("bees", "ants"))) == 4
    assert len(open_dataset(tmp_path / "train", "train", need_labels=False)) == 4
    put(tmp_path / "calibration" / "images" / "0.png")
    assert len(open_dataset(tmp_path / "calibration", "train", need_labels=False)) == 1


def write_any_layout(root, pick):
    """Two pictures of each class in each split, in a layout that `pick` chooses."""
    top = root / pick(["", "", "archive", "insects/insects"])
    style = pick(["folders", "folders", "classes first", "in names", "tables", "one table", "one folder"])
    separator, suffix = pick(",;\t"), pick(["", ".png"])
    spelled = {"train": pick(["train", "Training", "train_set"]), "test": pick(["test", "val", "Testing", "x_valid"])}
    if style == "folders":
        spelled = pick([spelled] * 4 + [{"train": "Train_Bugs", "test": "Test_Bugs"}, {"train": "tr", "test": "te"}])
    tables = {}
    for split, folder in spelled.items():
        inside = pick(["", "", folder, "images"])
        spell = pick([str, str.title, str.upper]) if split == "test" and style == "folders" else str
        for number, label in enumerate([0, 1, 2] * 2):
            name, stem = spell(CLASSES[label]), f"{GREEN[split]}{number}"
            place = {
                "folders": top / folder / inside / name / pick(["", "", "2019", "2020"]),
                "classes first": top / name / folder,
                "in names": top / f"{split}_{name}",
                "one folder": top / "images",
            }.get(style, top / folder / inside)
            put(place / f"{stem}.png", label, split)
            if style not in ("folders", "classes first", "in names"):
                row = [stem + suffix, name, split] if style == "one folder" else [stem + suffix, name]
                tables.setdefault(folder if style == "tables" else "labels", []).append(separator.join(row))
    for name, rows in tables.items():
        header = separator.join(["image", "class", "split"][: rows[0].count(separator) + 1])
        (top / f"{name}.csv").write_text(pick(["\n", "\r\n"]).join([*pick([[], ["Insects", ""]]), header, *rows]))
    if pick(range(10)) == 0:
        shutil.copytree(top, root.with_name("copy"))
        root.with_name("copy").rename(top / "insects")
    for extra in pick([[], ["run/metrics.png"], ["__MACOSX/train/0.png"], ["pred/9.png"], ["plots/9.png"]]):
        put(top / extra, split="neither")
        for name in ("settings.json", "best.pt") if "run" in extra else ():
            (top / "run" / name).touch()


def test_any_layout_gives_the_clean_classes_and_labels_or_a_refusal(tmp_path):
    refused = 0
    for seed in range(150):
        write_any_layout(tmp_path / str(seed), random.Random(seed).choice)
        try:
            assert read(tmp_path / str(seed), "train") == read(tmp_path / str(seed), "test") == (CLASSES, 6), seed
        except InputError:
            refused += 1
    assert refused < 45, refused
