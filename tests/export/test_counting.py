"""`inspect` counts the work in any ONNX file."""

import pytest
import torch
from torch import nn

import adder
import adder_export
from adder_export.summary import summarize
from adder_export.twin import write_twin


def multiplications(path):
    return sum(layer.multiplications for layer in summarize(path))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("module", "shape", "expected"),
    [
        (nn.Conv2d(4, 6, 3, stride=2, groups=2), (1, 4, 9, 9), 6 * 16 * 2 * 9),
        (nn.Conv2d(4, 6, 3), (5, 4, 3, 3), 6 * 4 * 9),
        (nn.Conv1d(4, 6, 5), (1, 4, 20), 6 * 16 * 4 * 5),
        (nn.ConvTranspose2d(4, 6, 2, 2), (1, 4, 5, 5), 4 * 25 * 6 * 4),
        (nn.Sequential(nn.Flatten(), nn.Linear(12, 7)), (1, 3, 4), 12 * 7),
        (nn.Linear(4, 7), (1, 3, 4), 3 * 4 * 7),
        (nn.GRU(4, 5, batch_first=True), (1, 6, 4), 6 * 3 * 5 * (4 + 5)),
    ],
    ids=["grouped", "a fixed batch", "1-D", "transposed", "linear", "tokens", "recurrent"],
)
def test_a_file_from_elsewhere(module, shape, expected, tmp_path):
    torch.onnx.export(module, (torch.zeros(shape),), tmp_path / "model.onnx", dynamo=False)
    assert multiplications(tmp_path / "model.onnx") == expected


@pytest.mark.filterwarnings("ignore")
def test_a_free_size_is_counted_at_the_size_given(adderctl, tmp_path):
    path, free = tmp_path / "model.onnx", {"x": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        nn.Conv2d(3, 5, 3), (torch.zeros(1, 3, 8, 8),), path, input_names=["x"], dynamic_axes=free, dynamo=False
    )
    assert adderctl("inspect", path, "--json").json["multiplications"] is None
    assert adderctl("inspect", path, "--size", "12x22", "--json").json["multiplications"] == 5 * 10 * 20 * 27


def test_our_file_and_its_quantized_twin(tmp_path):
    x, (source, target, twin) = torch.randn(4, 3, 8, 8), (tmp_path / f"{name}.onnx" for name in "abc")
    adder_export.export(nn.Sequential(nn.Conv2d(3, 8, 3), adder.AdderConv2d(8, 4, 3)), x, source)
    stem, finishing = 8 * 36 * 27, 8 * 36 + 4 * 16
    assert multiplications(source) == stem + finishing
    write_twin(adder_export.quantize(source, [x.numpy()], target).path, twin)
    assert multiplications(twin) == stem + 4 * 16 * 72
