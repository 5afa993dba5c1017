"""A plain loop leaves running means that fit the weights, with no call to refresh_batch_norm."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.modules.module import _has_any_global_hook

import adder


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = adder.adder2d(16, 8, 3), nn.BatchNorm2d(8)

    def forward(self, x):
        assert x.dim() == 4
        return self.norm(self.layer(x))


class OutOfOrder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.layer, self.other = nn.BatchNorm2d(8), adder.AdderConv2d(16, 8, 3), nn.BatchNorm2d(8)

    def forward(self, x):
        return self.other(self.norm(self.layer(x)))


MODELS = {
    "2-D": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.BatchNorm2d(8)),
    "slow momentum": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.BatchNorm2d(8, momentum=0.01)),
    "cumulative": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.BatchNorm2d(8, momentum=None)),
    "grouped": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3, groups=2), nn.BatchNorm2d(8)),
    "pooled first": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.MaxPool2d(2, 1), nn.BatchNorm2d(8)),
    "1-D": lambda: nn.Sequential(nn.Flatten(2), adder.AdderConv1d(16, 8, 9), nn.BatchNorm1d(8)),
    "linear": lambda: nn.Sequential(nn.Flatten(), adder.AdderLinear(400, 8), nn.BatchNorm1d(8)),
    "untraceable": Untraceable,
    "out of order": OutOfOrder,
}
X = torch.randn(64, 16, 5, 5, generator=torch.Generator().manual_seed(0)).relu()


def build(name="2-D"):
    torch.manual_seed(0)
    return MODELS[name]()


def train(model, optimizer=None, run=None, steps=20):
    optimizer = optimizer or adder.Muon(model.parameters(), lr=0.05, weight_decay=0.05)

    def closure():
        optimizer.zero_grad()
        loss = ((model if run is None else run)(X).flatten(1)[:, :40] - X.flatten(1)[:, :1]).square().mean()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return model


def staleness(model):
    """How far the first running mean is from a measured one, in deviations."""
    refreshed = copy.deepcopy(model)
    adder.refresh_batch_norm(refreshed, [X])
    ours, true = (next(m for m in net.modules() if hasattr(m, "running_var")) for net in (model, refreshed))
    return ((ours.running_mean - true.running_mean) / true.running_var.sqrt()).square().mean().sqrt().item()


@pytest.mark.parametrize("name", MODELS)
def test_the_running_mean_follows_the_weights(name):
    model = build(name)
    keys = list(model.state_dict())
    assert staleness(train(model)) < (0.6 if name == "pooled first" else 0.3)  # a maximum moves apart from the mean
    assert list(model.state_dict()) == keys
    assert not _has_any_global_hook()


def test_without_the_optimizers_hook_it_would_not():
    model = build()
    adder.refresh_batch_norm(model, [X])
    for _ in range(12):
        model(X)
        model[0].weight.data.mul_(0.975)
    assert staleness(model) > 2


@pytest.mark.parametrize("name", ["2-D", "untraceable", "out of order"])
def test_a_compiled_model_is_followed_too(name):
    model = build(name)
    assert staleness(train(model, run=torch.compile(model, backend="eager", fullgraph=True))) < 0.3


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.LBFGS])
def test_any_optimizer_is_followed(kind):
    model = build()
    settings = {"lr": 0.5, "max_iter": 3} if kind is torch.optim.LBFGS else {"lr": 0.05, "weight_decay": 0.5}
    assert staleness(train(model, kind(model.parameters(), **settings))) < 0.3


def test_a_copy_follows_its_own_batch_norm():
    original = train(build(), steps=2)
    before = original[1].running_mean.clone()
    file = io.BytesIO()
    torch.save(original, file)
    for duplicate in (copy.deepcopy(original), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert staleness(train(duplicate)) < 0.3
    assert torch.equal(original[1].running_mean, before)


def test_a_replaced_batch_norm_is_found():
    model = train(build(), steps=2)
    model[1] = nn.BatchNorm2d(8)
    assert staleness(train(model)) < 0.3


def test_frozen_statistics_and_unrelated_ones_are_left_alone():
    frozen = build()
    frozen[1].eval()
    assert not train(frozen)[1].running_mean.any()
    unrelated = nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.ReLU(inplace=True), nn.BatchNorm2d(8))
    assert not train(unrelated)[2].running_mean.any()
    assert not _has_any_global_hook()


def test_a_pass_with_no_step_leaves_no_hook_behind():
    output = adder.AdderConv2d(16, 8, 3)(X)
    del output
    assert not _has_any_global_hook()
