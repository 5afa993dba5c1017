"""How good a model's outputs are: one module for each kind of output, behind the interface `Metric`."""

from adder_runtime.scoring.metric import Metric, Sample

__all__ = ["Metric", "Sample"]
