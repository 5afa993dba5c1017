"""Training a classifier into a run folder: `train(Request(data="photos"), "runs/first")`."""

from adder.training.losses import Loss, Outputs, RecipeLoss
from adder.training.progress import Progress
from adder.training.recipes import RECIPES, Recipe
from adder.training.run import Result, train
from adder.training.run_folder import Epoch
from adder.training.settings import Request, Settings

__all__ = [
    "RECIPES",
    "Epoch",
    "Loss",
    "Outputs",
    "Progress",
    "Recipe",
    "RecipeLoss",
    "Request",
    "Result",
    "Settings",
    "train",
]
