"""A model and data whose right answers are plain to see: which of red, green and blue a picture is."""

import numpy as np
import onnx
from PIL import Image

from adder_runtime.metadata import ModelInfo
from adder_runtime.preprocess import Preprocess

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
PREPROCESS = Preprocess((0.5,) * 3, (0.25,) * 3, (8, 8))
INFO = ModelInfo(PREPROCESS, tuple(COLOURS))


def write_colour_model(path, info=INFO, weights=None):
    """Class scores are the mean of each channel, times `weights`."""
    weights = np.eye(3) if weights is None else np.array(weights)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        colours (float[N, 3, H, W] x) => (float[N, {weights.shape[1]}] y) {{
            means = ReduceMean <axes = [2, 3], keepdims = 0> (x)
            y = MatMul (means, weights)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), "weights"))
    onnx.helper.set_model_props(model, info.to_props() if info else {})
    onnx.save(model, path)
    return path


def write_picture(path, colour="red", size=(12, 10)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, COLOURS[colour]).save(path)
    return path


def write_colour_folders(root, count=2, colours=COLOURS):
    for colour in colours:
        for number in range(count):
            write_picture(root / colour / f"{number}.png", colour)
    return root
