"""The datasets that can be asked for by name. Each is downloaded once, checked, and kept in the cache."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from adder_runtime.errors import InputError


@dataclass(frozen=True)
class Source:
    url: str
    sha256: dict[str, str]  # by file name


SOURCES = {
    "mnist": Source(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "cifar100": Source(
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
    ),
}


def cache_folder() -> Path:
    if chosen := os.environ.get("ADDERCTL_DATA"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 - Path's own raises for an unknown user
    import pooch

    return Path(pooch.os_cache("adderctl"))


def download(name: str, notify: Callable[[str], None]) -> Path:
    """Fetch a dataset into the cache. Its folder appears only when every file is checked and unpacked."""
    source, folder = SOURCES[name], cache_folder() / name
    mirror = os.environ.get("ADDERCTL_MIRROR")
    base_url = f"{mirror.rstrip('/')}/{name}" if mirror else source.url
    notify(f"Downloading {name} from {base_url} to {folder}, once")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".adderctl-", dir=folder.parent) as temporary:
        staged = Path(temporary, name)
        for file_name, sha256 in source.sha256.items():
            _fetch(f"{base_url}/{file_name}", sha256, staged / file_name)
        try:
            staged.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process, such as a second trainer, was quicker
                raise
    return folder


def _fetch(url: str, sha256: str, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    remedy = "Try again, or download the dataset yourself and pass its folder as --data."
    try:
        downloader = pooch.HTTPDownloader(chunk_size=2**18)
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
    except OSError as error:
        raise InputError(f"cannot download {url}: {error}\n{remedy}") from error
    except ValueError as error:
        raise InputError(f"{url} did not match its checksum, and was discarded.\n{remedy}") from error
    if path.name.endswith(".tar.gz"):
        shutil.unpack_archive(path, path.parent)  # the checksum vouches for the paths inside
        path.unlink()
