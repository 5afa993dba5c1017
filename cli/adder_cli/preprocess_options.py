"""How to prepare pictures for a model from elsewhere, whose file does not say."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from adder_runtime.errors import InputError

if TYPE_CHECKING:
    from adder_runtime.signature import Runnable


def _option(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help)


Preset = Annotated[
    str | None,
    _option(
        "--preprocess",
        "NAME",
        "For a model that does not say how to prepare its pictures: as for imagenet, cifar10, cifar100, mnist, "
        "fashion-mnist or digits.",
    ),
]
Mean = Annotated[str | None, _option("--mean", "R,G,B", "Or give its mean, of pixels from 0 to 1; or one number.")]
Std = Annotated[str | None, _option("--std", "R,G,B", "Its deviation, on the same scale.")]
Size = Annotated[str | None, _option("--size", "HxW", "Its input's height and width, where the file leaves them free.")]
Crop = Annotated[
    float | None, _option("--crop", "FRACTION", "The part of a picture's side that it keeps, as in 0.875.")
]
ClassNames = Annotated[
    str | None, _option("--class-names", "NAMES", "Its classes in order: a list with commas, or a file or folder.")
]


@dataclass(frozen=True)
class Preprocessing:
    preset: str | None = None
    mean: str | None = None
    std: str | None = None
    size: str | None = None
    crop: float | None = None
    class_names: str | None = None

    def apply(self, models: Sequence["Runnable"]) -> None:
        """Fill in what each model's `info` lacks. An option that no model lacks is refused, not ignored."""
        from adder_runtime.data.name_lists import read_class_names

        if self.class_names:
            names = read_class_names(self.class_names)
            for model in _lacking("--class-names", [model for model in models if not model.info.class_names]):
                model.info = replace(model.info, class_names=names)
        if any(value is not None for value in astuple(self)[:-1]):
            for model in _lacking("the preprocessing", [model for model in models if not model.info.preprocess]):
                self._describe(model)

    def _describe(self, model: "Runnable") -> None:
        from adder_cli.typed_values import override_preprocess
        from adder_runtime.data.dataset import takes_channels_last
        from adder_runtime.preprocess import find_preset

        preset = find_preset(self.preset) if self.preset else None
        shape = model.inputs[0].shape if model.inputs else ()
        if len(model.inputs) != 1 or len(shape) not in (1, 4):  # a checkpoint declares only its batch
            raise InputError(f"{model.path} takes no pictures, but {'; '.join(map(str, model.inputs))}")
        channels, height, width = (
            (shape[3], *shape[1:3]) if takes_channels_last(shape) else (*shape[1:], None, None, None)[:3]
        )
        channels = channels or (preset.preprocess.channels if preset else 3)
        size = self.size or (f"{height}x{width}" if height and width else None)
        raw = model.inputs[0].dtype == "uint8"  # such a model normalises its pixels itself
        mean, std = self.mean or ("0" if raw else None), self.std or ("1" if raw else None)
        preprocess = override_preprocess(preset and preset.preprocess, channels, mean, std, size, self.crop)
        wanted = (channels, height or preprocess.size[0], width or preprocess.size[1])
        if (preprocess.channels, *preprocess.size) != wanted:
            given = "{} channels of {}x{}".format(preprocess.channels, *preprocess.size)
            raise InputError(f"{model.path} takes {model.inputs[0]}, not {given}")
        outputs = (*model.outputs[0].shape[1:2], None)[0]
        names = preset.class_names if preset and len(preset.class_names or ()) == outputs else None
        model.info = replace(model.info, preprocess=preprocess, class_names=model.info.class_names or names)


def _lacking(what: str, models: list["Runnable"]) -> list["Runnable"]:
    if not models:
        raise InputError(f"leave out {what}: it is for files that do not carry their own, and each of these does")
    return models
