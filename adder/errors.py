"""The error for a bad argument to a layer, an optimizer or another function of this package."""

from adder_runtime.errors import InputError


class ArgumentError(InputError, ValueError):
    """An `InputError` that is also a `ValueError`, which is what PyTorch's own classes raise in the same place."""
