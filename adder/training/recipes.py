"""Training recipes: each paper's own, two that learn faster with Muon, and one for pretrained networks."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
)
from pydantic.dataclasses import dataclass

from adder.adaptive_rate import DEFAULT_ETA
from adder.models.resnet import PAPER_K_RANGE
from adder_runtime.data.samples import Samples
from adder_runtime.data.shares import TEST_SHARE
from adder_runtime.errors import InputError
from adder_runtime.levels import check_bits


def _split(value: object) -> object:
    return value.strip("()[] ").replace(",", " ").split() if isinstance(value, str) else value


Share = Annotated[float, Field(ge=0, le=1)]
PartialShare = Annotated[float, Field(ge=0, lt=1)]
Modules = Annotated[tuple[str, ...], BeforeValidator(_split)]
Coefficient = Annotated[float, Field(ge=-100, le=100)]


@dataclass(frozen=True, config=ConfigDict(allow_inf_nan=False))
class Recipe:
    """The defaults are the AdderNet paper's for CIFAR."""

    epochs: Annotated[int, Field(ge=1, le=100_000)] = 400
    passes: Annotated[int, Field(ge=1, le=1000)] = 1  # over the data in each epoch
    batch_size: Annotated[int, Field(ge=2)] = 256  # over all processes together; batch norm needs two
    optimizer: Literal["sgd", "muon", "adam"] = "sgd"  # adam's rate is a share of each weight's size
    learning_rate: Annotated[float, Field(gt=0, lt=1e30)] = 0.1
    schedule: Literal["cosine", "steps"] = "cosine"
    warmup: PartialShare = 0.0  # of the run, over which the rate rises from 0
    momentum: PartialShare = 0.9
    weight_decay: PartialShare = 5e-4
    eta: PositiveFloat = DEFAULT_ETA
    k_range: Annotated[tuple[Coefficient, Coefficient], BeforeValidator(_split)] = PAPER_K_RANGE
    shift: Annotated[int, Field(ge=0, le=256)] = 4  # pad by this many black pixels, and crop at random
    flip: bool = True
    random_resize: bool = False  # ImageNet's crop of random area and shape
    smallest_crop: Annotated[float, Field(gt=0, le=1)] = 0.08  # its least share of the area
    label_smoothing: PartialShare = 0.0
    test_share: PartialShare = TEST_SHARE  # of each class, set aside where the data has no test split
    holdout: NonNegativeInt = 0  # training samples set aside to choose the best epoch; with none, the last is the best
    tolerance: Annotated[float, Field(ge=0, le=100)] = 0.0  # points by which a later epoch may trail, and be the best
    precision: Literal["float32", "bfloat16"] = "float32"
    fast_gradient: bool = False  # on a CPU, adder layers compute the gradient of their input on bytes
    bits: int = 0  # from 4 to 8, adder layers round as they will when quantized
    weight_bits: int = 0  # 2 also rounds their weights to four levels
    teacher_weight: Share = 0.9  # the teacher's share of the loss
    teacher_temperature: PositiveFloat = 4.0
    feature_weight: NonNegativeFloat = 0.0  # of the distance to the teacher's feature maps
    cnn_epochs: Annotated[int, Field(ge=0, le=100_000)] = 0  # before a pretrained network is converted
    cnn_rate: PositiveFloat = 0.5  # its learning rate then, as a share of `learning_rate`
    remove: Share = 0.75  # of its multiplications, which the conversion aims to remove
    keep: Modules = ()  # that it leaves as they are
    drop: Modules = ()  # residual blocks that it takes out
    stem: NonNegativeInt = 0  # the side to which it narrows the first layer's window

    def __post_init__(self) -> None:
        check_bits(self.bits or None, self.weight_bits or None)
        if self.k_range[0] > self.k_range[1]:
            raise InputError(f"k_range must be LOW,HIGH, not {self.k_range}")

    def override(self, changes: Mapping[str, Any]) -> Recipe:
        """A copy with these settings changed. A value may be text, as typed on a command line."""
        names = [setting.name for setting in fields(self)]
        typed: dict[str, Any] = {}
        for given, value in changes.items():
            if (name := given.strip().replace("-", "_")) not in names:
                raise InputError(f"a recipe has no setting {given!r}; choose from {', '.join(names)}")
            typed[name] = value.strip().lower() if isinstance(value, str) and name not in ("keep", "drop") else value
        try:
            return replace(self, **typed)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            raise InputError(f"{name} cannot be {typed[name]!r}: {problem['msg'].lower()}") from error

    @property
    def augmentation(self) -> str:
        """In words."""
        changes = {
            "random crops": self.random_resize,
            f"shifts of up to {self.shift} px": self.shift,
            "mirroring": self.flip,
        }
        return ", ".join(change for change, used in changes.items() if used) or "none"

    def for_cnn(self) -> Recipe:
        """How a pretrained network is fitted to the classes, before this recipe trains its AdderNet."""
        return replace(
            self,
            epochs=max(self.cnn_epochs, 1),
            learning_rate=self.learning_rate * self.cnn_rate,
            label_smoothing=CNN_SMOOTHING,
            bits=0,
            weight_bits=0,
            feature_weight=0,
            teacher_weight=0.5,
        )

    def for_rounding(self) -> Recipe:
        """How a network with 2-bit weights learns to imitate its own float self."""
        return replace(
            self,
            epochs=5,
            batch_size=min(self.batch_size, 64),
            learning_rate=0.003,
            weight_decay=0,
            feature_weight=10,
            tolerance=100,  # it has trained on the held-out samples before, so they cannot choose
        )

    def rate_at(self, progress: float) -> float:
        """The learning rate when this fraction of the run is done."""
        if progress < self.warmup:
            return self.rate_at(self.warmup) * (0.1 + 0.9 * progress / self.warmup)
        if self.schedule == "cosine":
            return self.learning_rate * _cosine(progress)
        # The Adams paper's steps at epochs 40, 160 and 180 of 240. It leaves the last decay open: ours is a cosine.
        if 1 / 6 <= progress < 2 / 3:
            return self.learning_rate
        return self.learning_rate / 10 * _cosine(max(0, 4 * progress - 3))


