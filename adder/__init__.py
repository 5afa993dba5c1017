"""AdderNets in PyTorch: layers, networks and training."""

from adder import averaging  # noqa: F401
from adder.batch_norm import refresh_batch_norm
from adder.conversion import convert
from adder.layers import AdderConv1d, AdderConv2d, AdderLinear, adder2d, use_fast_gradient
from adder.models import create_model
from adder.muon import Muon

__all__ = [
    "AdderConv1d",
    "AdderConv2d",
    "AdderLinear",
    "Muon",
    "adder2d",
    "convert",
    "create_model",
    "refresh_batch_norm",
    "use_fast_gradient",
]
