"""A teacher as the trainer sees it: fed the student's batches, and answering in the order of the data's classes."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from adder_runtime import Session
from adder_runtime.classify import to_scores
from adder_runtime.data.dataset import digest
from adder_runtime.preprocess import Preprocess

_LUMA = (0.299, 0.587, 0.114)


class OnnxModel(nn.Module):
    """An ONNX classifier as a module that takes normalised pictures, whatever its file takes."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.session = Session(path, torch.get_num_threads())
        self.fingerprint = f"{digest(np.fromfile(path, np.uint8)):016x}"

    def forward(self, images: Tensor, *others: Tensor) -> Tensor:
        info, batch = self.session.info, images.float().cpu()
        if info.input_format == "uint8-nhwc":
            pixels = (255 * _shades(batch, info.require_preprocess())).round().clamp(0, 255).byte()
            inputs = info.to_input(pixels.permute(0, 2, 3, 1).numpy())
        else:
            inputs = batch.contiguous().numpy()
        outputs = self.session.run(inputs, *(other.float().cpu().numpy() for other in others))
        scores = torch.from_numpy(to_scores(outputs, len(images))).to(images.device)
        is_softmax = scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-4
        return scores.clamp(min=1e-12).log() if is_softmax else scores


class Teacher(nn.Module):
    def __init__(
        self, model: nn.Module, own: Preprocess | None, students: Preprocess | None, columns: list[int]
    ) -> None:
        super().__init__()
        self.model, self.own, self.students, self.columns = model, own, students, columns

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.own and self.students and self.own != self.students:
            inputs = (_prepared_anew(inputs[0], self.students, self.own),)
        scores: Tensor = self.model(*inputs)
        return scores[:, self.columns]


def _prepared_anew(images: Tensor, old: Preprocess, new: Preprocess) -> Tensor:
    shades = _shades(images, old)
    if new.channels < old.channels:
        shades = (shades * _by_channel(_LUMA, shades)).sum(1, keepdim=True)
    if new.size != old.size:
        shades = interpolate(shades, new.size, mode="bilinear", antialias=True)
    return (shades - _by_channel(new.mean, shades)) / _by_channel(new.std, shades)


def _shades(images: Tensor, preprocess: Preprocess) -> Tensor:
    """From 0 to 1."""
    return images * _by_channel(preprocess.std, images) + _by_channel(preprocess.mean, images)


def _by_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, 1, 1)
