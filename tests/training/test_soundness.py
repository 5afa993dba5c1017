import pytest
import torch
from torch import nn

import adder
from adder.checkpoint import Checkpoint, load_model
from adder.network import Network
from adder.soundness import check_weights
from adder_runtime.errors import InputError

X = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def network(conv=adder.AdderConv2d):
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(conv(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(conv(32, 32, 3, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )


def cnn(trained):
    model = network(nn.Conv2d)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(20 * trained):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), torch.arange(16) % 10).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("refreshed", [False, True])
def test_a_cnns_weights_are_told_from_an_addernets(trained, refreshed):
    model = network()
    model.load_state_dict(cnn(trained).state_dict())
    if refreshed:
        adder.refresh_batch_norm(model, [X])
    with pytest.raises(InputError, match=r"convolution's weights.*such as 3.*convert"):
        check_weights(model)


@pytest.mark.parametrize("ours", [False, True])
def test_a_cnns_checkpoint_does_not_load_into_its_addernet(tmp_path, ours):
    path = tmp_path / "cnn.pt"
    if ours:
        Checkpoint(cnn(True), Network("somewhere:cnn")).save(path)
    else:
        torch.save(cnn(True).state_dict(), path)
    with pytest.raises(InputError, match=r"cnn\.pt holds a convolution's weights"):
        load_model(path, f"{__file__}:network")


@pytest.mark.parametrize("scale", [1, 0.01])
@pytest.mark.parametrize("levels", [None, (0, 4), (-1, 0.3, 1, 4)])
def test_sound_layers_pass_at_any_scale_and_with_few_values(scale, levels):
    model = network()
    check_weights(model)
    with torch.no_grad():
        for norm, layer in ((model[1], model[3]), (model[4], model[6])):
            if levels:
                layer.weight.copy_(torch.tensor(levels)[torch.randint(len(levels), layer.weight.shape)])
            layer.weight.mul_(scale)
            norm.weight.mul_(scale)
    adder.refresh_batch_norm(model, [X])
    assert check_weights(model) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_statistics_that_went_through_16_bits_are_refused(official_checkpoint, tmp_path, dtype):
    model = load_model(official_checkpoint, "resnet20").model
    torch.save(model.to(dtype).state_dict(), tmp_path / "half.pt")
    if dtype == torch.bfloat16:
        with pytest.raises(InputError, match="held in 16 bits"):
            load_model(tmp_path / "half.pt", "resnet20")
    else:
        load_model(tmp_path / "half.pt", "resnet20")
