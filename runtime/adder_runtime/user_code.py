"""Importing a function that the user names, as `package.module:name` or `path/to/file.py:name`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

# Python knows a module by its name alone, so `b/net.py` would be taken for the `a/net.py` that came before it.
_folders: dict[str, Path] = {}


@contextlib.contextmanager
def imported(reference: str) -> Iterator[Callable[..., Any]]:
    """Inside the block, the code can import its neighbours: those of the file, or those in the current folder."""
    module, _, name = reference.rpartition(":")
    file = Path(module).expanduser().resolve(strict=True) if module.endswith(".py") else None
    folder = file.parent if file else Path.cwd()
    _forget_namesakes(folder)
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield getattr(_import_file(file) if file else import_module(module), name)
    finally:
        sys.path.remove(str(folder))
        _folders.update({new: folder for new in sys.modules.keys() - known if _holds(folder, new)})


def _holds(folder: Path, name: str) -> bool:
    module = sys.modules[name]
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())] if "." not in name else []
    return any(place and Path(place).parent == folder for place in places)


def _forget_namesakes(folder: Path) -> None:
    """Drop the modules that came from other folders and would hide one of this folder's."""
    for name, origin in list(_folders.items()):
        if origin != folder and ((folder / f"{name}.py").exists() or (folder / name).is_dir()):
            del _folders[name]
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]


def _import_file(file: Path) -> ModuleType:
    """Under its own name where that is free, so that its classes can be pickled."""
    if file.stem.isidentifier():
        usual = getattr(sys.modules[file.stem], "__spec__", None) if file.stem in sys.modules else find_spec(file.stem)
        if usual and usual.origin and Path(usual.origin).resolve() == file:
            return import_module(file.stem)
    spec = spec_from_file_location(str(file.with_suffix("")).replace(".", "_"), file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
