"""One call from a picture to its label."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from adder_runtime.classify import Guess, count_classes, likeliest
from adder_runtime.data.dataset import read_fitted
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.frames import fit_frame
from adder_runtime.pictures import as_shown
from adder_runtime.preprocess import Pixels
from adder_runtime.session import Session
from adder_runtime.signature import Runnable

Picture = StrPath | Image.Image | Pixels


@dataclass(frozen=True)
class Classification(Guess):
    """The likeliest class. `top` starts with it, and goes on with the next likeliest."""

    top: tuple[Guess, ...]


def classifies_pictures(model: Runnable) -> bool:
    """Whether the file takes one picture that it knows how to prepare, and gives a row of scores first."""
    shape = model.outputs[0].shape
    row = len(shape) >= 2 and shape[1] != 1 and all(side == 1 for side in shape[2:])
    return model.info.preprocess is not None and len(model.inputs) == 1 and row


class Classifier:
    """`model` is an ONNX file, a ready model's name, or a Session. `threads` defaults to one per core."""

    def __init__(self, model: StrPath | Session, threads: int | None = None) -> None:
        self.session = model if isinstance(model, Session) else Session(model, threads)
        self.labels = tuple(map(self.session.info.label, range(count_classes(self.session))))
        self._preprocess = self.session.info.require_preprocess()

    def __call__(self, picture: Picture, top: int = 3, *, bgr: bool = False) -> Classification:
        """`picture` is a file, a Pillow image, or a uint8 array of any size. It is prepared as `validate` does it.

        An array is height x width x channels: grey, RGB, or RGB and a fourth that is ignored. OpenCV's need `bgr`.
        """
        if top < 1:
            raise InputError(f"top must be 1 or more, not {top}")
        (guesses,) = likeliest(self.session, self._fit(picture, bgr)[None], top)
        return Classification(**vars(guesses[0]), top=guesses)

    def _fit(self, picture: Picture, bgr: bool) -> Pixels:
        if isinstance(picture, np.ndarray):
            return fit_frame(picture, self._preprocess, bgr)
        if isinstance(picture, Image.Image):
            return fit_frame(np.asarray(as_shown(picture)), self._preprocess)
        if isinstance(picture, str | PathLike):
            fitted: Pixels = read_fitted([Path(picture)], self._preprocess)[0]
            return fitted
        raise InputError(f"a picture is a path, a Pillow image or a NumPy array, not {type(picture).__name__}")
