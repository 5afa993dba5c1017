import pickle
import sys

import pytest

from adder.network import Network

NET = """
from torch import nn
from own_sizes import WIDTH

class Net(nn.Linear):
    pass

def build():
    import own_depths
    return Net(own_depths.DEPTH, WIDTH + {extra})
"""


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, folder in enumerate((tmp_path / "a", tmp_path / "b"), 1):
        folder.mkdir()
        (folder / "own_sizes.py").write_text(f"WIDTH = {10 * number}")
        (folder / "own_depths.py").write_text(f"DEPTH = {number}")
        for name in ("own_net", "random", "net v1.2"):
            (folder / f"{name}.py").write_text(NET.format(extra=number))
    yield tmp_path
    for name in ("own_net", "own_sizes", "own_depths"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["own_net", "random", "net v1.2"])
def test_files_of_one_name_and_their_neighbours_stay_apart(folders, name):
    random = sys.modules["random"]
    for folder, shape in (("a", (11, 1)), ("b", (22, 2)), ("a", (11, 1))):
        model = Network(f"{folder}/{name}.py:build").build()
        assert pickle.loads(pickle.dumps(model)).weight.shape == shape
    assert sys.modules["random"] is random


def test_a_module_is_that_of_the_current_folder(folders, monkeypatch):
    for folder, width in (("a", 11), ("b", 22)):
        monkeypatch.chdir(folders / folder)
        assert Network("own_net:build").build().out_features == width
