"""A small network, and the update that one ordinary step makes to it."""

import copy

import torch
from torch import nn
from training.cases import assert_close

import adder


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 1), adder.AdderConv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), adder.AdderLinear(36, 2)]
    return nn.Sequential(*layers).eval(), torch.randn(8, 2, 5, 5), torch.randn(8, 2)


def loss_of(model, x, target):
    return (model(x) * target).mean()


def update_of(model, step):
    before = copy.deepcopy(model.state_dict())
    step()
    return {name: (before[name] - parameter.detach()).double() for name, parameter in model.named_parameters()}


def plain_update(model, x, target):
    loss_of(model, x, target).backward()
    return update_of(model, torch.optim.SGD(model.parameters(), lr=1).step)


def assert_is_the_plain_update(update):
    for name, expected in plain_update(*network()).items():
        assert_close(update[name], expected, 1e-4)
