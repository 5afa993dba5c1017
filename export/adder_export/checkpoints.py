"""Exporting a checkpoint, whose description stands in for the example input."""

import math
from pathlib import Path

import numpy as np
import torch

from adder.runnable import TorchModel
from adder_export.exporter import ExportReport, export
from adder_runtime.errors import InputError
from adder_runtime.preprocess import Floats
from adder_runtime.text import format_list


def export_checkpoint(
    model: TorchModel, path: Path, *, fallback: bool = True, dynamic_size: bool = False
) -> ExportReport:
    """The file carries all of `model.info`."""
    info = model.info
    if info.class_names and max(count := count_outputs(model), 2) != len(info.class_names):
        raise InputError(
            f"the network has {count} classes, but there are {len(info.class_names)} names "
            f"({format_list(info.class_names, 3)}): give its own with --class-names"
        )
    return export(
        model.module,
        tuple(map(torch.from_numpy, _examples(model))),
        path,
        preprocess=info.preprocess,
        class_names=info.class_names,
        provenance=info.provenance,
        input_format=info.input_format,
        bgr=info.bgr,
        fallback=fallback,
        dynamic_size=dynamic_size,
    )


def count_outputs(model: TorchModel) -> int:
    return math.prod(model.run_all(*_examples(model))[0].shape[1:2])


def _examples(model: TorchModel) -> list[Floats]:
    random = np.random.default_rng(0)
    if model.input_shapes:
        return [random.standard_normal((2, *shape), np.float32) for shape in model.input_shapes]
    preprocess = model.info.require_preprocess()
    return [preprocess.normalize(random.integers(0, 256, (2, *preprocess.size, preprocess.channels), np.uint8))]
