import argparse
import collections
import copy
import os
import resource
import runpy
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import adder
from adder.checkpoint import FORMAT_VERSION, Checkpoint, load_model, reading
from adder.checkpoint.reading import find_weights, read_file
from adder.low_bit import levels_of, set_levels
from adder.network import Network
from adder_runtime.errors import InputError
from adder_runtime.levels import Levels
from adder_runtime.preprocess import PRESETS

SAMPLES = Path(__file__).parent / "samples"
X = torch.linspace(-9, 9, 2 * 8 * 8).sin().view(2, 1, 8, 8)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = adder.create_model("resnet8", num_classes=7, in_channels=1)
    adder.refresh_batch_norm(model, [torch.randn(8, 1, 8, 8)])
    return model.eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pth"


def prefixed(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


EXTRAS = {"args": argparse.Namespace(lr=0.1), "best": np.float64(91.8), "curve": np.arange(3), "epoch": np.int64(3)}
HABITS = {
    "bare": lambda model: model.state_dict(),
    "parallel": lambda model: prefixed("module.", model),
    "compiled and parallel": lambda model: prefixed("_orig_mod.module.", model),
    "averaged": lambda model: torch.optim.swa_utils.AveragedModel(model).state_dict(),
    "lightning": lambda model: {"state_dict": prefixed("model.", model)},
    "beside a namespace and numpy": lambda model: {"state_dict": model.state_dict(), **EXTRAS},
    "beside an average": lambda model: {"ema": {"w": torch.ones(2, 2)}, "model": model.state_dict()},
    "beside a matrix": lambda model: {"confusion": torch.ones(2, 2), "generator": model.state_dict()},
    "parameters": lambda model: model.state_dict(keep_vars=True),
    "old batch norm": lambda model: {k: v for k, v in model.state_dict().items() if "num_batches" not in k},
    "float64": lambda model: {key: value.double() for key, value in model.state_dict().items()},
    "whole": lambda model: model,
    "whole and parallel": nn.DataParallel,
    "whole and nested": lambda model: {"model": model, "optimizer": torch.optim.SGD(model.parameters())},
    "beside other objects": lambda model: {"net": model.state_dict(), "log": collections.defaultdict(list, a=[Path()])},
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("habit", HABITS)
def test_checkpoints_load_as_people_save_them(model, path, habit, zipped):
    torch.save(HABITS[habit](model), path, _use_new_zipfile_serialization=zipped)
    loaded = load_model(path, "resnet8")
    assert (loaded.network, loaded.in_channels, loaded.preprocess) == (
        Network("resnet8", "adder", "plain", 7, 1),
        1,
        None,
    )
    assert torch.equal(loaded.model(X), model(X))


def test_safetensors_load_under_any_name(model, path):
    safetensors.torch.save_file(model.state_dict(), path)
    assert torch.equal(load_model(path, "resnet8").model(X), model(X))


def test_a_checkpoint_saved_on_a_gpu_loads(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save(model.state_dict(), path)
    assert b"cuda:3" in path.read_bytes()
    assert torch.equal(load_model(path, "resnet8").model(X), model(X))


def test_the_legacy_format_keeps_types_views_and_shared_storage(path):
    base = torch.arange(24.0).view(4, 6)
    tensors = {"part": base[1:, 2:], "turned": base.T, "empty": torch.ones(0, 2), "scalar": torch.tensor(7)}
    tensors |= {str(dtype): base.to(dtype) for dtype in (torch.bfloat16, torch.float16, torch.int8, torch.bool)}
    torch.save(tensors, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(find_weights(read_file(path), path), tensors, rtol=0, atol=0)


def test_a_damaged_legacy_file_gives_weights_or_a_message(path):
    torch.save({"w": torch.ones(2, 3), "b": torch.ones(2)}, path, _use_new_zipfile_serialization=False)
    whole, random, refusals = path.read_bytes(), np.random.default_rng(0), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :])
        try:
            find_weights(read_file(path), path)
        except InputError:
            refusals += 1
    assert len(whole) / 3 < refusals < len(whole)


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("function", ["mkdir", "exec"])
def test_no_code_in_a_file_is_run(model, path, function, zipped):
    mark = path.with_name("mark")
    call = Call(os.mkdir, (str(mark),)) if function == "mkdir" else Call(exec, (f"open({str(mark)!r}, 'w')",))
    torch.save({"model": model.state_dict(), "extra": call}, path, _use_new_zipfile_serialization=zipped)
    if not zipped or function == "exec":
        load_model(path, "resnet8")
    else:
        with pytest.raises(InputError, match="without running its code"):
            load_model(path, "resnet8")
    assert not mark.exists()


OWN_CODE = """
    import adder
    from torch import nn

    class Net(nn.Module):
        def __init__(self, num_classes=10):
            super().__init__()
            self.body = nn.Sequential(adder.adder2d(1, 4, kernel_size=3, stride=2, bias=True), nn.BatchNorm2d(4))
            self.fc = nn.Linear(36, num_classes)

        def forward(self, x):
            x = self.body(x)
            return self.fc(x.view(x.size(0), -1))

    def net(**kwargs):
        return Net(**kwargs)

    def modern():
        model = Net(3)
        model.body[0] = adder.AdderConv2d(1, 4, 3, 2)
        return model

    def multiplying():
        model = Net(3)
        model.body[0] = nn.Conv2d(1, 4, 3, 2)
        return model

    def nothing():
        pass
"""


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    (tmp_path / "own_code.py").write_text(textwrap.dedent(OWN_CODE))
    monkeypatch.chdir(tmp_path)
    yield Network("own_code:net", num_classes=3).build().eval()
    sys.modules.pop("own_code", None)


@pytest.mark.parametrize("arch", ["own_code:net", "own_code:Net", "own_code:modern", "./own_code.py:net"])
def test_a_users_own_network_is_named_by_its_factory(own_model, path, arch):
    torch.save(own_model, path)
    del sys.modules["own_code"]
    assert torch.equal(load_model(path, arch).model(X), own_model(X))


@pytest.mark.parametrize(
    ("arch", "cause"),
    [
        (None, "--arch module:factory"),
        ("own_cod:net", "No module named 'own_cod'"),
        ("own_code:nett", "no attribute 'nett'"),
        ("own_code:nothing", "returned a NoneType"),
        ("own_code:multiplying", "lacks body.0.weight and 1 more; it also has body.0.adder"),
        ("resnet8", "does not fit resnet8"),
    ],
)
def test_the_wrong_network_is_explained(own_model, path, arch, cause):
    torch.save(own_model.state_dict(), path)
    with pytest.raises(InputError, match=cause):
        load_model(path, arch)


def test_our_checkpoint_does_not_import_the_factory_that_it_names(own_model, path):
    Checkpoint(own_model, Network("own_code:net", num_classes=3)).save(path)
    del sys.modules["own_code"]
    with pytest.raises(InputError, match="--arch own_code:net"):
        load_model(path)
    assert "own_code" not in sys.modules
    assert torch.equal(load_model(path, "own_code:net").model(X), own_model(X))


def test_the_network_is_suggested_but_guessed_only_on_request(model, path):
    torch.save(model.state_dict(), path)
    with pytest.raises(InputError, match="those of --arch resnet8"):
        load_model(path)
    assert load_model(path, guess_arch=True).network.arch == "resnet8"


def test_bare_shortcut_weights_need_their_kind(path):
    torch.save(adder.create_model("resnet20", layer="conv", shortcut="lm").state_dict(), path)
    with pytest.raises(InputError, match="--shortcut adams or lm"):
        load_model(path, "resnet20")
    assert load_model(path, "resnet20", "lm").network == Network("resnet20", "conv", "lm")


def test_our_checkpoint_comes_back_whole(model, path):
    saved = Checkpoint(
        model, Network("resnet8", "adder", "plain", 7, 1), PRESETS["digits"].preprocess, tuple("abcdéfg"), {"seed": 1}
    )
    saved.save(path)
    loaded = load_model(path)
    assert vars(loaded) | {"model": model} == vars(saved)
    assert torch.equal(loaded.model(X), model(X))
    with pytest.raises(InputError, match="holds a resnet8"):
        load_model(path, "resnet20")


def test_a_write_that_runs_out_of_room_keeps_the_old_checkpoint(model, path):
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*too large"):
            Checkpoint(model, Network("resnet8")).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_the_format_1_sample_still_loads():
    loaded = load_model(SAMPLES / "format-1.pt")
    assert (loaded.preprocess, loaded.class_names) == (PRESETS["digits"].preprocess, tuple("0123456789"))
    with np.load(SAMPLES / "format-1.expected.npz") as expected, torch.no_grad():
        logits = loaded.model(torch.from_numpy(loaded.preprocess.normalize(expected["images"])))
        np.testing.assert_allclose(logits, expected["logits"], atol=2e-3)
        assert logits.argmax(1).tolist() == expected["labels"].tolist()


def test_the_format_2_sample_still_loads():
    loaded = load_model(SAMPLES / "format-2.pt")
    assert loaded.model.layer1[0].conv1.adder.levels.bits == 4
    with np.load(SAMPLES / "format-2.expected.npz") as expected, torch.no_grad():
        logits = loaded.model(torch.from_numpy(loaded.preprocess.normalize(expected["images"])))
        np.testing.assert_allclose(logits, expected["logits"], atol=0.1)  # a value on a border may round either way
        assert (logits.argmax(1).numpy() == expected["labels"]).sum() == 7


def test_a_format_1_factory_keeps_its_1d_convolutions(path, tmp_path):
    (tmp_path / "net.py").write_text(
        "import adder\nfrom torch.nn import *\n"
        "def build(keep=()):\n"
        "    body = Conv2d(1, 2, 1), Conv2d(2, 2, 1), Flatten(2), Conv1d(2, 2, 1), Flatten(), Linear(8, 3)\n"
        "    return adder.convert(Sequential(*body), keep=keep, report=None)\n"
    )
    stored = runpy.run_path(tmp_path / "net.py")["build"](keep="3").eval()
    changes = {"network": {"arch": "net.py:build"}, "state_dict": stored.state_dict(), "class_names": None}
    torch.save(torch.load(SAMPLES / "format-1.pt") | changes, path)
    x = torch.randn(2, 1, 2, 2)
    assert torch.equal(load_model(path, f"{tmp_path}/net.py:build").model(x), stored(x))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"adderctl_format_version": FORMAT_VERSION + 1, "network": None}, "newer.*upgrade adderctl"),
        ({"adderctl_format_version": "one"}, "damaged"),
        ({"network": {"arch": 3}}, "damaged"),
        ({"preprocess": {"mean": [0]}}, "damaged"),
        ({"class_names": [1, 2]}, "class names"),
        ({"class_names": ["a", "b"]}, "2 class names for 10"),
        ({"provenance": "{"}, "damaged"),
    ],
)
def test_a_newer_or_damaged_checkpoint_of_ours_is_explained(path, changes, cause):
    torch.save(torch.load(SAMPLES / "format-1.pt") | changes, path)
    with pytest.raises(InputError, match=cause):
        load_model(path)


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
@pytest.mark.parametrize("kept", [1, 20, 3000, -1])
def test_a_cut_off_file_is_explained(model, path, kind, kept):
    if kind == "safetensors":
        safetensors.torch.save_file(model.state_dict(), path)
    else:
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=kind == "zip")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="cut off"):
        load_model(path, "resnet8")


