"""What a MODEL argument stands for: a file, or one of the trained models that ship in the package."""

from pathlib import Path

from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, kind_of, require_file

FOLDER = Path(__file__).with_name("models")


def ready_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.onnx"))}


def resolve_model(model: StrPath) -> Path:
    """The file that `model` stands for: itself, or else the ready model of that name."""
    ready = ready_models()
    if not Path(model).is_file() and str(model) in ready:
        return ready[str(model)]
    if ready and not Path(model).exists() and not Path(model).suffix:
        raise InputError(f"{model} does not exist, and is none of the ready models: {', '.join(ready)}")
    return require_file(model, "a model")


def resolve_checkpoint(checkpoint: StrPath) -> Path:
    """The file that `checkpoint` stands for: itself, or else the weights of the ready model of that name."""
    ready = ready_models().get(str(checkpoint))
    return ready.with_suffix(".pt") if ready and not Path(checkpoint).is_file() else Path(checkpoint)


def is_checkpoint(path: Path) -> bool:
    return kind_of(path) == "checkpoint"
