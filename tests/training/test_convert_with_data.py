import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import adder
from adder.checkpoint import load_model
from adder.conversion import layerwise, samples
from adder.conversion.graph import Graph
from adder.conversion.levelling import level
from adder.conversion.modules import Converted, as_convolutions
from adder.conversion.optimizer import RelativeAdam
from adder.conversion.survey import Measures, poor_trades, survey
from adder_runtime.data import open_dataset
from adder_runtime.errors import InputError
from adder_runtime.preprocess import PRESETS


def unit(inputs, outputs, kernel=3, activation=nn.ReLU, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, bias=False, **{"padding": kernel // 2} | options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Sum(nn.Module):
    def __init__(self, branch, shortcut=None):
        super().__init__()
        self.branch, self.shortcut = branch, shortcut or nn.Identity()

    def forward(self, x):
        y = self.branch(x)
        y += self.shortcut(x)
        y.relu_()
        return y


class Inverted(nn.Sequential):
    def __init__(self):
        super().__init__(
            unit(24, 48, 1, nn.SiLU), unit(48, 48, 3, nn.Hardswish, groups=48), unit(48, 24, 1, nn.Identity)
        )

    def forward(self, x):
        return x + super().forward(x) if x.shape[1] == 24 else x


class Dense(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.BatchNorm2d(inputs), nn.ReLU(), nn.Conv2d(inputs, 8, 3, padding=1))

    def forward(self, x):
        return torch.cat([x, super().forward(x)], 1)


def head(width):
    return nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 10)


NETWORKS = {
    "residual": lambda: nn.Sequential(
        unit(1, 16),
        Sum(
            nn.Sequential(unit(16, 24, stride=2), unit(24, 24, 3, nn.Identity)), unit(16, 24, 1, nn.Identity, stride=2)
        ),
        Sum(nn.Sequential(unit(24, 24, groups=2), unit(24, 24, 3, nn.Identity))),
        *head(24),
    ),
    "inverted": lambda: nn.Sequential(unit(1, 24, 3, nn.Identity, stride=2), Inverted(), Inverted(), *head(24)),
    "dense": lambda: nn.Sequential(nn.Conv2d(1, 16, 3, 2, 1), Dense(16), Dense(24), *head(32)),
    "no norm": lambda: nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 2, padding="same", dilation=2, padding_mode="reflect")),
        *(nn.LeakyReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 48), nn.GELU(), nn.Linear(48, 10)),
    ),
    "1-D": lambda: nn.Sequential(
        *(nn.Flatten(1, 2), nn.Conv1d(8, 32, 3, padding=1), nn.ReLU(), nn.Conv1d(32, 32, 3, 2), nn.BatchNorm1d(32)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(96, 10)),
    ),
}


def digits(split):
    data = open_dataset("digits", split)
    return torch.from_numpy(PRESETS["digits"].preprocess.normalize(data.pixels)), torch.from_numpy(data.labels)


@pytest.fixture(scope="module")
def train_set():
    return digits("train")


@pytest.fixture(scope="module")
def top1():
    x, y = digits("test")
    return lambda model: (model.eval()(x).argmax(1) == y).float().mean().item()


