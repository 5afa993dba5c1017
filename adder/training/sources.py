"""The models that a run learns from: the one that it starts as, and its teacher."""

from collections.abc import Mapping
from pathlib import Path

from adder.checkpoint import Checkpoint, load_model
from adder.checkpoint.reading import read_file
from adder.models.resnet import Shortcut
from adder.network import is_factory
from adder_runtime.data.dataset import digest
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.ready import resolve_checkpoint


def load_start(name: StrPath, arch: str | None, shortcut: Shortcut | None) -> Checkpoint:
    """`name` is a checkpoint, or a ready model's name."""
    return load_model(resolve_checkpoint(name), arch, shortcut)


def load_teacher(name: StrPath, teacher_arch: str | None, student_arch: str | None) -> Checkpoint:
    """A teacher that was trained from the student's own factory needs no `teacher_arch`."""
    path = resolve_checkpoint(name)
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
    return f"{digest(*(weight.detach().float().numpy() for weight in checkpoint.model.parameters())):016x}"


def _factory_of(path: Path) -> str | None:
    content = read_file(path)
    network = content.get("network") if isinstance(content, Mapping) else None
    arch = network.get("arch") if isinstance(network, Mapping) else None
    return arch if isinstance(arch, str) and is_factory(arch) else None
