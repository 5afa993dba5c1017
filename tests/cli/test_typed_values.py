import pytest
from toys import write_colour_folders

from adder_cli.typed_values import override_preprocess, parse_size
from adder_runtime import InputError, Preprocess
from adder_runtime.data.name_lists import read_class_names
from adder_runtime.preprocess import PRESETS

NAMES = ("cat", "crème brûlée", "dog, small")


@pytest.mark.parametrize("mean", ["0.1,0.2,0.3", "0.1 0.2 0.3", "(0.1, .2, 0.30)", "[0.1, 0.2, 3e-1]"])
def test_numbers_as_copied_from_code(mean):
    assert override_preprocess(None, 3, mean, "0.5", "20x30", None) == Preprocess((0.1, 0.2, 0.3), (0.5,) * 3, (20, 30))


def test_a_preset_keeps_what_is_not_given():
    base = PRESETS["imagenet"].preprocess
    assert override_preprocess(base, 3, None, None, "160", None) == Preprocess(base.mean, base.std, (160, 160), 0.875)


@pytest.mark.parametrize(
    ("mean", "std", "cause"),
    [
        (None, "1", "or else --mean$"),
        ("0,5", "1", "point for decimals"),
        ("123.7", "58.4", "by 255"),
        ("0", "0", "positive"),
    ],
)
def test_nothing_is_guessed(mean, std, cause):
    with pytest.raises(InputError, match=cause):
        override_preprocess(None, 3, mean, std, "32", None)


@pytest.mark.parametrize("text", ["20x30", "20 X 30", "(20, 30)", "20\u00d730"])
def test_sizes(text):
    assert parse_size(text) == (20, 30)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("names.txt", "cat\ncrème brûlée\ndog, small"),
        ("names.txt", "\ufeffcat \r\ncrème brûlée\r\n\r\ndog, small\r\n\r\n"),
        ("names.csv", 'cat, crème brûlée,"dog, small"\n'),
        ("names.csv", '"cat"\n"crème brûlée"\n"dog, small"\n'),
        ("names.txt", "['cat', 'crème brûlée', 'dog, small']"),
        ("names.py", "classes = ('cat',\n 'crème brûlée', 'dog, small',)\n"),
        ("names.txt", "0;cat\n1;crème brûlée\n2;dog, small\n"),
        ("names.txt", "0 cat\n1 crème brûlée\n2 dog, small\n"),
        ("names.txt", "1. cat\n2. crème brûlée\n3. dog, small\n"),
        ("names.txt", "{1: 'crème brûlée',\n 0: 'cat',\n 2: 'dog, small'}"),
        ("names.txt", "'cat',\n'crème brûlée',\n'dog, small',\n"),
        ("names.txt", "cat;crème brûlée;dog, small"),
        ("names.csv", 'id,name\n2,"dog, small"\n0,cat\n1,crème brûlée\n,\n'),
        ("names.csv", 'class_name\ncat\ncrème brûlée\n"dog, small"\n'),
        ("names.csv", "Pets;;\n;;\nClassId;Count;Name\n0.0;5;cat\n1.0;7;cre\u0300me brûlée\n2.0;9;dog, small\n"),
        ("names.tsv", "cat\t0\ncrème brûlée\t1\ndog, small\t2\n"),
        ("names.json", '{"cat": 0, "dog, small": 2, "crème brûlée": 1}'),
        ("names.json", '["cat", "crème brûlée", "dog, small"]'),
    ],
)
def test_class_names_as_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_class_names(str(tmp_path / name)) == NAMES


@pytest.mark.parametrize("text", ["['a', 'b']", "a;b", "0:a, 1:b", "'a', 'b'", "0;a\n1;b"])
def test_class_names_as_typed(text):
    assert read_class_names(text) == ("a", "b")


@pytest.mark.parametrize("names", [("20 mph", "30 mph"), ("0 stars", "1 stars"), ("0", "1"), ("bus", "label")])
def test_names_that_only_look_numbered(names):
    assert read_class_names("\n".join(names)) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[a, b]", "quoted names"), ("0;a\n2;b", "count up"), ("0;a\n1;b\nc", "but one"), ("name\na\nb", "heading")],
)
def test_class_names_that_could_be_misread_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_class_names(text)


def test_class_names_typed_or_from_a_folder(tmp_path):
    assert read_class_names('cat, crème brûlée, "dog, small",') == NAMES
    assert len(read_class_names(",".join(map(str, range(1000))))) == 1000
    assert read_class_names(str(write_colour_folders(tmp_path))) == ("blue", "green", "red")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "names.txt").write_text("\n".join(NAMES if encoding == "cp1252" else "abc"), encoding)
    with pytest.raises(InputError, match="UTF-8"):
        read_class_names(str(tmp_path / "names.txt"))
