"""The 1,797 handwritten 8x8 digits (Alpaydin and Kaynak, UCI) that come with scikit-learn."""

import numpy as np

from adder_runtime.class_lists import DIGITS
from adder_runtime.data.dataset import ArrayDataset


def read(split: str) -> ArrayDataset:
    """Every fifth picture is a test picture."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    chosen = (np.arange(len(digits.target)) % 5 == 0) == (split == "test")
    pixels = np.rint(digits.images[chosen, ..., None] * (255 / 16)).astype(np.uint8)
    labels = digits.target[chosen].astype(np.int64)
    return ArrayDataset(pixels=pixels, labels=labels, class_names=DIGITS, kind="digits", split=split)
