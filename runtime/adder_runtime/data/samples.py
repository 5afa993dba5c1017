"""What all data has in common: samples that can be fed to a model, with what it should answer."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adder_runtime.signature import Arrays, Runnable

Labels = NDArray[np.int64]
Digests = NDArray[np.uint64]
Indices = Sequence[int] | NDArray[np.int64]

BATCH_VALUES = 3 * 32 * 32 * 32  # enough to hide Python's overhead, and few enough that activations stay in cache


class Rows(Protocol):
    """An array with a row for each sample, which need not be in memory. `shape` is one row's."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, indices: Indices) -> NDArray[Any]: ...

    def subset(self, indices: Indices) -> Rows: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Samples(ABC):
    """`labels` are classes, and all 0 unless `labelled`. `class_names` is None where the data has only numbers.

    `targets` are what a model should give, of any shape. `kind` is a well-known dataset's key in PRESETS.
    `split` is None for data that is not divided into training and test samples. `source` says where the samples come
    from, and `notes` what else the user should know.
    """

    labels: Labels
    class_names: tuple[str, ...] | None
    labelled: bool = True
    targets: Rows | None = None
    kind: str | None = None
    split: str | None = None
    source: str = "the data"
    notes: tuple[str, ...] = ()
    screened: bool = False  # for what the models trained on
    places: Labels | None = None  # of a subset's samples, in the whole

    noun = "samples"

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def num_classes(self) -> int:
        return len(self.class_names) if self.class_names else int(self.labels.max()) + 1

    @abstractmethod
    def feeds(self, indices: Indices, models: Sequence[Runnable]) -> list[Arrays]:
        """These samples as each model's inputs, read once."""

    @abstractmethod
    def batch_size(self, model: Runnable) -> int:
        """How many samples to feed at a time."""

    def reading_threads(self, batch_size: int) -> int:
        """How many batches to read at once."""
        return 1

    @abstractmethod
    def digests(self) -> Digests:
        """For each sample, a number that depends only on its content."""

    @abstractmethod
    def picture(self, index: int) -> Image.Image:
        """One sample for people to look at, in mode L or RGB."""

    def pictures(self, indices: Indices) -> list[Image.Image]:
        """Several at once, which can be far quicker."""
        return [self.picture(index) for index in indices]

    def shown(self, indices: Indices, model: Runnable) -> NDArray[Any]:
        """The model's first input, in the form that suits a report."""
        return self.feeds(indices, [model])[0][0]

    def expected(self, indices: Indices, model: Runnable) -> NDArray[Any] | None:
        """What the model should give for these samples, if that is known."""
        if self.targets is not None:
            return self.targets.read(indices)
        return self.labels[np.asarray(indices)] if self.labelled else None

    def subset(self, indices: Indices) -> Self:
        """These samples as a dataset."""
        chosen = np.asarray(indices, np.int64)
        return replace(
            self,
            labels=self.labels[chosen],
            targets=None if self.targets is None else self.targets.subset(chosen),
            places=chosen if self.places is None else self.places[chosen],
            **self._inputs_of(chosen),
        )

    @abstractmethod
    def _inputs_of(self, chosen: Labels) -> dict[str, Any]:
        """The fields that hold the inputs, for a subset."""

    def sample(self, limit: int | None) -> Indices:
        """At most `limit` indices, the same each time. Users' data is often sorted by class; the well-known is not."""
        if limit is None or limit >= len(self):
            return range(len(self))
        if self.kind:
            return range(limit)
        return np.sort(np.random.default_rng(0).choice(len(self), limit, replace=False))

    def first(self, limit: int | None) -> Self:
        """The `sample` as a dataset."""
        return self if limit is None or limit >= len(self) else self.subset(self.sample(limit))

    def describe(self, index: int) -> str:
        """How a user would find this sample."""
        return f"#{index if self.places is None else self.places[index]}"


def in_batches(indices: Indices, size: int) -> Iterator[Labels]:
    for start in range(0, len(indices), size):
        yield np.asarray(indices[start : start + size], np.int64)


def digest(*arrays: NDArray[Any]) -> int:
    content = hashlib.sha256()
    for array in arrays:
        content.update(np.ascontiguousarray(array).data)
    return int.from_bytes(content.digest()[:8], "little")
