"""Samples as a model's inputs, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adder_runtime.data.opening import Notify, open_samples, print_note
from adder_runtime.data.samples import Indices, Samples, in_batches
from adder_runtime.errors import MissingSplitError
from adder_runtime.files import StrPath
from adder_runtime.signature import Arrays, Runnable


def read_ahead[Job, Done](read: Callable[[Job], Done], jobs: Iterable[Job], threads: int = 1) -> Iterator[Done]:
    """`map`, with the next results made on threads while the caller, free of the GIL, works on this one."""
    pool = ThreadPoolExecutor(threads)
    ahead: deque[Future[Done]] = deque()
    try:
        for job in jobs:
            ahead.append(pool.submit(read, job))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def batches(samples: Samples, model: Runnable, indices: Indices | None = None) -> Iterator[dict[str, NDArray[Any]]]:
    """The samples at `indices`, or all, as the model's inputs by name."""
    for chosen in in_batches(range(len(samples)) if indices is None else indices, samples.batch_size(model)):
        yield {spec.name: x for spec, x in zip(model.inputs, samples.feeds(chosen, [model])[0], strict=True)}


def real_inputs(model: Runnable, data: StrPath, batch: int, notify: Notify = print_note) -> Arrays:
    """One batch of `data`, for timing and self-checks. Samples repeat if there are too few."""
    try:
        samples = open_samples(data, "test", model, notify)
    except MissingSplitError:
        samples = open_samples(data, "train", model, notify)
    return samples.feeds(np.arange(batch) % len(samples), [model])[0]
