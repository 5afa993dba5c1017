import pytest
import torch
from training.cases import assert_close
from training.updates import loss_of, network, update_of

import adder
from adder_runtime.errors import InputError


def first_update(layer, gradient, **arguments):
    layer.weight.grad = gradient.clone()
    return update_of(layer, adder.Muon(layer.parameters(), **arguments).step)["weight"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("inputs", "outputs", "kernel"), [(4, 6, 3), (3, 24, 1), (5, 1, 2)])
def test_a_step_has_the_gradients_directions_at_level_lengths(inputs, outputs, kernel, layout):
    torch.manual_seed(0)
    layer = adder.AdderConv2d(inputs, outputs, kernel, eta=0.3).to(memory_format=layout)
    left, _, right = torch.linalg.svd(torch.randn_like(layer.weight).flatten(1), full_matrices=False)
    uneven = (left * torch.logspace(0, -2, len(right))) @ right
    gradient = uneven.reshape(layer.weight.shape).contiguous(memory_format=layout)
    update = first_update(layer, gradient, lr=0.5, momentum=0.75).flatten(1).float()
    lengths = (left.T @ update @ right.T).diagonal()
    torch.testing.assert_close(update, (left * lengths) @ right, atol=1e-3, rtol=0)
    assert lengths.min() > lengths.max() / 2
    assert update.square().mean().sqrt().item() == pytest.approx(0.5 * 0.3 / (1 - 0.75), rel=1e-4)


@pytest.mark.parametrize("inputs", [9, 200])
def test_a_wide_layer_steps_in_blocks_of_channels(inputs):
    torch.manual_seed(0)
    gradient = torch.randn(150, inputs) * torch.logspace(0, 2, 150)[:, None]
    update = first_update(adder.AdderLinear(inputs, 150), gradient)
    assert update.square().mean().sqrt().item() == pytest.approx(0.2, rel=1e-4)
    for block, part in zip(update.split(64), gradient.split(64), strict=True):
        alone = first_update(adder.AdderLinear(inputs, len(part)), part)
        assert_close(block / block.norm(), alone / alone.norm(), 1e-3)


def test_a_zero_gradient_leaves_only_the_decay():
    layer = adder.AdderLinear(5, 3)
    start = layer.weight.detach().double()
    update = first_update(layer, torch.zeros(3, 5), lr=0.5, momentum=0.75, weight_decay=0.1)
    assert_close(update, 0.2 * start, 1e-5)


def test_momentum_carries_an_earlier_gradient():
    layer = adder.AdderLinear(2, 1, eta=0.5)
    optimizer = adder.Muon(layer.parameters(), lr=1, momentum=0.5)
    for gradient in ([100.0, 0.0], [0.0, 1.0]):
        layer.weight.grad = torch.tensor([gradient])
        update = update_of(layer, optimizer.step)["weight"]
    # Both gradients count alike. The velocity is (1/2, 1), and Nesterov's step (0, 1) + (1/4, 1/2).
    assert_close(update, torch.tensor([[1.0, 6.0]]).double() / 18.5**0.5, 1e-5)


def test_every_other_parameter_takes_nesterovs_steps():
    def trained(make_optimizer):
        model, x, target = network()
        model[1].weight.requires_grad_(False)
        model[4].eta = None
        optimizer = make_optimizer(model.parameters(), lr=0.01, momentum=0.8, weight_decay=0.1)

        def closure():
            optimizer.zero_grad()
            loss = loss_of(model, x, target)
            loss.backward()
            return loss

        return [optimizer.step(closure) for _ in range(3)], model.state_dict()

    nesterov = trained(lambda *parameters, **arguments: torch.optim.SGD(*parameters, **arguments, nesterov=True))
    torch.testing.assert_close(trained(adder.Muon), nesterov)


@pytest.mark.parametrize("arguments", [{"lr": -1}, {"momentum": 1}, {"weight_decay": float("nan")}])
def test_bad_arguments_are_refused(arguments):
    parameters = list(adder.AdderLinear(2, 2).parameters())
    for kind in (InputError, ValueError):
        with pytest.raises(kind, match=next(iter(arguments))):
            adder.Muon(parameters, **arguments)
        with pytest.raises(kind, match=next(iter(arguments))):
            adder.Muon([{"params": parameters, **arguments}])
        with pytest.raises(kind, match="empty"):
            adder.Muon([])


@pytest.mark.parametrize("rank", [1, 5, 64])
@pytest.mark.parametrize("coarse", [False, True])
def test_the_step_is_five_rounds_of_the_polynomial_even_at_low_rank(rank, coarse):
    torch.manual_seed(0)
    gradient = torch.randn(64, rank) @ torch.randn(rank, 900)
    left, values, right = torch.linalg.svd(gradient.double() / gradient.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = (left * values) @ right
    torch.set_float32_matmul_precision("medium" if coarse else "highest")
    try:
        with torch.autocast("cpu", enabled=coarse):
            update = first_update(adder.AdderLinear(900, 64), gradient)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert update.square().mean().sqrt().item() == pytest.approx(0.2, rel=0.2 if coarse else 0.01)
    if not coarse:
        assert_close(update / update.norm(), expected / expected.norm(), 0.01)
