import numpy as np
import pytest
import torch

import adder
from adder.adaptive_rate import AdderLayer
from adder.checkpoint import load_model
from adder.models import ARCHITECTURES
from adder.models.resnet import shortcut_coefficients
from adder_runtime.errors import InputError
from adder_runtime.preprocess import PRESETS

ADDER_LAYERS = {"lenet5": 5, "vgg-small": 5, "resnet18": 19, "resnet50": 52, "signalnet": 8}


def adder_layers(model):
    return [module for module in model.modules() if isinstance(module, AdderLayer)]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_network_trains_and_has_a_twin(name):
    architecture = ARCHITECTURES[name]
    model = adder.create_model(name, num_classes=7)
    with torch.device("meta"):
        twin = adder.create_model(name, num_classes=7, layer="conv")
    assert [p.shape for p in model.parameters()] == [p.shape for p in twin.parameters()]
    assert len(adder_layers(model)) == (ADDER_LAYERS.get(name) or int(name.removeprefix("resnet")))
    assert not adder_layers(twin)
    logits = model(torch.randn(2, architecture.in_channels, 1 if name == "signalnet" else 32, 32))
    assert logits.shape == (2, 7)
    logits[0, 0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_resnet50_has_the_authors_keys(real_data):
    with torch.device("meta"):
        state = adder.create_model("resnet50").state_dict()
    lines = [f"{key} {'x'.join(map(str, value.shape)) or 'scalar'}" for key, value in state.items()]
    assert lines == (real_data / "checkpoints" / "ResNet50-AdderNet.keys.txt").read_text().splitlines()


def test_the_official_checkpoint_gives_the_authors_logits(official_checkpoint):
    model = load_model(official_checkpoint, "resnet20").model
    with np.load(official_checkpoint.with_suffix(".expected.npz")) as expected, torch.no_grad():
        x = PRESETS["cifar10"].preprocess.normalize(expected["images"].transpose(0, 2, 3, 1))
        np.testing.assert_allclose(model(torch.from_numpy(x)), expected["logits"], atol=2e-3)


@pytest.mark.parametrize(
    ("shortcut", "expected"),
    [
        # f = 2h, h0 = 1, so h1 = 3; then k = 0.25 and -0.5.
        ("plain", 27),
        ("adams", 29),  # h2 = 3 + 0.25 * 2 + 0.75 * 6 = 8;  h3 = 8 - 0.5 * 6 + 1.5 * 16
        ("lm", 15.75),  # h2 = 0.25 * 3 + 0.75 * 1 + 6 = 7.5;  h3 = -0.5 * 7.5 + 1.5 * 3 + 15
    ],
)
def test_recurrences_worked_by_hand(shortcut, expected):
    stage = adder.create_model("resnet20", shortcut=shortcut).layer1
    for block in stage:
        block.branch = lambda h: 2 * h
    for k, value in zip(shortcut_coefficients(stage).values(), (0.25, -0.5), strict=False):
        k.data.fill_(value)
    assert stage(torch.tensor([1.0, -1.0])).tolist()[0] == expected


@pytest.mark.parametrize("layer", ["adder", "conv"])
@pytest.mark.parametrize(("shortcut", "k"), [("adams", 0), ("lm", 1)])
def test_the_neutral_k_gives_the_plain_network(layer, shortcut, k):
    def logits(**options):
        torch.manual_seed(0)
        model = adder.create_model("resnet20", layer=layer, **options)
        return model(torch.linspace(-30, 30, 4 * 3 * 8 * 8).sin().view(4, 3, 8, 8))

    assert torch.equal(logits(shortcut=shortcut, k_range=(k, k)), logits())
    assert not torch.allclose(logits(shortcut=shortcut), logits())


@pytest.mark.parametrize("shortcut", ["adams", "lm"])
def test_k_starts_in_the_papers_range_and_learns(shortcut):
    model = adder.create_model("resnet20", shortcut=shortcut)
    coefficients = shortcut_coefficients(model)
    assert list(coefficients) == [f"layer{stage}.{block}" for stage in (1, 2, 3) for block in (1, 2)]
    model(torch.randn(4, 3, 8, 8))[0, 0].backward()
    assert all(1 <= k <= 1.1 and k.grad != 0 for k in coefficients.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"name": "resnet21"}, "resnet21.*resnet20"),
        ({"name": "resnet20", "layer": "add"}, "adder, conv"),
        ({"name": "lenet5", "shortcut": "adams"}, "no shortcuts"),
    ],
)
def test_a_wrong_name_is_explained(arguments, cause):
    with pytest.raises(InputError, match=cause):
        adder.create_model(**arguments)
