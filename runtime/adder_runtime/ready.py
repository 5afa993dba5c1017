"""What a MODEL argument stands for: a file, or one of the trained models that ship in the package."""

from pathlib import Path

from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, require_file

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


def is_checkpoint(path: Path) -> bool:
    """Whether the file starts as PyTorch's zip and pickle formats or safetensors do, which ONNX never does."""
    with path.open("rb") as file:
        start = file.read(10)
    return start.startswith((b"PK", b"\x80")) or start[4:] == b'\0\0\0\0{"'
