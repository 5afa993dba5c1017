import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, max_pool2d

import adder
from adder_runtime.data import open_dataset
from adder_runtime.preprocess import PRESETS


def converted(model, **options):
    reports = []
    assert adder.convert(model, report=reports.append, **options) is model
    return reports[0]


class Classic(nn.Module):
    """No batch norm, layers defined out of order, and a forward pass that needs a convolution's habits."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(32, 10)
        self.hidden = nn.Linear(16 * 4 * 4, 32)
        self.stem = nn.Conv2d(1, 8, 3, padding=1)
        self.conv = nn.Conv2d(8, 16, 3, padding=1)

    def forward(self, x, features=False):
        x = max_pool2d(self.conv(self.stem(x).relu()).relu_(), 2)
        x = self.hidden(x.view(-1, self.hidden.in_features)).relu()
        return x if features else self.head(x)


def test_a_converted_network_learns_in_an_ordinary_loop():
    torch.manual_seed(0)
    model = Classic()
    report = converted(model)
    assert report.left == {"stem": "a first layer", "head": "a last layer"}
    assert report.converted == report.given_batch_norm == ["hidden", "conv"]
    train, test = (open_dataset("digits", split) for split in ("train", "test"))
    x, test_x = (torch.from_numpy(PRESETS["digits"].preprocess.normalize(data.pixels)) for data in (train, test))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for batch in torch.randint(len(x), (80, 64)):
        optimizer.zero_grad()
        cross_entropy(model(x[batch]), torch.from_numpy(train.labels)[batch]).backward()
        optimizer.step()
    adder.refresh_batch_norm(model, x.split(500))
    assert (model.eval()(test_x).argmax(1).numpy() == test.labels).mean() > 0.9
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(duplicate(test_x), model(test_x))


def test_a_twin_becomes_the_registrys_addernet():
    model = adder.create_model("resnet20", layer="conv", shortcut="adams")
    report = converted(model)
    assert (len(report.converted), report.given_batch_norm, list(report.left)) == (20, [], ["conv1", "fc"])
    ours = adder.create_model("resnet20", shortcut="adams")
    model.load_state_dict({key.replace(".adder", ".weight"): value for key, value in ours.state_dict().items()})
    x = torch.randn(4, 3, 8, 8)
    assert torch.equal(model(x), ours(x))
    assert converted(model).converted == []


def test_settings_type_and_mode_carry_over():
    conv = nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2, False, "reflect")
    model = nn.Sequential(conv, nn.BatchNorm2d(6), nn.Linear(7, 3)).double().eval()
    converted(model, keep_first=False, keep_last=False, eta=0.1)
    assert (type(model[0]), model[0].extra_repr(), model[0].eta) == (adder.AdderConv2d, conv.extra_repr(), 0.1)
    assert not any(module.training for module in model.modules())
    assert model(torch.randn(2, 4, 5, 5).double()).shape == (2, 6, 3, 3)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("stem", "forked", "twice", "read", "unused", "tied", "also_tied", "asked", "head", "other_head"):
            self.add_module(name, nn.Conv2d(2, 2, 1))
        self.also_tied.weight = self.tied.weight
        self.alias = self.forked
        self.norm = nn.BatchNorm2d(2)
        self.up = nn.ConvTranspose2d(2, 2, 1)
        self.line = nn.Conv1d(2, 2, 1)

    def forward(self, x):
        x = self.forked(self.stem(x))
        x = self.twice(self.twice(self.norm(x) + x))
        x = self.also_tied(self.tied(self.read(x) * self.read.weight.mean()))
        x = self.up(self.asked(self.line(x.flatten(2)).view(x.shape)))
        return self.head(x), self.other_head(x)


def test_what_cannot_be_converted_is_left_and_reported(capsys):
    model = adder.convert(Awkward(), keep=["asked"])
    assert isinstance(model.forked[0], adder.AdderConv2d)
    assert model.alias is model.forked
    assert model(torch.randn(2, 2, 3, 3))[1].shape == (2, 2, 3, 3)
    assert capsys.readouterr().err.splitlines() == [
        "adder layers: 2 converted, with new weights; 10 left",
        "  forked: converted, batch norm added",
        "  line: converted, batch norm added",
        "  stem: left, a first layer",
        "  twice: left, it is called several times, and one added batch norm cannot serve them all",
        "  read: left, its weights are also used elsewhere",
        "  unused: left, the forward pass does not call it directly",
        "  tied: left, its weights are also used elsewhere",
        "  also_tied: left, its weights are also used elsewhere",
        "  asked: left, as asked",
        "  head: left, a last layer",
        "  other_head: left, a last layer",
        "  up: left, a ConvTranspose2d has no adder counterpart",
    ]


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 2, 1)
        self.block = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2))
        self.bare = nn.Conv2d(2, 2, 1)
        self.norm = nn.BatchNorm2d(2)  # defined after `bare`, but applied before it
        self.head = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        self.seen = x
        return self.head(self.bare(self.norm(self.block(self.stem(x if x.sum() > 0 else -x)))))


def test_an_untraceable_network_gets_batch_norm_wherever_in_doubt():
    model = Untraceable()
    report = converted(model)
    assert (report.traced, report.converted, report.given_batch_norm) == (False, ["block.0", "bare"], ["bare"])
    assert not hasattr(model, "seen")


def test_a_misspelt_name_changes_nothing():
    model = Classic()
    with pytest.raises(ValueError, match="hiden"):
        adder.convert(model, keep=["hiden"])
    assert type(model.conv) is nn.Conv2d