DEFAULT_RECIPE, PRETRAINED_RECIPE = "short", "pretrained"
CNN_SMOOTHING = 0.1
RECIPES = {
    PRETRAINED_RECIPE: Recipe(
        epochs=6,
        cnn_epochs=3,
        batch_size=32,
        optimizer="adam",
        learning_rate=0.02,
        warmup=0.05,
        weight_decay=0,
        smallest_crop=0.3,
        teacher_weight=0.5,
        teacher_temperature=2,
        fast_gradient=True,
    ),
    DEFAULT_RECIPE: Recipe(epochs=30, batch_size=128, optimizer="muon", fast_gradient=True),
    "muon-cifar": Recipe(
        epochs=64, batch_size=128, optimizer="muon", learning_rate=0.25, weight_decay=4e-4, eta=0.05, fast_gradient=True
    ),
    "addernet-mnist": Recipe(epochs=50, shift=0, flip=False),
    "addernet-cifar": Recipe(),
    "addernet-imagenet": Recipe(epochs=150, weight_decay=1e-4, shift=0, random_resize=True),
    "adams-cifar": Recipe(epochs=240, batch_size=128, schedule="steps", weight_decay=1e-4, shift=2),
}

_MIRRORABLE = ("cifar10", "cifar100", "fashion-mnist")


def choose_recipe(name: str, dataset: Samples, side: int, fine_tuning: bool = False, slow: bool = False) -> Recipe:
    """A named recipe as it is, or a default one fitted to the data and to pictures of this side, 0 for tensors.

    A `slow` processor takes over twice as long for a step, and so makes fewer of them from a pretrained network.
    """
    if name not in RECIPES:
        raise InputError(f"unknown recipe {name!r}; choose from {', '.join(RECIPES)}")
    recipe = RECIPES[name]
    if name == PRETRAINED_RECIPE:
        return _fitted_to_size(recipe, dataset, side, slow)
    if name != DEFAULT_RECIPE:
        return recipe
    holdout = min(len(dataset) // 10, 1000) if len(dataset) >= 100 else 0
    large = side >= 128
    return replace(
        recipe,
        optimizer="sgd" if fine_tuning else recipe.optimizer,
        learning_rate=recipe.learning_rate / (10 if fine_tuning else 1),
        batch_size=max(16, min(len(dataset) // 32, 32 if large else recipe.batch_size)),  # small sets need steps
        shift=0 if large else side // (8 if dataset.kind in _MIRRORABLE else 16),
        random_resize=large,
        flip=dataset.kind in _MIRRORABLE,  # a mirror changes the class of a letter or an arrow
        holdout=holdout,
        tolerance=100 if 0 < holdout < 100 else 0,  # a handful would choose by luck
    )


def _fitted_to_size(recipe: Recipe, dataset: Samples, side: int, slow: bool) -> Recipe:
    """Small sets get several passes in an epoch, and large ones fewer epochs."""
    holdout = min(len(dataset) // 10, 200) if len(dataset) >= 20 else 0
    steps = max((len(dataset) - holdout) // recipe.batch_size, 1)
    most_epochs, run_steps, epoch_steps = (5, 600, 16) if slow else (recipe.epochs, 1500, 32)
    epochs = min(max(round(run_steps / steps), 2), most_epochs)
    passes = min(max(round(epoch_steps / steps), 1), 5)
    # Noise alone turns signs over in proportion to the rate and to the root of the steps.
    rate = min(recipe.learning_rate, 0.3 / math.sqrt(epochs * passes * steps))
    cnn_rate = 0.01 * min(math.sqrt(len(dataset) / 2500), 1)  # few pictures would spoil the pretrained features
    return replace(
        recipe,
        epochs=epochs,
        cnn_epochs=epochs // 2,
        passes=passes,
        learning_rate=round(rate, 4),
        cnn_rate=round(cnn_rate / rate, 3),
        shift=0 if side >= 64 else side // 16,
        random_resize=side >= 64,
        flip=dataset.kind in _MIRRORABLE,
        holdout=holdout,
        tolerance=round(min(60 / math.sqrt(holdout or 1), 100), 1),  # two standard errors, at a score of 90
    )


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
