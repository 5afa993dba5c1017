"""What a model file says about itself, in ONNX's metadata_props."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from adder_runtime.errors import InputError
from adder_runtime.preprocess import Pixels, Preprocess

FORMAT_VERSION = 2
PREFIX = "adderctl."
VERSION_KEY = PREFIX + "format_version"

InputFormat = Literal["float32-nchw", "uint8-nhwc"]


@dataclass(frozen=True)
class ModelInfo:
    """`provenance` is free-form: the recipe, seed, score and data credit of a ready model.

    With `bgr`, a file that takes pixels takes blue first.
    """

    preprocess: Preprocess | None = None
    class_names: tuple[str, ...] | None = None
    input_format: InputFormat = "float32-nchw"
    provenance: dict[str, Any] | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.class_names is not None:
            if isinstance(self.class_names, str) or not all(isinstance(name, str) for name in self.class_names):
                raise InputError("class names must be a list of strings")
            object.__setattr__(self, "class_names", tuple(self.class_names))
        if self.input_format not in get_args(InputFormat):
            raise InputError(f"the input format is float32-nchw or uint8-nhwc, not {self.input_format!r}")
        if self.bgr and self.input_format != "uint8-nhwc":
            raise InputError("only a model that takes pixels can take them as BGR: add --input uint8-nhwc")

    def require_preprocess(self) -> Preprocess:
        if self.preprocess is None:
            raise InputError(
                "the model does not say how to prepare pictures for it: export it again with --preprocess, "
                "or with --mean, --std and --size (in Python, preprocess=)"
            )
        return self.preprocess

    def to_input(self, pixels: Pixels) -> NDArray[Any]:
        """Fitted uint8 NHWC pictures, as the model takes them."""
        if self.input_format == "uint8-nhwc":
            return np.ascontiguousarray(pixels[..., ::-1] if self.bgr else pixels)
        return self.require_preprocess().normalize(pixels)

    def label(self, index: int) -> str:
        return self.class_names[index] if self.class_names else str(index)

    def to_props(self) -> dict[str, str]:
        """Every value is JSON, so that an app in any language can read it."""
        values = {
            "format_version": FORMAT_VERSION,
            "input_format": self.input_format,
            "bgr": self.bgr or None,
            "preprocess": self.preprocess.to_dict() if self.preprocess else None,
            "class_names": self.class_names,
            "provenance": self.provenance,
        }
        return {PREFIX + key: json.dumps(value) for key, value in values.items() if value is not None}

    @classmethod
    def from_props(cls, props: Mapping[str, str]) -> ModelInfo:
        version = _read(props, "format_version", int)
        if version is not None and version > FORMAT_VERSION:
            raise InputError(
                f"the model has format version {version}, newer than the {FORMAT_VERSION} that this adderctl reads: "
                "upgrade adderctl"
            )
        preprocess = _read(props, "preprocess", dict)
        return cls(
            preprocess=None if preprocess is None else Preprocess.from_dict(preprocess),
            class_names=_read(props, "class_names", list),
            input_format=_read(props, "input_format", str) or "float32-nchw",
            provenance=_read(props, "provenance", dict),
            bgr=bool(_read(props, "bgr", bool)),
        )


def _read(props: Mapping[str, str], key: str, kind: type) -> Any:
    if PREFIX + key not in props:
        return None
    try:
        value = json.loads(props[PREFIX + key])
    except ValueError, RecursionError:
        value = None
    if not isinstance(value, kind):
        raise InputError(f"the model's metadata entry {PREFIX + key} is damaged")
    return value