@pytest.fixture(scope="module")
def trained(train_set):
    models = {}

    def get(name):
        if name not in models:
            torch.manual_seed(0)
            models[name] = model = NETWORKS[name]()
            optimizer = torch.optim.Adam(model.parameters(), 0.005)
            for batch in torch.randint(len(train_set[0]), (80, 32)):
                optimizer.zero_grad()
                cross_entropy(model(train_set[0][batch]), train_set[1][batch]).backward()
                optimizer.step()
        return copy.deepcopy(models[name])

    return get


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLES", 512)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_keeps_what_it_has_learned(name, trained, train_set, top1):
    model, reports, layers = trained(name), [], []
    before = top1(model)
    data = (batch for batch in train_set[0].split(100))
    assert (
        adder.convert(model.train(), data=data, remove=1, report=reports.append, progress=lambda *at: layers.append(at))
        is model
    )
    (report,) = reports
    assert all(module.training for module in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert top1(model) > before - 0.06 > 0.75
    assert layers == [(done + 1, len(report.converted)) for done in range(len(report.converted))]
    assert set(report.errors) == set(report.converted) and 0 < max(report.errors.values()) < 0.5
    assert all(isinstance(model.get_submodule(layer), Converted) for layer in report.converted)
    assert report.multiplications_removed > 0.5
    restored = adder.convert(NETWORKS[name](), like=model.state_dict())
    assert torch.equal(restored.eval()(train_set[0][:8]), model(train_set[0][:8]))


def test_the_block_before_a_dropped_one_takes_over_its_work(trained, train_set, top1):
    cnn, reports, x = trained("residual").eval(), [], train_set[0][:512]
    model = adder.convert(copy.deepcopy(cnn), data=x, drop="2", remove=1, report=reports.append)
    cut = adder.convert(copy.deepcopy(cnn), data=x, remove=1, report=None)
    cut[2] = nn.Identity()
    errors = [(each[:3](x) - cnn[:3](x)).square().mean() for each in (model, cut)]
    assert errors[0] < 0.7 * errors[1] and top1(model) > top1(cnn) - 0.06
    assert reports[0].dropped == ["2"] and not any(name.startswith("2.") for name in reports[0].converted)
    assert torch.equal(adder.convert(NETWORKS["residual"](), like=model.state_dict()).eval()(x), model(x))
    for block in ("0", "1", "2.branch"):
        with pytest.raises(InputError, match=f"{block} is none"):
            adder.convert(copy.deepcopy(cnn), data=x, drop=[block])


def test_a_stem_is_narrowed_without_loss_where_its_rim_adds_nothing(train_set):
    torch.manual_seed(0)
    cnn, x, reports = nn.Sequential(unit(1, 8, 7, stride=2), unit(8, 8), *head(8)).eval(), train_set[0][:256], []
    cnn[0][0].weight.data[:, :, [0, 6]] = cnn[0][0].weight.data[..., [0, 6]] = 0
    model = adder.convert(copy.deepcopy(cnn), data=x, stem=5, report=reports.append)
    assert model[0][0].trimmed.kernel_size == (5, 5)
    torch.testing.assert_close(model[0][0](x), cnn[0][0](x), atol=0.01, rtol=0)
    assert reports[0].multiplications_removed == pytest.approx(1 - (128 * 25 + 320) / (128 * 49 + 128 * 72 + 320))
    assert torch.equal(adder.convert(copy.deepcopy(cnn), like=model.state_dict())(x), model(x))
    with pytest.raises(InputError, match="narrowed to 4"):
        adder.convert(cnn, data=x, stem=4)


def test_the_report_has_the_true_error_and_share(trained, train_set):
    cnn, reports = trained("1-D").eval(), []
    x = train_set[0][:512]
    model = adder.convert(copy.deepcopy(cnn), data=x, report=reports.append)
    wanted, found = cnn[:5](x), model[:5](x)
    error = (found - wanted).square().mean() / wanted.var((0, 2)).mean()
    assert reports[0].errors == {"3": pytest.approx(error.item(), rel=0.02)}
    assert reports[0].multiplications_removed == 3 * 32 * 96 / (3 * 32 * 96 + 8 * 32 * 24 + 960)
    assert "3: converted, error" in str(reports[0]) and "removed: 56.5%" in str(reports[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_levelling_changes_no_output(name, trained, train_set):
    model, x = trained(name).eval().requires_grad_(False), train_set[0][:32]
    before, measures = model(x), survey(model, samples.Samples(x, model))
    level(model, Graph(model, x[:2]), measures, list(measures)[1:-1], ())
    torch.testing.assert_close(model(x), before, atol=1e-3, rtol=1e-3)


def test_a_layer_is_left_where_it_harms_much_and_saves_little():
    measures = {
        "a": Measures(400, harm=4),
        "b": Measures(400, harm=5),
        "c": Measures(195, harm=9),
        "d": Measures(5, harm=9),
    }
    assert [poor_trades(measures, measures, share) for share in (0.75, 0.9, 1)] == [["d", "c"], ["d"], []]


def test_layers_that_are_kept_stay_as_they_were(trained, train_set):
    cnn = trained("residual")
    model = adder.convert(copy.deepcopy(cnn), data=train_set[0][:64], keep="1.branch.1", report=None)
    for name in ("1.branch.1", "5"):
        torch.testing.assert_close(model.get_submodule(name).state_dict(), cnn.get_submodule(name).state_dict())


def test_no_room_for_activations_gives_the_same_model(trained, train_set, monkeypatch):
    x = train_set[0][:512]
    roomy = adder.convert(trained("dense"), data=x, report=None)
    monkeypatch.setattr(layerwise, "KEPT_BYTES", 0)
    torch.testing.assert_close(adder.convert(trained("dense"), data=x, report=None).state_dict(), roomy.state_dict())


def test_the_sample_is_bounded_and_fair_even_if_the_data_is_sorted_and_endless(monkeypatch):
    monkeypatch.setattr(samples, "MOST_READ", 4000)
    batches = ({"x": torch.full((100, 3), float(number)), "label": 0} for number in itertools.count())
    kept = samples.Samples(batches, nn.Linear(3, 1))
    assert (kept.count, kept.batches) == (512, 16)
    assert torch.cat([kept[number] for number in range(16)]).mean().item() == pytest.approx(19.5, abs=1.5)


class Branching(nn.Sequential):
    def forward(self, x):
        return super().forward(x if x.mean() > 0 else -x)


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [
        (nn.Sequential, [], "needs data"),
        (nn.Sequential, torch.full((4, 1, 8, 8), torch.nan), "NaN"),
        (nn.Sequential, torch.zeros(4, 1, 8, 8, dtype=torch.uint8), "as floats"),
        (nn.Sequential, torch.rand(4, 3, 8, 8), "cannot take a batch of shape"),
        (nn.Sequential, torch.ones(40, 1, 8, 8), "all alike"),
        (nn.Sequential, ["photos"], "not a str"),
        (Branching, torch.rand(4, 1, 8, 8), "branches on the values"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(kind, data, cause):
    model = kind(*NETWORKS["dense"]())
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match=cause):
        adder.convert(model, data=data)
    torch.testing.assert_close(model.state_dict(), before)


def test_a_saved_state_dict_opens_with_the_cnns_factory(trained, train_set, tmp_path):
    model = adder.convert(trained("residual"), data=train_set[0][:64], report=None).eval()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "net.py").write_text(f"import runpy\nbuild = runpy.run_path({__file__!r})['NETWORKS']['residual']\n")
    loaded = load_model(tmp_path / "weights.pt", f"{tmp_path}/net.py:build").model
    assert torch.equal(loaded(train_set[0][:8]), model(train_set[0][:8]))


def test_training_by_signs_has_the_adder_layers_gradients_and_keeps_two_values(trained, train_set):
    model = adder.convert(trained("residual"), data=train_set[0][:512], remove=1, report=None).train()
    twin, (x, y) = copy.deepcopy(model), (part[:64] for part in train_set)
    cross_entropy(twin(x), y).backward()
    with as_convolutions(model):
        cross_entropy(model(x), y).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 0.02 * theirs.grad.norm() + 1e-5
    weight, optimizer = model[1].branch[1][0].adder.weight, RelativeAdam(model, 1)
    before = weight.detach().clone()
    optimizer.step()
    assert torch.equal(weight.unique(), before.unique())
    clear = weight.grad.abs() > 1e-6
    assert torch.equal(weight.sign()[clear], -weight.grad.sign()[clear])


@pytest.mark.parametrize("live", [64, 4])
def test_no_levelled_channel_drowns_the_others(live):
    torch.manual_seed(0)
    model, x = nn.Sequential(unit(8, 64, 1), unit(64, 16, 1), nn.Conv2d(16, 4, 1)).eval(), torch.randn(64, 8, 6, 6)
    with torch.no_grad():
        model[0][1].weight[0] = 100
        model[0][1].weight[live:] = 0
        adder.convert(model, [x], remove=1, report=None)
        deviations = model[0](x).std((0, 2, 3))[:live]
    assert 1.5 < deviations.max() / deviations.square().mean().sqrt() < 3.5
    assert 0.1 < deviations.max() < 100
