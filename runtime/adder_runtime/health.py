"""Moved to adder_runtime.installation."""

from adder_runtime.installation import TRAIN_EXTRA

__all__ = ["TRAIN_EXTRA"]
