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

    def forward(self, images: Tensor) -> Tensor:
        info, batch = self.session.info, images.float().cpu()
        if info.input_format == "uint8-nhwc":
            pixels = (255 * _shades(batch, info.require_preprocess())).round().clamp(0, 255).byte()
            inputs = info.to_input(pixels.permute(0, 2, 3, 1).numpy())
        else:
            inputs = batch.contiguous().numpy()
        (outputs,) = self.session.run_batches([inputs])
        scores = torch.from_numpy(to_scores(outputs, len(images))).to(images.device)
        is_softmax = scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-4
        return scores.clamp(min=1e-12).log() if is_softmax else scores


class Teacher(nn.Module):
    def __init__(self, model: nn.Module, own: Preprocess, students: Preprocess, columns: list[int]) -> None:
        super().__init__()
        self.model, self.own, self.students, self.columns = model, own, students, columns

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.model(images if self.own == self.students else self._as_its_own(images))
        return scores[:, self.columns]

    def _as_its_own(self, images: Tensor) -> Tensor:
        shades = _shades(images, self.students)
        if self.own.channels < self.students.channels:
            shades = (shades * _by_channel(_LUMA, shades)).sum(1, keepdim=True)
        if self.own.size != self.students.size:
            shades = interpolate(shades, self.own.size, mode="bilinear", antialias=True)
        return (shades - _by_channel(self.own.mean, shades)) / _by_channel(self.own.std, shades)


def _shades(images: Tensor, preprocess: Preprocess) -> Tensor:
    """From 0 to 1."""
    return images * _by_channel(preprocess.std, images) + _by_channel(preprocess.mean, images)


def _by_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, 1, 1)
