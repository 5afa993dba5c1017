import tracemalloc
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
from toys import write_colour_folders

from adder_runtime import CheckError, InputError, ModelInfo, Preprocess, open_dataset
from adder_runtime.data import ArrayDataset
from adder_runtime.evaluation import Score
from adder_runtime.validation import Thresholds, validate

INFO = ModelInfo(Preprocess((0,), (1,), (32, 32)), input_format="uint8-nhwc")


@dataclass
class Scripted:
    """Answers class 0, which is right, except for the pictures whose grey level is in `wrong`."""

    wrong: range = range(0)
    batches: int | None = None
    info: ModelInfo = INFO

    def run(self, batch):
        return np.eye(2)[np.isin(batch[:, 0, 0, 0], self.wrong).astype(int)]

    def run_batches(self, batches):
        return map(self.run, islice(batches, self.batches))


def validated(model, count=200, **options):
    pixels = np.broadcast_to((np.arange(count) % 200).astype(np.uint8).reshape(-1, 1, 1, 1), (count, 32, 32, 1))
    dataset = ArrayDataset(pixels=pixels, labels=np.zeros(count, np.int64), class_names=None)
    return validate(model, dataset, range(count), **options)[0]


def test_top1_and_top5_by_hand():
    score = Score(np.array([0, 4, 5, 6]))
    score.add(np.array([[6, 5, 4, 3, 2, 1, 0]] * 3), 3)
    score.add(np.zeros((1, 7, 1, 1)), 1)  # a collapsed model gets no credit for a tie
    assert (score.top1, score.top5) == (25, 50)


def test_agreement_and_drop_by_hand():
    result = validated(Scripted(range(0, 10)), reference=Scripted(range(8, 14)))
    assert (result.top1, result.reference_top1, result.drop, result.agreement) == (95, 97, 2, 94)


@pytest.mark.parametrize(
    ("count", "wrong", "thresholds", "passes"),
    [
        (2000, 2, Thresholds(), True),
        (2000, 3, Thresholds(), False),
        (50, 3, Thresholds(), True),
        (10, 8, Thresholds(), False),
        (50, 1, Thresholds(max_drop=1), False),
        (200, 0, Thresholds(max_drop=0, min_top1=100, min_agreement=100), True),
        (200, 1, Thresholds(min_top1=99.6), False),
        (200, 1, Thresholds(min_agreement=99.6), False),
    ],
)
def test_thresholds(count, wrong, thresholds, passes):
    assert validated(Scripted(range(wrong)), count, reference=Scripted(), thresholds=thresholds).passed == passes


def test_a_device_that_disagrees_fails_even_at_the_same_accuracy():
    result = validated(Scripted(range(5)), local=Scripted(range(5, 10)))
    assert (result.drop, result.local_agreement) == (0, 95) and "disagree on 10 of 200" in result.failures[0]


def test_a_reference_gets_pictures_at_its_own_size():
    class Small(Scripted):
        def run(self, batch):
            assert batch.shape[1:] == (4, 4, 3)
            return super().run(batch)

    small = ModelInfo(Preprocess((0,) * 3, (1,) * 3, (4, 4)), input_format="uint8-nhwc")
    assert validated(Scripted(), reference=Small(range(20), info=small)).reference_top1 == 90


def test_a_partial_run_is_no_result():
    with pytest.raises(InputError, match="64 of 200"):
        validated(Scripted(batches=2))


def test_nan_is_no_answer():
    with pytest.raises(CheckError, match="NaN"):
        Score(np.array([0])).add(np.array([[np.nan, 0]]), 1)


def test_ten_times_the_pictures_take_no_more_memory_than_their_answers(tmp_path):
    dataset = open_dataset(write_colour_folders(tmp_path, 30), "test")

    def peak(repeats):
        indices = np.tile(np.arange(len(dataset)), repeats)
        tracemalloc.start()
        validate(Scripted(), dataset, indices)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(10) - peak(1) < 100 * 9 * len(dataset)  # a fitted picture is 1,024 bytes
