import copy
import pickle

import pytest
import torch
from torch.nn.utils import prune
from training.cases import assert_close
from training.updates import assert_is_the_plain_update, loss_of, network, plain_update, update_of


def test_only_adder_weights_are_rescaled():
    model, x, target = network()
    model[4].eta = 0.5
    names, parameters = zip(*model.named_parameters(), strict=True)
    raw = dict(zip(names, torch.autograd.grad(loss_of(model, x, target), parameters), strict=True))
    for name, update in plain_update(model, x, target).items():
        eta = {"1.weight": 0.2, "4.weight": 0.5}.get(name)
        factor = eta * raw[name].numel() ** 0.5 / raw[name].norm() if eta else 1
        assert_close(update, (raw[name] * factor).double(), 1e-4)


def test_weight_decay_comes_after_the_rescaling():
    model, x, target = network()
    start = model[1].weight.detach().clone()
    loss_of(model, x, target).backward()
    update = update_of(model, torch.optim.SGD(model.parameters(), lr=1, weight_decay=0.1).step)
    assert_close(update["1.weight"], plain_update(*network())["1.weight"] + 0.1 * start, 1e-4)


@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_scaler_changes_nothing(fused):
    model, x, target = network()
    scaler = torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=1, fused=fused)
    scaler.scale(loss_of(model, x, target)).backward()
    assert_is_the_plain_update(update_of(model, lambda: scaler.step(optimizer)))


def test_accumulation_changes_nothing():
    model, x, target = network()
    for part in (slice(0, 2), slice(2, 8)):
        (loss_of(model, x[part], target[part]) * len(x[part]) / 8).backward()
    assert_is_the_plain_update(update_of(model, torch.optim.SGD(model.parameters(), lr=1).step))


@pytest.mark.parametrize("by_name", [False, True])
def test_a_closure_changes_nothing(by_name):
    model, x, target = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)

    def closure():
        loss_of(model, x, target).backward()

    assert_is_the_plain_update(
        update_of(model, lambda: optimizer.step(closure=closure) if by_name else optimizer.step(closure))
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_keep_the_rate(duplicate):
    model, x, target = network()
    assert_is_the_plain_update(plain_update(duplicate(model), x, target))


def test_a_pruned_layer_keeps_the_rate():
    model, x, target = network()
    prune.identity(model[1], "weight")
    assert_close(plain_update(model, x, target)["1.weight_orig"], plain_update(*network())["1.weight"], 1e-4)


def test_gradients_are_left_alone_without_eta_or_by_another_optimizer():
    model, x, target = network()
    model[1].eta = None
    loss_of(model, x, target).backward()
    before = [model[index].weight.grad.clone() for index in (1, 4)]
    torch.optim.SGD(model[:2].parameters(), lr=1).step()
    torch.testing.assert_close([model[index].weight.grad for index in (1, 4)], before, rtol=0, atol=0)


def test_a_zero_gradient_moves_nothing():
    model, x, target = network()
    assert not plain_update(model, x, 0 * target)["1.weight"].any()


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_gets_the_true_gradients(search):
    def fitted(eta):
        model, x, target = network()
        model[1].eta = model[4].eta = eta
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4, line_search_fn=search)

        def closure():
            optimizer.zero_grad()
            loss = (model(x) - target).square().mean()
            loss.backward()
            return loss

        optimizer.step(closure)
        return model.state_dict()

    torch.testing.assert_close(fitted(0.2), fitted(None), rtol=0, atol=0)
