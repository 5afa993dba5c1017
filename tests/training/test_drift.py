"""A plain loop leaves running means that fit the weights, with no call to refresh_batch_norm."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.modules.module import _has_any_global_hook
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.checkpoint import checkpoint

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


class Wired(nn.Module):
    def __init__(self, wiring, channels=8):
        super().__init__()
        self.a, self.b, self.norm = adder.AdderConv2d(16, 8, 3), adder.AdderConv2d(16, 8, 3), nn.BatchNorm2d(channels)
        self.wiring = wiring

    def forward(self, x):
        return self.norm(input=self.wiring(self.a(x), self.b(x), x[:, :8, 1:4, 1:4]))


MODELS = {
    "on a shortcut": lambda: Wired(lambda a, b, x: x + a + b),
    "scaled": lambda: Wired(lambda a, b, x: a / 12 - 0.5 * b),
    "negated": lambda: Wired(lambda a, b, x: -a),
    "leaky": lambda: Wired(lambda a, b, x: nn.functional.leaky_relu(a, 0.2)),
    "joined": lambda: Wired(lambda a, b, x: torch.cat([a, x[:, :3], b], 1), 19),
    "joined twice": lambda: Wired(lambda a, b, x: torch.cat([b, torch.cat([x, a], -3)], 1), 24),
    "lazy": lambda: nn.Sequential(adder.AdderConv2d(16, 8, 3), nn.LazyBatchNorm2d()),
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


def loss_of(model):
    return (model(X).flatten(1)[:, :40] - X.flatten(1)[:, :1]).square().mean()


def train(model, optimizer=None, run=None, steps=20):
    optimizer = optimizer or adder.Muon(model.parameters(), lr=0.05, weight_decay=0.05)

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model if run is None else run)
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
    keys = list(build(name).state_dict())
    assert staleness(train(model)) < (0.6 if name == "pooled first" else 0.3)  # a maximum moves apart from the mean
    assert list(model.state_dict()) == keys
    assert not _has_any_global_hook()


def test_without_following_it_would_not():
    model = build()
    model[0].moves_running_mean = False
    assert staleness(train(model)) > 2


@pytest.mark.parametrize("with_optimizer", [False, True])
@pytest.mark.parametrize("then", ["eval", "state_dict", "deepcopy"])
def test_updates_by_hand_are_followed(with_optimizer, then):
    model = build()
    for _ in range(12):
        train(model, steps=1) if with_optimizer else loss_of(model).backward()
        model[0].weight.data.mul_(0.95)
    result = build()
    if then == "eval":
        result[0].weight.data, result[1] = model.eval()[0].weight.data, model[1]
    else:
        result.load_state_dict((model if then == "state_dict" else copy.deepcopy(model)).state_dict())
    assert staleness(result) < 0.3


def test_weights_that_are_swapped_in_and_out_are_followed():
    model = train(build()).eval()
    weight, before = model[0].weight.data.clone(), model(X)
    model[0].weight.data.mul_(0.8)
    assert (model(X) - before).mean().abs() < 0.3 * before.std()
    model[0].weight.data.copy_(weight)
    torch.testing.assert_close(model(X), before, rtol=0, atol=1e-3)


@pytest.mark.parametrize("by_hand", [False, True])
def test_weights_that_come_with_their_statistics_move_nothing(by_hand):
    model = train(build(), steps=3)
    saved = copy.deepcopy(model.state_dict())
    train(model)
    if by_hand:
        for name, tensor in model.state_dict().items():
            tensor.copy_(saved[name])
    else:
        model.load_state_dict(saved)
    model.eval()(X)
    torch.testing.assert_close(model.state_dict(), saved, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_pass_is_followed(reentrant):
    model = build("scaled")
    train(model, run=lambda x: checkpoint(model, x.clone().requires_grad_(), use_reentrant=reentrant))
    assert staleness(model) < 0.3


@pytest.mark.parametrize("name", ["2-D", "untraceable", "out of order"])
def test_a_compiled_model_is_followed_too(name):
    model = build(name)
    assert staleness(train(model, run=torch.compile(model, backend="eager", fullgraph=True))) < 0.3


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_any_optimizer_is_followed(kind):
    model = build()
    assert staleness(train(model, kind(model.parameters(), lr=0.05, weight_decay=0.5))) < 0.3


def test_an_optimizer_that_steps_within_its_step_is_followed():
    model = train(build())
    optimizer, before = torch.optim.LBFGS(model[0].parameters(), lr=0.2, max_iter=3), model[0].weight.norm()

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model) + model[0].weight.square().sum()  # a true gradient, without which LBFGS may diverge
        loss.backward()
        return loss

    optimizer.step(closure)
    assert model[0].weight.norm() < 0.8 * before
    assert staleness(model) < 0.3


def test_a_copy_follows_its_own_batch_norm():
    original = train(build(), steps=2)
    before = original[1].running_mean.clone()
    file = io.BytesIO()
    torch.save(original, file)
    for duplicate in (copy.deepcopy(original), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert staleness(train(duplicate)) < 0.3
    assert torch.equal(original[1].running_mean, before)


@pytest.mark.parametrize("name", ["2-D", "on a shortcut", "joined"])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_an_average_of_the_weights_is_followed(name, use_buffers):
    model = build(name)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=use_buffers)
    for _ in range(20):
        average.update_parameters(train(model, steps=1))
    assert staleness(average.module) < 0.4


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
