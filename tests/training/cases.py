"""Layer settings, and the paper's rules written out in the most direct way."""

import random

import torch
from torch.nn import functional


def random_case(seed):
    """An input, a weight, a bias and (stride, padding, dilation, groups)."""
    pick = random.Random(seed)
    torch.manual_seed(seed)
    groups = pick.choice([1, 1, 2, 3])
    kernel, stride, dilation = ([pick.randint(1, top) for _ in range(2)] for top in (4, 3, 2))
    padding = [pick.randint(0, 3) for _ in range(2)]
    size = [
        max(1, d * (k - 1) + 1 - 2 * p) + pick.randint(0, 6) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    depth, channels = pick.randint(1, 5), pick.choice([1, 3, 17])
    x = torch.randn(pick.randint(1, 3), groups * depth, *size)
    weight = torch.randn(groups * channels, depth, *kernel)
    return x, weight, pick.choice([None, torch.randn(groups * channels)]), (stride, padding, dilation, groups)


def by_definition(x, weight, bias, geometry):
    """The output, a random dY, and the dX and dW that it gives, from the whole difference tensor in float64."""
    stride, padding, dilation, groups = geometry
    shape = functional.conv2d(x, weight, None, *geometry).shape
    x, weight = x.detach().double(), weight.detach().double()
    window = (weight.shape[2:], dilation, padding, stride)
    columns = functional.unfold(x, *window).view(len(x), groups, 1, weight[0].numel(), -1)
    difference = columns - weight.reshape(groups, -1, weight[0].numel(), 1)
    y = -difference.abs().sum(3).view(shape) + (0 if bias is None else bias.detach().view(-1, 1, 1))
    dy = torch.randn(shape)
    upstream = dy.view(len(x), groups, -1, 1, shape[2] * shape[3])
    dx = functional.fold((-difference.clamp(-1, 1) * upstream).sum(2).flatten(1, 2), x.shape[2:], *window)
    return y, dy, dx, (difference * upstream).sum((0, 4)).view(weight.shape)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()
