"""Training a classifier into a run folder: `train(Request(arch="resnet20", data="cifar10"), "runs/first")`."""

from adder.training.recipes import RECIPES, Recipe
from adder.training.run import Result, train
from adder.training.run_folder import Epoch
from adder.training.settings import Request, Settings
from adder.training.trainer import Progress

__all__ = ["RECIPES", "Epoch", "Progress", "Recipe", "Request", "Result", "Settings", "train"]
