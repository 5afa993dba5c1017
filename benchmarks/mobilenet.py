"""A fine-tuned CNN as its users ship it: PyTorch's export, in float and through ONNX Runtime's own int8 quantizer.

    python benchmarks/mobilenet.py runs/mobile/cnn.pt photos mobilenetv2

writes mobilenetv2.onnx and mobilenetv2.int8.onnx, and prints the options that `adderctl compare` needs for them.
"""

import argparse
from pathlib import Path

import torch
from quantization import write_stock_int8

from adder.checkpoint import load_model
from adder_runtime import open_dataset

CALIBRATION_PICTURES = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data")
    parser.add_argument("name")
    arguments = parser.parse_args()
    cnn, training = load_model(arguments.checkpoint), open_dataset(arguments.data, "train")
    assert cnn.preprocess and cnn.class_names
    preprocess = cnn.preprocess
    calibration = preprocess.normalize(training.images(training.sample(CALIBRATION_PICTURES), preprocess))
    example = (torch.from_numpy(calibration[:1]),)
    torch.onnx.export(cnn.model, example, f"{arguments.name}.onnx", input_names=["input"], dynamo=False)
    write_stock_int8(cnn.model, calibration, Path(f"{arguments.name}.int8.onnx"))
    mean, std = (",".join(map(str, values)) for values in (preprocess.mean, preprocess.std))
    print(f"--mean {mean} --std {std} --crop {preprocess.crop_fraction} --class-names {','.join(cnn.class_names)}")


if __name__ == "__main__":
    main()
