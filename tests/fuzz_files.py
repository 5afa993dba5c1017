"""A coverage-guided fuzzer for the parsers of dataset files and model metadata. It takes libFuzzer's options.

Each must give a result or an InputError. The first byte of an input chooses the parser.
"""

import inspect
import io
import json
import pickle
import pickletools
import struct
import sys
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

from adder_runtime import metadata as metadata_module
from adder_runtime import preprocess
from adder_runtime.data import arrays, cifar, inert_pickle, mnist
from adder_runtime.errors import InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.preprocess import PRESETS

PREPROCESS = PRESETS["digits"].preprocess
SEPARATOR = b"|-|"


def saved(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def read_with(reader, folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    dataset = reader(folder, "test")
    assert dataset.images([len(dataset) - 1], PREPROCESS).shape == (1, 8, 8, 1)
    assert 0 <= dataset.labels.min() <= dataset.labels.max() < dataset.num_classes


def cifar_binary(folder, data):
    read_with(cifar.read, folder, {"test_batch.bin": data})


def cifar_pickle(folder, data):
    read_with(cifar.read, folder, {"test_batch": data.replace(SEPARATOR, bytes(cifar.IMAGE_BYTES), 1)})


def idx(folder, data):
    images, _, labels = data.partition(SEPARATOR)
    read_with(mnist.read, folder, {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels})


def npz(folder, data):
    read_with(lambda _, split: arrays.ArrayFile(folder / "a.npz", split).pictures(), folder, {"a.npz": data})


def npz_members(folder, data):
    """Inside a sound archive, since a changed one rarely passes its checksum."""
    npz(folder, archive_of(data))


def archive_of(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in zip(("x", "y", "class_names"), data.split(SEPARATOR), strict=False):
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content)
    return buffer.getvalue()


def metadata(_, data):
    props = dict(line.partition("=")[::2] for line in data.decode("latin1").splitlines())
    info = ModelInfo.from_props(props)
    assert json.dumps(ModelInfo.from_props(info.to_props()).to_props()) == json.dumps(info.to_props())
    if info.preprocess:
        assert np.isfinite(info.preprocess.normalize(np.zeros((1, 1, 1, info.preprocess.channels), np.uint8))).all()


def seeds():
    batch = {b"data": np.zeros((1, cifar.IMAGE_BYTES), np.uint8), b"labels": [3]}
    members = SEPARATOR.join(map(saved, (np.ones((2, 2, 2, 3), np.float32), np.arange(2), np.array(["a", "b"]))))
    props = ModelInfo(PREPROCESS, ("a", "b"), provenance={"seed": 1}).to_props()
    return {
        cifar_binary: bytes(1 + cifar.IMAGE_BYTES),
        cifar_pickle: pickle.dumps(batch, 3).replace(bytes(cifar.IMAGE_BYTES), SEPARATOR),
        idx: struct.pack(">4I8x", 0x803, 2, 2, 2) + SEPARATOR + struct.pack(">2I2x", 0x801, 2),
        npz: archive_of(members),
        npz_members: members,
        metadata: "\n".join(map("=".join, props.items())).encode(),
    }


def instrument(*modules):
    """Function by function, since Atheris's import hook misses an editable install."""
    for module in modules:
        classes = [kind for _, kind in inspect.getmembers(module, inspect.isclass)]
        members = [
            getattr(member, "__func__", member) for owner in (module, *classes) for member in vars(owner).values()
        ]
        for function in dict.fromkeys(filter(inspect.isfunction, members)):
            if function.__module__ == module.__name__:
                atheris.instrument_func(function)


def main():
    instrument(arrays, cifar, inert_pickle, metadata_module, mnist, pickletools, preprocess)
    warnings.simplefilter("ignore")
    parsers = list(examples := seeds())
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "corpus").mkdir()
        for index, (parser, example) in enumerate(examples.items()):
            parser(root / parser.__name__, example)
            (root / "corpus" / parser.__name__).write_bytes(bytes([index]) + example)

        def try_one(data):
            parser = parsers[sum(data[:1]) % len(parsers)]
            with suppress(InputError):
                parser(root / parser.__name__, data[1:])

        atheris.Setup([*sys.argv, str(root / "corpus")], try_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
