"""The models that a run learns from: the one that it starts as, and its teacher."""

from collections.abc import Mapping
from pathlib import Path

from adder import timm_models
from adder.adaptive_rate import AdderLayer
from adder.checkpoint import Checkpoint, load_model
from adder.checkpoint.reading import read_file
from adder.models.resnet import Shortcut
from adder.network import Network, is_factory
from adder.training.sizes import named_size
from adder.training.teachers import OnnxModel
from adder_runtime.data.dataset import digest
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath, kind_of
from adder_runtime.ready import resolve_checkpoint


def load_start(name: StrPath, arch: str | None, shortcut: Shortcut | None) -> Checkpoint:
    """`name` is a checkpoint, or a ready model's name."""
    return load_model(resolve_checkpoint(name), arch, shortcut)


def load_pretrained(name: StrPath, arch: str | None, shortcut: Shortcut | None) -> Checkpoint:
    """A CNN: a checkpoint, one of timm's by name, or the one behind a named size."""
    size = named_size(name)
    if not size and _is_file_name(name):
        cnn = load_start(name, arch, shortcut)
        if any(isinstance(module, AdderLayer) for module in cnn.model.modules()):
            raise InputError(f"{name} is an AdderNet already: fine-tune it with --init")
        return cnn
    if arch or shortcut:
        raise InputError(f"--arch and --shortcut do not apply to {name}, which timm builds")
    arch = timm_models.timm_arch(size.network if size else str(name))
    model, preprocess, class_names = timm_models.download(arch)
    return Checkpoint(model, Network(arch, "conv"), preprocess, class_names, {"downloaded": True})


def load_teacher(name: StrPath, teacher_arch: str | None, student_arch: str | None) -> Checkpoint:
    """A teacher that was trained from the student's own factory needs no `teacher_arch`."""
    if not _is_file_name(name):
        return load_pretrained(name, None, None)
    path = resolve_checkpoint(name)
    if path.is_file() and kind_of(path) != "checkpoint" and path.suffix.lower() in (".onnx", ".ort"):
        model = OnnxModel(path)
        info = model.session.info
        return Checkpoint(model, Network(path.name), info.preprocess, info.class_names, info.provenance or {})
    if teacher_arch is None and (factory := _factory_of(path)):
        if Path(student_arch or "").name != factory:
            raise InputError(
                f"the teacher {path} was trained from code outside adderctl, which a file is not allowed to import: "
                f"name it yourself, with --teacher-arch {factory}"
            )
        teacher_arch = student_arch
    try:
        return load_model(path, teacher_arch)
    except InputError as error:
        raise InputError(f"cannot use the teacher: {error}".replace("--arch", "--teacher-arch")) from error


def weights_fingerprint(checkpoint: Checkpoint | None) -> str | None:
    """Tells one model from another, wherever its file lies."""
    if checkpoint is None:
        return None
    if isinstance(checkpoint.model, OnnxModel):
        return checkpoint.model.fingerprint
    return f"{digest(*(weight.detach().float().numpy() for weight in checkpoint.model.parameters())):016x}"


def _is_file_name(name: StrPath) -> bool:
    path = resolve_checkpoint(name)
    return path.exists() or path.suffix.lower() in (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".ort")


def _factory_of(path: Path) -> str | None:
    content = read_file(path)
    network = content.get("network") if isinstance(content, Mapping) else None
    arch = network.get("arch") if isinstance(network, Mapping) else None
    return arch if isinstance(arch, str) and is_factory(arch) else None
