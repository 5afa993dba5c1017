from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from adder.training import RECIPES, Recipe, augment, batches
from adder.training.batches import TrainingBatches, evaluation_batches
from adder.training.losses import Outputs, RecipeLoss
from adder.training.recipes import choose_recipe
from adder_runtime.data import ArrayDataset
from adder_runtime.errors import InputError
from adder_runtime.preprocess import Preprocess

RAW = Preprocess((0,), (1 / 255,), (4, 4))


def numbered(count, side=4, kind=None):
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 1), dtype=np.uint8)
    return ArrayDataset(pixels=pixels, labels=np.arange(count), class_names=None, kind=kind)


def test_shift_reaches_every_offset_and_fills_with_black():
    pixels = np.zeros((400, 5, 7, 3), np.uint8)
    pixels[:, 2, 3] = 1, 2, 3
    moved = augment.shift(pixels, 2, np.random.default_rng(0))
    assert (moved.sum((1, 2)) == [1, 2, 3]).all()
    assert np.argwhere(moved.any((0, 3))).tolist() == [[row, column] for row in range(5) for column in range(1, 6)]


def test_flip_mirrors_about_half_from_left_to_right():
    pixels = numbered(200).pixels
    flipped = augment.flip(pixels, np.random.default_rng(0))
    same, mirrored = ((flipped == other).all((1, 2, 3)) for other in (pixels, pixels[:, :, ::-1]))
    assert (same ^ mirrored).all()
    assert 80 < mirrored.sum() < 120


def test_random_resize_takes_imagenets_areas_and_shapes():
    ramps = np.dstack([*np.mgrid[:256, :256], np.zeros((256, 256))]).astype(np.uint8)
    random, colour = np.random.default_rng(0), Preprocess((0,) * 3, (1,) * 3, (64, 64))
    crops = np.stack([augment.random_resize(Image.fromarray(ramps), colour, random) for _ in range(200)])
    height, width, _ = np.ptp(crops, axis=(1, 2)).T / 252
    assert 0.075 < (height * width).min() < 0.12 < 0.85 < (height * width).max() < 1.01
    assert 0.73 < (width / height).min() < 0.8 < 1.25 < (width / height).max() < 1.36
    assert augment.random_resize(Image.new("L", (500, 3)), colour, random).shape == (64, 64, 3)


def test_an_epoch_is_a_shuffle_that_the_processes_share_out():
    dataset = numbered(26)
    loader = TrainingBatches(dataset, RAW, Recipe(batch_size=8, shift=0, flip=False), seed=0)
    whole = list(loader.epoch(1))
    order = torch.cat([labels for _, labels in whole])
    assert len(order.unique()) == len(order) == 24
    np.testing.assert_array_equal(torch.cat([x for x, _ in whole])[:, 0], dataset.pixels[order, ..., 0])
    halves = zip(loader.epoch(1, 0, 2), loader.epoch(1, 1, 2), strict=True)
    assert torch.equal(torch.cat([labels for pair in halves for _, labels in pair]), order)
    assert not torch.equal(next(loader.epoch(2))[1], whole[0][1])


def test_cached_and_streamed_pictures_are_the_same(monkeypatch):
    dataset, cropping = numbered(130, side=9), replace(RAW, crop_fraction=0.8)
    kept = batches.cached(dataset, cropping)
    monkeypatch.setattr(batches, "MAX_CACHE_BYTES", 100)
    assert kept is not batches.cached(dataset, cropping) is dataset
    torch.testing.assert_close(
        *(list(evaluation_batches(data, cropping, 64)) for data in (kept, dataset)), rtol=0, atol=0
    )


def test_schedules():
    assert [RECIPES["addernet-cifar"].rate_at(epoch / 400) for epoch in (0, 200, 400)] == pytest.approx([0.1, 0.05, 0])
    rates = [RECIPES["adams-cifar"].rate_at(epoch / 240) for epoch in (0, 39, 40, 159, 160, 180, 210, 240)]
    assert rates == pytest.approx([0.01, 0.01, 0.1, 0.1, 0.01, 0.01, 0.005, 0])


@pytest.mark.parametrize(("kind", "flip"), [("cifar10", True), ("mnist", False), (None, False)])
def test_the_default_mirrors_only_where_that_keeps_the_class(kind, flip):
    assert choose_recipe("short", numbered(10, kind=kind), 32).flip == flip


def test_the_default_trains_with_muon_and_fine_tunes_with_sgd():
    recipes = [choose_recipe("short", numbered(10), 32, fine_tuning) for fine_tuning in (False, True)]
    assert [(recipe.optimizer, recipe.learning_rate) for recipe in recipes] == [("muon", 0.1), ("sgd", 0.01)]


def test_overrides_are_read_as_typed():
    changed = Recipe().override({"flip": "False", "k-range": "(-0.5, 0)", "weight_decay": " 1e-4", "epochs": "8"})
    assert changed == Recipe(flip=False, k_range=(-0.5, 0), weight_decay=1e-4, epochs=8)


@pytest.mark.parametrize(
    ("name", "value"),
    [("epoch", 1), ("epochs", "1.5"), ("epochs", 0), ("flip", "maybe"), ("k_range", "1"), ("learning_rate", "nan")],
)
def test_a_bad_override_is_named(name, value):
    with pytest.raises(InputError, match=name):
        Recipe().override({name: value})


def test_distillation_loss_worked_by_hand():
    # At temperature 2 the teacher says (3/4, 1/4) and the student (1/2, 1/2).
    teacher, recipe = torch.tensor([[2 * np.log(3), 0]]), Recipe(teacher_weight=0.25, teacher_temperature=2)
    loss = RecipeLoss(recipe)(Outputs(torch.zeros(1, 2)), torch.tensor([1]), Outputs(teacher))
    assert loss.item() == pytest.approx(0.25 * 4 * (0.75 * np.log(1.5) + 0.25 * np.log(0.5)) + 0.75 * np.log(2))


@pytest.mark.parametrize(
    ("pictures", "fast", "slow"),
    [(250, (6, 3, 5), (5, 2, 2)), (2934, (6, 3, 1), (5, 2, 1)), (9000, (5, 2, 1), (2, 1, 1))],
)
def test_a_slow_processor_makes_fewer_steps_from_a_pretrained_network(pictures, fast, slow):
    recipes = (choose_recipe("pretrained", numbered(pictures), 160, slow=each) for each in (False, True))
    assert [(recipe.epochs, recipe.cnn_epochs, recipe.passes) for recipe in recipes] == [fast, slow]
