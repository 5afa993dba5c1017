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

    def apply(self, models: Sequence[Runnable]) -> None:
        """Fill in what each model's `info` lacks. An option that all models contradict is refused, not ignored."""
        from adder_runtime.data.name_lists import read_class_names

        if self.class_names:
            names = read_class_names(self.class_names)
            if not any(model.info.class_names in (None, names) for model in models):
                raise InputError(f"leave out --class-names: {models[0].path} carries its own, which are others")
            for model in models:
                model.info = replace(model.info, class_names=model.info.class_names or names)
        if any(value is not None for value in astuple(self)[:-1]):
            self._prepare([model for model in models if not model.info.preprocess] or models)

    def _prepare(self, models: Sequence[Runnable]) -> None:
        from adder_cli.typed_values import override_preprocess
        from adder_runtime.data.picture_inputs import PictureInput
        from adder_runtime.preprocess import find_preset

        preset = find_preset(self.preset) if self.preset else None
        declared = [PictureInput.of(model) for model in models]
        for model, takes in zip(models, declared, strict=True):
            own = model.info.preprocess
            base = preset.preprocess if preset else own
            fixed = takes.size and "{}x{}".format(*takes.size)
            size = self.size or fixed if all(one.size for one in declared) else fixed or self.size
            mean, std = ("0", "1") if takes.raw and not own else (None, None)
            channels = takes.channels or (base.channels if base else 3)
            preprocess = override_preprocess(base, channels, self.mean or mean, self.std or std, size, self.crop)
            if own and replace(preprocess, size=own.size if takes.runs_at_any_size else preprocess.size) != own:
                raise InputError(f"leave out the preprocessing: {model.path} carries its own, which is another")
            if not takes.accepts(preprocess):
                given = "{} channels of {}x{}".format(preprocess.channels, *preprocess.size)
                raise InputError(f"{model.path} takes {model.inputs[0]}, not {given}")
            outputs = (*model.outputs[0].shape[1:2], None)[0]
            names = preset.class_names if preset and len(preset.class_names or ()) == outputs else None
            model.info = replace(model.info, preprocess=preprocess, class_names=model.info.class_names or names)
