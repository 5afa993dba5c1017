"""The named sizes that `--from` takes: a pretrained network, and how its conversion slims it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adder_runtime.files import StrPath


@dataclass(frozen=True)
class Size:
    network: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the recipe


DEFAULT_SIZE = "medium"
SIZES = {
    # A MobileNet's early layers are narrow and large in area: they would lose much by converting, and run no faster.
    "tiny": Size("mobilenetv3_small_100.lamb_in1k", {"keep": ("blocks.0", "blocks.1", "blocks.2.0")}),
    "mobile": Size("mobilenetv2_100.ra_in1k", {"keep": ("blocks.0", "blocks.1", "blocks.2", "blocks.3.0")}),
    "small": Size("resnet18.tv_in1k", {"stem": 5, "drop": ("layer1.1", "layer2.1", "layer3.1", "layer4.1")}),
    "medium": Size("resnet18.tv_in1k", {"stem": 5, "drop": ()}),
}


def named_size(name: StrPath) -> Size | None:
    """None for a file, or for a model of timm's."""
    return None if Path(name).is_file() else SIZES.get(str(name).lower())
