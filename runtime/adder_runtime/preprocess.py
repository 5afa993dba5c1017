"""How a picture becomes a model's input. Training and deployment share it, so they cannot disagree."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_runtime import class_lists
from adder_runtime.errors import InputError

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

MAX_SIDE = 8192


@dataclass(frozen=True)
class Preprocess:
    """Take the centre of a picture, resize it to `size` (height, width), then compute (x / 255 - mean) / std.

    The centre is the largest box of the right shape, shrunk by `crop_fraction`. One mean is grey, three are RGB.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int]
    crop_fraction: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))
        object.__setattr__(self, "std", tuple(map(float, self.std)))
        object.__setattr__(self, "size", tuple(map(int, self.size)))
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise InputError(
                f"mean and std need 1 value each (grey) or 3 each (RGB), not {len(self.mean)} and {len(self.std)}"
            )
        if not all(abs(mean) <= 1e6 for mean in self.mean):
            raise InputError(f"mean must be from -1e6 to 1e6, not {self.mean}")
        if not all(1e-6 <= std <= 1e6 for std in self.std):
            raise InputError(f"std must be positive, from 1e-6 to 1e6, not {self.std}")
        if len(self.size) != 2 or not all(1 <= side <= MAX_SIDE for side in self.size):
            raise InputError(f"size must be a height and a width from 1 to {MAX_SIDE}, not {self.size}")
        if not 0 < self.crop_fraction <= 1:
            raise InputError(f"the crop fraction must be above 0 and at most 1, not {self.crop_fraction}")

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def mode(self) -> str:
        """Pillow's name for the colours that the model takes."""
        return "L" if self.channels == 1 else "RGB"

    def fits_like(self, other: Preprocess) -> bool:
        """Whether `fit` gives the same pixels for both."""
        return (self.size, self.crop_fraction, self.channels) == (other.size, other.crop_fraction, other.channels)

    def fit(self, picture: Image.Image) -> Pixels:
        """One 8-bit picture of any size as uint8 HWC at the model's size and colours."""
        if picture.mode != self.mode:
            picture = picture.convert(self.mode)
        if picture.size != self.size[::-1] or self.crop_fraction < 1:
            left, top = self._margins(picture.height, picture.width)
            picture = self._fit_height(self._fit_width(picture, left), top)
        return np.asarray(picture).reshape(*self.size, self.channels)

    def fit_batch(self, pixels: Pixels) -> Pixels:
        """`fit` for uint8 NHWC pictures, which are stacked to fit their width and put abreast to fit their height."""
        count, height, width, channels = pixels.shape
        if (height, width, channels) == (*self.size, self.channels) and self.crop_fraction == 1:
            return pixels
        left, top = self._margins(height, width)
        stacked = self._fit_width(to_picture(pixels.reshape(-1, width, channels)).convert(self.mode), left)
        by_row = np.asarray(stacked).reshape(count, height, -1, self.channels).swapaxes(0, 1)
        abreast = self._fit_height(to_picture(by_row.reshape(height, -1, self.channels)), top)
        return np.asarray(abreast).reshape(self.size[0], count, -1, self.channels).swapaxes(0, 1)

    def fit_mask(self, mask: NDArray[Any]) -> NDArray[Any]:
        """A class for each pixel, cropped like its picture. Each new pixel takes the class under its centre."""
        left, top = self._margins(*mask.shape[:2])
        rows, columns = (
            (margin + (np.arange(new) + 0.5) * (old - 2 * margin) / new).astype(np.intp)
            for margin, old, new in zip((top, left), mask.shape[:2], self.size, strict=True)
        )
        fitted: NDArray[Any] = mask[np.ix_(rows, columns)]
        return fitted

    def normalize(self, pixels: Pixels) -> Floats:
        """uint8 NHWC to contiguous float32 NCHW."""
        mean, std = (np.array(values).reshape(-1, 1, 1) for values in (self.mean, self.std))
        result = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        result -= (255 * mean).astype(np.float32)
        result *= (1 / (255 * std)).astype(np.float32)
        return result

    def to_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Preprocess:
        try:
            return cls(**values)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the stored preprocessing is damaged: {error}") from error

    def _margins(self, height: int, width: int) -> tuple[float, float]:
        scale = min(height / self.size[0], width / self.size[1]) * self.crop_fraction
        return max((width - self.size[1] * scale) / 2, 0), max((height - self.size[0] * scale) / 2, 0)

    # One axis a call, always in this order: given both, Pillow picks an order, and the rounding depends on it.
    def _fit_width(self, picture: Image.Image, margin: float) -> Image.Image:
        box = (margin, 0, picture.width - margin, picture.height)
        return picture.resize((self.size[1], picture.height), Image.Resampling.BILINEAR, box)

    def _fit_height(self, picture: Image.Image, margin: float) -> Image.Image:
        box = (0, margin, picture.width, picture.height - margin)
        return picture.resize((picture.width, self.size[0]), Image.Resampling.BILINEAR, box)


def to_picture(pixels: Pixels) -> Image.Image:
    """uint8 HWC, grey or RGB, as a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@dataclass(frozen=True)
class Preset:
    """What models of a well-known dataset usually take and give. Models of any classes borrow a `general` one."""

    preprocess: Preprocess
    class_names: tuple[str, ...] | None = None
    general: bool = False

    def names_for(self, outputs: int) -> tuple[str, ...] | None:
        """The class names of a model that has this many outputs."""
        return None if self.general and outputs != len(self.class_names or ()) else self.class_names


# MNIST and Fashion-MNIST are enlarged from 28 to the 32 pixels that LeNet-5 takes.
PRESETS = {
    "cifar10": Preset(Preprocess((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010), (32, 32)), class_lists.CIFAR10),
    "cifar100": Preset(Preprocess((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762), (32, 32)), class_lists.CIFAR100),
    "mnist": Preset(Preprocess((0.1307,), (0.3081,), (32, 32)), class_lists.DIGITS),
    "fashion-mnist": Preset(Preprocess((0.2860,), (0.3530,), (32, 32)), class_lists.FASHION_MNIST),
    "digits": Preset(Preprocess((0.3053,), (0.3760,), (8, 8)), class_lists.DIGITS),
    "imagenet": Preset(
        Preprocess((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), (224, 224), crop_fraction=0.875),
        class_lists.IMAGENET,
        general=True,
    ),
}


def preset_name(text: str) -> str | None:
    """The key in PRESETS that `text` spells, as in CIFAR-10, fashion_mnist or ImageNet-1k."""
    spelled = re.sub("[-_ ]|1k$", "", text.lower())
    return next((name for name in PRESETS if name.replace("-", "") == spelled), None)


def find_preset(text: str) -> Preset:
    if name := preset_name(text):
        return PRESETS[name]
    raise InputError(f"unknown preprocessing {text!r}; choose from {', '.join(PRESETS)}")
