"""Writing a bundle's files over an earlier bundle's, and over nothing else."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from adder_runtime.errors import InputError
from adder_runtime.files import atomic_output, file_sha256

CHECKSUMS = "SHA256SUMS"


def write_folder(
    folder: Path,
    files: Mapping[str, Path | bytes],
    *,
    links: Mapping[str, str],
    programs: Collection[str],
    optional: Collection[str],
) -> dict[str, int]:
    """Returns the size of each file. `links` are second names for some of them.

    `optional` are patterns for the files that an earlier bundle may have beyond these, which are removed.
    """
    outdated = _earlier_files(folder, [*files, *links], optional) - set(files)
    with ExitStack() as stack:  # nothing takes its place until everything is written; the checksums go last
        staged = {name: stack.enter_context(atomic_output(folder / name)) for name in [CHECKSUMS, *files]}
        for name, source in files.items():
            if isinstance(source, bytes):
                staged[name].write_bytes(source)
            else:
                shutil.copyfile(source, staged[name])
        for name in programs:
            staged[name].chmod(0o755)
        listed = {name: name for name in files} | dict(links)
        staged[CHECKSUMS].write_text("".join(f"{_checksum(staged[real], name)}\n" for name, real in listed.items()))
        sizes = {name: staged[name].stat().st_size for name in [*files, CHECKSUMS]}
    for name in outdated:
        (folder / name).unlink()
    for name, real in links.items():
        try:
            (folder / name).symlink_to(real)
        except PermissionError:  # a memory stick has no links
            shutil.copyfile(folder / real, folder / name)
    return sizes


def _earlier_files(folder: Path, names: Collection[str], optional: Collection[str]) -> set[str]:
    """Those that an earlier bundle wrote, and nobody changed. Any other file under one of `names` is refused."""
    checksums = folder / CHECKSUMS
    lines = checksums.read_text(errors="replace").splitlines() if checksums.is_file() else []
    known = {*names, *(path.name for pattern in optional for path in folder.glob(pattern))}
    intact = {name for name in known if _checksum(folder / name, name) in lines}
    foreign = [name for name in names if name not in intact and os.path.lexists(folder / name)]
    # Writing goes through a link, and would change a file outside the bundle.
    foreign += [name for name in [*intact, CHECKSUMS] if (folder / name).resolve().parent != folder.resolve()]
    listed = (line.partition("  ")[2] for line in lines)
    if any(name not in names and not any(fnmatchcase(name, pattern) for pattern in optional) for name in listed):
        foreign.append(CHECKSUMS)
    if foreign:
        raise InputError(f"{folder / foreign[0]} is not from an earlier bundle, or was changed: choose another folder")
    return intact


def _checksum(path: Path, name: str) -> str:
    return f"{file_sha256(path) if path.is_file() else None}  {name}"
