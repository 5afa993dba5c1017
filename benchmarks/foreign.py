"""Networks that others wrote: converted, trained a few steps, exported, quantized, and timed beside their twins.

    pip install --no-deps pytorchcv && pip install requests
    python benchmarks/foreign.py [NAME ...]

Errors are root mean squares against PyTorch, as a share of the outputs' deviation, on pictures not trained on.
"""

import sys
from importlib import import_module

import numpy as np
import torch
from inference import MODELS, compare, pictures
from networks import Network
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import adder
import adder_export
from adder_export.twin import write_twin
from adder_runtime import Session

SIZE = 224
STEPS, BATCH, CALIBRATION = 3, 4, 64
FACTORIES = {
    "resnet18": ("resnet", "resnet18", {}),
    "mobilenetv2": ("mobilenetv2", "mobilenetv2_w1", {}),
    "densenet121": ("densenet", "densenet121", {}),
    "unet": ("unet", "unet_cityscapes", {"in_size": (SIZE // 2, SIZE // 2)}),
}


def trained(network: Network, images: Tensor) -> nn.Module:
    model = adder.convert(network.build(), report=None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for batch in images.split(BATCH)[:STEPS]:
        optimizer.zero_grad()
        scores = model(batch)
        cross_entropy(scores, torch.randint_like(scores[:, 0], scores.shape[1]).long()).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
    adder.refresh_batch_norm(model, [images])
    return model.eval()


def measure(name: str) -> None:
    module, factory, settings = FACTORIES[name]
    build = getattr(import_module(f"pytorchcv.models.{module}"), factory)
    network = Network(lambda: build(**settings), (3, *settings.get("in_size", (SIZE, SIZE))))
    torch.manual_seed(0)
    images, unseen = pictures(network, STEPS * BATCH), pictures(network, 2)
    model = trained(network, images)
    with torch.no_grad():
        expected = model(unseen).numpy()
    paths = {precision: MODELS / f"pytorchcv-{name}.{precision}.onnx" for precision in ("float", "int8")}
    layers = adder_export.export(model, unseen, paths["float"]).adder_layers
    report = adder_export.quantize(paths["float"], [pictures(network, CALIBRATION).numpy()], paths["int8"])
    in_float = {"float": "all", "int8": sum(not layer.quantized for layer in report.layers)}
    for precision, path in paths.items():
        write_twin(path, path.with_suffix(".twin.onnx"))
        error = np.sqrt(np.mean((Session(path).run(unseen.numpy()) - expected) ** 2)) / expected.std()
        *_, ours, twin, _, _ = compare(f"pytorchcv-{name}", network, precision, 1, 1, 1)
        print(
            f"| {name} | {layers} | {precision} | {in_float[precision]} | {error:.2g} | {ours} | {twin} |", flush=True
        )


if __name__ == "__main__":
    print("| network | adder layers | precision | layers in float | error | ours, ms | twin in ONNX Runtime |")
    print("| --- " * 7 + "|")
    for chosen in sys.argv[1:] or FACTORIES:
        measure(chosen)
