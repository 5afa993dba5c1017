"""This installation of adderctl as a wheel for another machine, with the native library that was built for it."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from adder_runtime.toolchain.builds import GLIBC, LIBRARY, source_files, source_folder

PACKAGES = ("adder", "adder_cli", "adder_export", "adder_runtime")

_INSTALLERS_FILES = ("INSTALLER", "RECORD", "REQUESTED", "WHEEL", "direct_url.json", "uv_cache.json", "uv_build.json")


def build_wheel(machine: str, library: Path) -> tuple[str, bytes]:
    """The wheel's file name and content. The same installation always gives the same bytes."""
    installed = metadata.distribution("adderctl")
    stem, tag = f"adderctl-{installed.version}", f"py3-none-manylinux_{GLIBC[0]}_{GLIBC[1]}_{machine}"
    paths = dict(_package_files()) | {f"adder_runtime/{LIBRARY}": library}
    paths |= {f"adder_runtime/sources/{path.relative_to(source_folder())}": path for path in source_files()}
    for file in installed.files or ():
        if file.parts[0].endswith(".dist-info") and file.name not in _INSTALLERS_FILES:
            paths[str(file)] = Path(file.locate())
    members = {name: path.read_bytes() for name, path in paths.items()}
    described = f"Wheel-Version: 1.0\nGenerator: adderctl\nRoot-Is-Purelib: false\nTag: {tag}\n"
    members[f"{stem}.dist-info/WHEEL"] = described.encode()
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join([*(_record_line(*member) for member in members.items()), f"{record},,\n"]).encode()

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-{tag}.whl", content.getvalue()


def _package_files() -> Iterator[tuple[str, Path]]:
    for package in PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
                yield "/".join([package, *parts]), path


def _record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"