def test_a_flipped_byte_among_the_weights_is_noticed(model, path):
    torch.save(model.state_dict(), path)
    content = bytearray(path.read_bytes())
    content[content.index(model.layer1[0].conv1.adder.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_model(path, "resnet8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([1, 2], "no model weights"),
        ({"a": {"w": torch.ones(2, 2)}, "b": {"w": torch.ones(2, 2)}}, r"several sets of weights \(a, b\)"),
        ({"w": torch.full((2, 2), torch.nan)}, "w in .* holds NaN"),
        ({"w": torch.ones(1, 1).expand(2**20, 2**20)}, "limit for a checkpoint is 4 GiB"),
        ({"fc.weight": torch.ones(1, 1).expand(10**6, 1)}, "limit is 100,000"),
    ],
)
def test_useless_content_is_explained(path, content, cause):
    torch.save(content, path)
    with pytest.raises(InputError, match=cause):
        load_model(path, "resnet8")


def test_an_archive_that_unpacks_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(100_000))
    with pytest.raises(InputError, match="limit"):
        load_model(path, "resnet8")


def test_levels_are_kept_by_both_formats_and_by_a_bare_state_dict(model, path):
    tuned = copy.deepcopy(model)
    set_levels(tuned, {"layer2.0.conv1": Levels(0.0, 0.25, 4), "layer3.0.conv2": Levels(-1.0, 0.1, 5)})
    assert not torch.equal(tuned(X), model(X))
    Checkpoint(tuned, Network("resnet8", "adder", "plain", 7, 1)).save(path)
    old = {"layer2.0.conv1": (0.0, 0.25, 4), "layer3.0.conv2": (-1.0, 0.1, 5)}
    first_format = torch.load(path) | {"adderctl_format_version": 1, "state_dict": model.state_dict(), "levels": old}
    for content in (torch.load(path), first_format, prefixed("module.", tuned)):
        torch.save(content, path)
        loaded = load_model(path, "resnet8").model
        assert levels_of(loaded) == levels_of(tuned)
        assert torch.equal(loaded(X), tuned(X))
