"""One folder with all that a device, or an app on it, needs to run a model."""

from dataclasses import dataclass
from pathlib import Path

from adder_runtime.bundle.folder import CHECKSUMS, write_folder
from adder_runtime.bundle.self_check import choose_samples, record_requests
from adder_runtime.bundle.wheel import build_wheel
from adder_runtime.classifier import Classifier, classifies_pictures
from adder_runtime.data.opening import Notify, print_note
from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.progress import Progress, silent
from adder_runtime.session import Session
from adder_runtime.text import printable
from adder_runtime.toolchain import get_toolkit
from adder_runtime.toolchain.builds import CLASSIFIER_LIBRARY, LIBRARY, RUNNER, source_folder
from adder_runtime.toolchain.onnxruntime_packages import ONNXRUNTIME

MODEL = "model.onnx"
LABELS = "labels.txt"
SELF_CHECK = "self-check.bin"
CHECK_COMMAND = f"sha256sum -c {CHECKSUMS} && ./{RUNNER} {MODEL} --check {SELF_CHECK}"
C_COMMAND = "cc classify.c -L. -ladderctl_classifier -Wl,-rpath,'$ORIGIN' -o classify"

_SONAME = f"{ONNXRUNTIME}.1"  # what a Linux program that links ONNX Runtime asks the loader for
_CLASSIFIER_SOURCES = ("runner/adderctl_classifier.h", "runner/example/classify.c")
# What only some bundles hold.
_OPTIONAL = (LABELS, CLASSIFIER_LIBRARY, _SONAME, "adderctl-*.whl", *(Path(name).name for name in _CLASSIFIER_SOURCES))


@dataclass(frozen=True)
class Bundle:
    path: Path
    platform: str
    bytes: int
    files: dict[str, int]


def write_bundle(
    model: StrPath,
    platform: str,
    folder: Path,
    *,
    size: tuple[int, int] | None = None,
    data: StrPath | None = None,
    ndk: Path | None = None,
    aar: Path | None = None,
    progress: Progress = silent,
    notify: Notify = print_note,
) -> Bundle:
    """It replaces the files of an earlier bundle in `folder`, and never any other.

    The self-check runs samples of `data`, or else made-up inputs of `size`.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    session = Session(model)
    self_check = record_requests(session, choose_samples(session, data, size, notify))
    toolkit = get_toolkit(platform, progress, ndk, aar)
    files: dict[str, Path | bytes] = {
        MODEL: session.path,
        RUNNER: toolkit.runner,
        LIBRARY: toolkit.library,
        "adderctl.h": source_folder() / "include/adderctl.h",
        ONNXRUNTIME: toolkit.onnxruntime,
        **{f"onnxruntime-{path.name}": path for path in toolkit.onnxruntime_licences},
        SELF_CHECK: self_check,
    }
    if classifies_pictures(session):
        files[LABELS] = "".join(f"{printable(label)}\n" for label in Classifier(session).labels).encode()
        files[CLASSIFIER_LIBRARY] = toolkit.classifier_library
        files |= {Path(name).name: source_folder() / name for name in _CLASSIFIER_SOURCES}
    links, wheel = {}, None
    if platform.startswith("linux-"):
        links[_SONAME] = ONNXRUNTIME
        wheel, content = build_wheel(platform.removeprefix("linux-"), toolkit.library)
        files[wheel] = content
    files["README.txt"] = _readme(session, platform, LABELS in files, wheel).encode()
    for name, path in session.weight_files().items():
        if name in files or name == CHECKSUMS or "/" in name or "\\" in name or not name.isprintable():
            raise InputError(f"{session.path} keeps weights in {name}: save it with its weights inside")
        files[name] = path
    sizes = write_folder(folder, files, links=links, programs=[RUNNER], optional=_OPTIONAL)
    return Bundle(folder, platform, sum(sizes.values()), sizes)


def _readme(session: Session, platform: str, labels: bool, wheel: str | None) -> str:
    steps = {f"A model with all that it needs to run on {platform}. To check it there:": CHECK_COMMAND}
    if labels:
        steps["To label frames of any size, from files or from standard input (-):"] = f"./{RUNNER} {MODEL} FRAME.ppm"
        steps["To build the example of the C interface, adderctl_classifier.h:"] = C_COMMAND
    if wheel:
        steps["To use it from Python, with no compiler:"] = f"python3 -m venv env && env/bin/pip install ./{wheel}"
    tensors = [*(f"input {spec}" for spec in session.inputs), *(f"output {spec}" for spec in session.outputs)]
    own_api = f"With ONNX Runtime's own API, register {LIBRARY} (see adderctl.h) before opening {MODEL}. It has:"
    steps[own_api] = "\n    ".join(map(printable, tensors))
    paragraphs = [f"{text}\n\n    {command}" for text, command in steps.items()]
    return "\n\n".join([*paragraphs, f"{ONNXRUNTIME} is Microsoft's ONNX Runtime, under the licence beside it.\n"])
