import contextlib
import os
import pickle
import struct

import numpy as np
import pytest
from dataset_files import LABELS, PLANES, write_cifar, write_mnist
from toys import write_picture

from adder_runtime import InputError, open_dataset
from adder_runtime.preprocess import PRESETS


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_in_every_layout(tmp_path, classes, protocol):
    write_cifar(tmp_path / "cifar-batches", classes, protocol)
    dataset = open_dataset(tmp_path, "test")
    assert (dataset.kind, dataset.labels.tolist(), dataset.num_classes) == (f"cifar{classes}", LABELS, classes)
    np.testing.assert_array_equal(dataset.pixels, PLANES.transpose(0, 2, 3, 1))
    assert len(open_dataset(tmp_path / "cifar-batches", "train")) == (40 if classes == 10 else 8)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist_where_torchvision_puts_it(tmp_path, suffix):
    write_mnist(tmp_path / "MNIST" / "raw", suffix=suffix)
    dataset = open_dataset(tmp_path, "test")
    assert (dataset.kind, dataset.labels.tolist()) == ("mnist", LABELS)
    np.testing.assert_array_equal(dataset.pixels[..., 0], PLANES[:, 0, :28, :28])


def test_fashion_mnist_is_known_by_its_content(tmp_path):
    dataset = open_dataset(write_mnist(tmp_path / "mnist", fashion=True), "test")
    assert dataset.kind == "fashion-mnist" and dataset.class_names[dataset.labels[0]] == "Ankle boot"


def test_the_real_mnist(real_data):
    dataset = open_dataset(real_data / "mnist", "test")
    assert np.bincount(dataset.labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert dataset.pixels.mean() / 255 == pytest.approx(0.1325, abs=1e-4)


def test_digits_are_divided_and_match_their_preset():
    train, test = open_dataset("digits", "train"), open_dataset("digits", "test")
    assert (len(train), len(test)) == (1437, 360)
    assert not {one.tobytes() for one in train.pixels} & {one.tobytes() for one in test.pixels}
    normalised = train.preset.preprocess.normalize(train.pixels)
    assert (normalised.mean(), normalised.std()) == pytest.approx((0, 1), abs=0.01)


def test_a_models_classes_choose_among_several_datasets(tmp_path):
    write_cifar(tmp_path / "cifar-10-batches-bin")
    write_mnist(tmp_path / "MNIST")
    assert open_dataset(tmp_path, "test", class_names=PRESETS["mnist"].class_names).kind == "mnist"
    with pytest.raises(InputError, match=r"several datasets.*MNIST.*cifar-10-batches-bin"):
        open_dataset(tmp_path, "test")


def test_the_users_own_data_is_not_passed_over_for_a_published_one(tmp_path):
    write_mnist(tmp_path / "MNIST")
    write_picture(tmp_path / "train" / "7" / "a.png")
    for class_names in (None, PRESETS["mnist"].class_names):
        with pytest.raises(InputError, match=r"several datasets.*/MNIST, .*/train"):
            open_dataset(tmp_path, "train", class_names=class_names)


def test_a_missing_batch_is_not_a_smaller_dataset(tmp_path):
    (write_cifar(tmp_path / "cifar") / "data_batch_3.bin").unlink()
    with pytest.raises(InputError, match="data_batch_3"):
        open_dataset(tmp_path, "train")


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": Payload(), b"labels": [0]}))
    with pytest.raises(InputError, match="may not run code"):
        open_dataset(tmp_path, "test")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_claim_memory(tmp_path):
    (tmp_path / "test_batch").write_bytes(b"\x80\x02}r" + struct.pack("<I", 2**27) + b".")
    with pytest.raises(InputError, match="objects that it does not hold"):
        open_dataset(tmp_path, "test")


def test_files_past_the_limit_are_refused_unread(tmp_path):
    os.truncate(write_cifar(tmp_path / "cifar") / "test_batch.bin", 3073 * 2**21)
    images = write_mnist(tmp_path / "mnist", suffix="") / "t10k-images-idx3-ubyte"
    images.write_bytes(struct.pack(">4I", 0x803, 2**31, 28, 28))
    for name in ("cifar", "mnist"):
        with pytest.raises(InputError, match="limit"):
            open_dataset(tmp_path / name, "test")


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_cifar(folder) / "test_batch.bin",
        lambda folder: write_cifar(folder, protocol=4) / "test_batch",
        lambda folder: write_mnist(folder) / "t10k-images-idx3-ubyte.gz",
        lambda folder: write_mnist(folder, suffix="") / "t10k-images-idx3-ubyte",
        lambda folder: write_mnist(folder, suffix="") / "t10k-labels-idx1-ubyte",
    ],
)
def test_damage_is_named_and_never_a_crash(tmp_path, write):
    path = write(tmp_path / "data")
    content = path.read_bytes()
    for length in (0, 3, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            open_dataset(path.parent, "test")
    rng = np.random.default_rng(0)
    for place in range(min(len(content), 160)):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        with contextlib.suppress(InputError):
            dataset = open_dataset(path.parent, "test")
            assert len(dataset.pixels) == len(dataset) and dataset.labels.max() < 10
