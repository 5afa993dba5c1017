import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import adder
from adder_runtime.errors import InputError

X = torch.arange(12.0).view(4, 3)


def test_refreshing_measures_the_batches_and_changes_nothing_else():
    model = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(3, momentum=0.3), nn.Identity().eval())
    x = 100 + 5 * torch.randn(1000, 3)
    adder.refresh_batch_norm(model, [x[:900], (x[900:], "labels")])
    torch.testing.assert_close(model[1].running_mean, x.mean(0))
    torch.testing.assert_close(model[1].running_var, x.var(0), rtol=0.02, atol=0)
    assert [module.training for module in model] == [True, True, False]
    assert model[1].momentum == 0.3


@pytest.mark.parametrize("batches", [[], [torch.ones(4, 3), torch.ones(1, 3)]])
def test_a_failed_refresh_keeps_the_old_statistics(batches):
    norm = nn.BatchNorm1d(3)
    for kind in (InputError, ValueError):
        with pytest.raises(kind, match=r"no batches|more than 1 value"):
            adder.refresh_batch_norm(norm, batches)
    assert not norm.running_mean.any()


@pytest.mark.parametrize(
    "batches",
    [
        X,
        [X.numpy()],
        [X[:0], X],
        [{"label": torch.arange(4), "spectrum": X, "path": ["a"] * 4}],
        [{"mask": -X, "image": X}],
        [{"pixel_values": X, "labels": -X}],
        [({"input": X}, "labels")],
    ],
)
def test_the_input_is_found_in_a_batch(batches):
    norm = nn.BatchNorm1d(3)
    adder.refresh_batch_norm(norm, batches)
    assert norm.running_mean.tolist() == [4.5, 5.5, 6.5]


class Difference(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, left, right, scale=1):
        return self.norm(left - right) * scale


@pytest.mark.parametrize("batch", [(X, X - 2, "labels"), {"right": X - 2, "label": X, "left": X}])
@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel, AveragedModel])
def test_a_model_of_two_inputs_gets_both(batch, wrap):
    model = wrap(Difference())
    adder.refresh_batch_norm(model, [batch])
    assert next(model.buffers() if wrap is not AveragedModel else model.module.buffers()).tolist() == [2, 2, 2]


@pytest.mark.parametrize(("batch", "cause"), [({"a": X, "b": X}, "which of a, b"), ("photo.jpg", "not a str")])
def test_a_batch_with_no_plain_input_is_explained(batch, cause):
    with pytest.raises(InputError, match=cause):
        adder.refresh_batch_norm(nn.BatchNorm1d(3), [batch])
