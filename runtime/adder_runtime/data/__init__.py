"""Labelled pictures from a dataset's name, a folder or an .npz file."""

from adder_runtime.data.dataset import ArrayDataset, Dataset, FolderDataset
from adder_runtime.data.opening import NAMES, Split, open_dataset

__all__ = ["NAMES", "ArrayDataset", "Dataset", "FolderDataset", "Split", "open_dataset"]
