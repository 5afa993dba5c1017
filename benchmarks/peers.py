"""What a user could run instead. Each factory returns a function of no arguments that does one inference."""

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import unfold

from adder import AdderConv2d
from adder_runtime import Session

Run = Callable[[], object]


def onnx_runtime(path: Path, x: NDArray[Any], threads: int) -> Run:
    session = Session(path, threads).inference_session
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)


def openvino(path: Path, x: NDArray[Any], threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing OpenVINO would report usage
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    # Left alone, it would run a float model in bfloat16.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


class CdistLayer(nn.Module):
    def __init__(self, layer: AdderConv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        windows = unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride)  # type: ignore[arg-type]
        y = -torch.cdist(windows.transpose(1, 2), layer.weight.flatten(1)[None], p=1).transpose(1, 2)
        height = (x.shape[2] + 2 * int(layer.padding[0]) - layer.kernel_size[0]) // layer.stride[0] + 1
        return y.reshape(len(x), layer.out_channels, height, -1)


def cdist(model: nn.Module, x: NDArray[Any], threads: int) -> Run:
    """For networks whose adder layers have no bias, groups or dilation."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for name, module in list(model.named_modules()):
        if isinstance(module, AdderConv2d):
            model.set_submodule(name, CdistLayer(module))
    torch.set_num_threads(threads)
    return lambda: model(torch.from_numpy(x))
