import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from toys import write_colour_folders

from adder_runtime import CheckError, InputError, ModelInfo, Preprocess, open_dataset
from adder_runtime.data import ArrayDataset
from adder_runtime.data.seen import KEY, Seen
from adder_runtime.scoring.classes import Score
from adder_runtime.signature import Runnable, TensorSpec
from adder_runtime.validation import Thresholds, validate

INFO = ModelInfo(Preprocess((0,), (1,), (32, 32)), input_format="uint8-nhwc")


@dataclass
class Scripted(Runnable):
    """Answers class 0, which is right, except for the pictures whose grey level is in `wrong`."""

    wrong: range = range(0)
    info: ModelInfo = INFO
    sureness: float = 1
    path = "scripted"
    inputs = outputs = (TensorSpec("x", None, (None,)),)

    def run_all(self, batch):
        return [np.eye(2)[np.isin(batch[:, 0, 0, 0], self.wrong).astype(int)] * self.sureness]


def validated(model, count=200, **options):
    pixels = np.broadcast_to((np.arange(count) % 200).astype(np.uint8).reshape(-1, 1, 1, 1), (count, 32, 32, 1))
    dataset = ArrayDataset(pixels=pixels, labels=np.zeros(count, np.int64), class_names=None)
    return validate(model, dataset, range(count), **options)[0]


def test_top1_and_top5_by_hand():
    score = Score(np.array([0, 4, 5, 6]), 7)
    score.add(np.array([[6, 5, 4, 3, 2, 1, 0]] * 3))
    score.add(np.zeros((1, 7, 1, 1)))  # a collapsed model gets no credit for a tie
    assert score.figures == {"top1": 25, "top5": 50}


@pytest.mark.parametrize(
    ("answers", "right"), [([0.3, -2.0, 0.9], [1, 0, 1]), ([0.3, 0.0, 0.9], [0, 0, 1]), ([1, 0, 1], [1, 0, 1])]
)
def test_one_number_a_sample_is_read_alike_in_every_batch(answers, right):
    score = Score(np.array(right), 2)
    for answer in answers:
        score.add(np.array([answer]))
    assert score.value == 100


def test_agreement_and_drop_by_hand():
    result = validated(Scripted(range(0, 10)), reference=Scripted(range(8, 14)))
    assert (result.top1, result.reference_top1, result.drop, result.agreement) == (95, 97, 2, 94)


@pytest.mark.parametrize(
    ("count", "wrong", "thresholds", "passes"),
    [
        (2000, 2, Thresholds(), True),
        (2000, 3, Thresholds(), False),
        (200, 3, Thresholds(), True),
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
        def run_all(self, batch):
            assert batch.shape[1:] == (4, 4, 3)
            return super().run_all(batch)

    small = ModelInfo(Preprocess((0,) * 3, (1,) * 3, (4, 4)), input_format="uint8-nhwc")
    assert validated(Scripted(), reference=Small(range(20), info=small)).reference_top1 == 90


@pytest.mark.parametrize(("count", "wrong"), [(10, 0), (10, 1), (20, 3), (30, 4), (50, 0), (100, 2)])
def test_too_few_pictures_to_tell_do_not_pass(count, wrong):
    result = validated(Scripted(range(wrong), sureness=0.9), count, reference=Scripted())
    assert [failure.partition(":")[0] for failure in result.failures] == ["too few pictures to tell"]


def test_few_pictures_do_for_the_same_model_or_a_stated_limit():
    assert validated(Scripted(sureness=0.999), 10, reference=Scripted()).passed
    assert validated(Scripted(sureness=0.9), 10, reference=Scripted(), thresholds=Thresholds(max_drop=1)).passed
    assert validated(Scripted(sureness=0.9), 60, reference=Scripted()).passed


def test_what_a_model_trained_on_is_left_out_in_python_too():
    pixels = np.broadcast_to(np.arange(200, dtype=np.uint8).reshape(-1, 1, 1, 1), (200, 32, 32, 1))
    digests = ArrayDataset(pixels=pixels, labels=np.zeros(200, np.int64), class_names=None).digests()
    model = Scripted(range(150, 160), replace(INFO, provenance={KEY: Seen.of(digests[:150]).to_json()}))
    assert (validated(model).samples, validated(model).top1) == (50, 80)
    with pytest.raises(InputError, match="trained on all"):
        validated(model, 150)


def test_nan_is_no_answer():
    with pytest.raises(CheckError, match="NaN"):
        Score(np.array([0]), 2).add(np.array([[np.nan, 0]]))


def test_ten_times_the_pictures_take_no_more_memory_than_their_answers(tmp_path):
    dataset = open_dataset(write_colour_folders(tmp_path, 30, ["red", "blue"]), "test")

    def peak(repeats):
        indices = np.tile(np.arange(len(dataset)), repeats)
        tracemalloc.start()
        validate(Scripted(), dataset, indices)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(20) - peak(2) < 100 * 18 * len(dataset)  # a fitted picture is 1,024 bytes
