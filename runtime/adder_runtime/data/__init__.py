"""Pictures or raw tensors, with their labels, from a dataset's name, a folder or an .npz file."""

from adder_runtime.data.dataset import ArrayDataset, Dataset, FolderDataset
from adder_runtime.data.opening import NAMES, Split, open_dataset
from adder_runtime.data.samples import Samples
from adder_runtime.data.tensors import TensorDataset

__all__ = ["NAMES", "ArrayDataset", "Dataset", "FolderDataset", "Samples", "Split", "TensorDataset", "open_dataset"]
