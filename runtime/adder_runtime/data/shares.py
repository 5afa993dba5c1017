"""Which samples serve for training, for calibration and for the test. No sample serves for training and the test.

Samples are told apart by their content, so the shares stay the same when files are moved, renamed or copied.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from adder_runtime.data.classes import match_names, refuse_other_kind
from adder_runtime.data.opening import Notify, open_dataset, open_labelled, open_samples, print_note
from adder_runtime.data.samples import Digests, Indices, Labels, Samples
from adder_runtime.data.seen import Mask, Seen
from adder_runtime.data.tensors import TensorDataset
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.files import StrPath
from adder_runtime.signature import Runnable

TEST_SHARE = 0.2
MOST_SET_ASIDE = 5000
SEARCHED_FOR_EACH = 50  # under a limit, so that a huge folder need not be read whole


@dataclass(frozen=True)
class Division:
    """`seen` is the record for a model that trains on `train`, whose samples have these `digests`."""

    train: Samples
    test: Samples | None
    digests: Digests
    seen: Seen


def open_for_training(
    data: StrPath, seen_before: Seen, test_share: float = TEST_SHARE, notify: Notify = print_note, raw: bool = False
) -> Division:
    """Both splits. Where the data has no test split, `test_share` of each class is set aside as one.

    `seen_before` is what the starting weights and the teacher trained on, which cannot be a test either.
    With `raw`, arrays are tensors even if they could be pictures.
    """
    train = open_labelled(data, "train", raw, notify)
    test = _test_beside(train, data, notify)
    if test is None:
        return _set_aside(train, seen_before, test_share)
    if train.class_names:
        test = match_names(test, train.class_names, "the training split")
    elif test.num_classes > train.num_classes:
        raise InputError(f"the test split has the label {test.num_classes - 1}, which the training split lacks")
    digests, test_digests = train.digests(), test.digests()
    # Copies that are in both splits get a filter of their own, which is exact however large the training set is.
    seen = seen_before.plus(digests) | Seen.of(np.intersect1d(digests, test_digests))
    test = _without(test, seen.holds(test_digests))
    return Division(train, test if len(test) else None, digests, seen)


def open_for_test(
    data: StrPath, models: Sequence[Runnable], limit: int | None = None, notify: Notify = print_note
) -> Samples:
    """At most `limit` test samples that none of the `models` trained on. The first model guides the reading."""
    seen = Seen.by(*(model.info.provenance for model in models))
    try:
        test = open_samples(data, "test", models[0], notify)
    except MissingSplitError:
        if (share := _share_set_aside(data, models[0], seen, limit, notify)) is None:
            raise
        return share
    unlabelled = test.split and not test.labelled  # as a competition's test is
    if unlabelled and (share := _share_set_aside(data, models[0], seen, limit, notify)):
        return share
    if seen:
        test = test.first(limit and SEARCHED_FOR_EACH * limit)
        return _unseen(test, seen.holds(test.digests())).first(limit)
    unknown = ("The model has no record of what it trained on, so all of this undivided data is scored.",)
    return replace(test.first(limit), notes=test.notes + (unknown if test.labelled and not test.split else ()))


def unseen_by(models: Sequence[Runnable], samples: Samples, indices: Indices | None) -> Indices | None:
    """`indices`, or all, without the samples that any of the `models` trained on."""
    if samples.screened or not (seen := Seen.by(*(model.info.provenance for model in models))):
        return indices
    chosen = np.asarray(range(len(samples)) if indices is None else indices, np.int64)
    trained_on = seen.holds((samples if indices is None else samples.subset(chosen)).digests())
    _refuse_if_all(samples, trained_on)
    return chosen[~trained_on]


def open_for_calibration(data: StrPath, model: Runnable, notify: Notify = print_note) -> Samples:
    """The training split, labelled or not, and without the share that training set aside as the test."""
    train, seen = open_samples(data, "train", model, notify), Seen.by(model.info.provenance)
    refuse_other_kind(train, model.info)
    if train.kind or not seen:
        return train
    train = train.first(MOST_SET_ASIDE)
    trained_on = seen.holds(train.digests())
    return train.subset(np.flatnonzero(trained_on)) if trained_on.mean() >= 0.5 else train


def _test_beside(train: Samples, data: StrPath, notify: Notify) -> Samples | None:
    """The test split, if there is one with labels, read as the same kind of data."""
    if not train.split:
        return None
    try:
        if not isinstance(train, TensorDataset):
            return open_dataset(data, "test", notify=notify)
        test = open_labelled(data, "test", True, notify)
    except MissingSplitError:
        return None
    assert isinstance(test, TensorDataset)
    if test.shapes != train.shapes:
        raise InputError(f"a sample of {test.source} is {test.sizes}, but one of {train.source} is {train.sizes}")
    return test


def _share_set_aside(data: StrPath, model: Runnable, seen: Seen, limit: int | None, notify: Notify) -> Samples | None:
    """The unseen part of a training split, if that is the very split that the model trained on."""
    try:
        train = open_samples(data, "train", model, notify) if seen else None
    except MissingSplitError:
        return None
    if train is None or not train.labelled:
        return None
    train = train.first(limit and SEARCHED_FOR_EACH * limit)
    trained_on = seen.holds(train.digests())
    return _unseen(train, trained_on).first(limit) if trained_on.any() and not trained_on.all() else None


def _unseen(test: Samples, trained_on: Mask) -> Samples:
    _refuse_if_all(test, trained_on)
    return replace(_without(test, trained_on), screened=True)


def _refuse_if_all(test: Samples, trained_on: Mask) -> None:
    if trained_on.all():
        raise InputError(
            f"the model trained on all that {test.source} holds, so a score would mislead: give other data"
        )


def _set_aside(whole: Samples, seen_before: Seen, share: float) -> Division:
    digests = whole.digests()
    aside = _share_of_each_class(digests, whole.labels, seen_before.holds(digests), share)
    seen = seen_before.plus(digests[~aside])
    train = whole.subset(np.flatnonzero(~aside))
    test = whole.subset(np.flatnonzero(aside & ~seen.holds(digests)))  # the very ones that open_for_test will find
    test = replace(test, source="set aside from each class, since the data has no test split", notes=())
    return Division(train, test if len(test) else None, digests[~aside], seen)


def _share_of_each_class(digests: Digests, labels: Labels, barred: Mask, share: float) -> Mask:
    """The lowest digests of each class, with all their copies. Each class keeps something to train on."""
    share = min(share, MOST_SET_ASIDE / len(digests))
    order = np.argsort(labels, kind="stable")
    chosen = [digests[:0]]
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if share else ():
        distinct = len(np.unique(digests[members]))
        count = min(max(round(share * distinct), 1), distinct - 1)
        # Apart and typed, since mypy takes minutes over nested indexing.
        is_barred: Mask = barred[members]
        allowed: Indices = members[~is_barred]
        candidates: Digests = digests[allowed]
        chosen.append(np.unique(candidates)[:count])
    return np.isin(digests, np.concatenate(chosen))


def _without[AnySamples: Samples](test: AnySamples, trained_on: Mask) -> AnySamples:
    if not trained_on.any():
        return test
    note = f"Left out of the test, having been trained on: {trained_on.sum():,} of {len(test):,}"
    return replace(test.subset(np.flatnonzero(~trained_on)), notes=(*test.notes, note))
