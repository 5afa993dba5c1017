"""A network's description: enough to build it again, from the registry, from timm or from a user's own code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from adder import timm_models
from adder.models import LayerKind, create_model
from adder.models.resnet import PAPER_K_RANGE, Shortcut
from adder_runtime.errors import InputError
from adder_runtime.user_code import imported


@dataclass(frozen=True)
class Network:
    """`arch` is a name in the registry, `timm/NAME` or `module:factory`. A count that is None is left to it."""

    arch: str
    layer: LayerKind = "adder"
    shortcut: Shortcut = "plain"
    num_classes: int | None = None
    in_channels: int | None = None

    def build(self, k_range: tuple[float, float] = PAPER_K_RANGE) -> nn.Module:
        if timm_models.is_timm(self.arch) and not is_factory(self.arch):
            return timm_models.build(self.arch, self.num_classes, self.in_channels)
        if not is_factory(self.arch):
            return create_model(
                self.arch, self.num_classes, self.layer, self.shortcut, in_channels=self.in_channels, k_range=k_range
            )
        try:
            with imported(self.arch) as factory:
                model = self._call(factory)
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"cannot build {self.arch}: {type(error).__name__}: {error}") from error
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.arch} returned a {type(model).__name__}, not a torch.nn.Module")
        return model

    def _call(self, factory: Callable[..., object]) -> object:
        """Pass the counts that the factory names. One with **kwargs gets `num_classes` too, as the authors' do."""
        parameters = inspect.signature(factory).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        arguments = {}
        for name, count, usual in (("num_classes", self.num_classes, 10), ("in_channels", self.in_channels, 3)):
            if name in parameters and parameters[name].default is inspect.Parameter.empty:
                arguments[name] = count or usual
            elif count and (name in parameters or (takes_any and name == "num_classes")):
                arguments[name] = count
        return factory(**arguments)


def is_factory(arch: str) -> bool:
    return ":" in arch
