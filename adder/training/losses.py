"""What training minimises. Any function of the same arguments can take the place of these."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, mse_loss

from adder.training.recipes import Recipe


@dataclass(frozen=True)
class Outputs:
    """A model's answer for a batch. `features` is its last feature map, where it has one that can be seen."""

    logits: Tensor
    features: Tensor | None = None


# The student's outputs, the labels, and the teacher's outputs if there is a teacher.
Loss = Callable[[Outputs, Tensor, Outputs | None], Tensor]


@dataclass(frozen=True)
class RecipeLoss:
    recipe: Recipe

    def __call__(self, student: Outputs, labels: Tensor, teacher: Outputs | None) -> Tensor:
        recipe = self.recipe
        loss = cross_entropy(student.logits, labels, label_smoothing=recipe.label_smoothing)
        if teacher is None:
            return loss
        # Hinton et al., 2015. Softening shrinks the gradient by the temperature squared.
        ours, theirs = ((side.logits / recipe.teacher_temperature).log_softmax(1) for side in (student, teacher))
        soft = kl_div(ours, theirs, reduction="batchmean", log_target=True) * recipe.teacher_temperature**2
        loss = recipe.teacher_weight * soft + (1 - recipe.teacher_weight) * loss
        if recipe.feature_weight and student.features is not None and teacher.features is not None:
            wanted = teacher.features.float()
            loss = loss + recipe.feature_weight * mse_loss(student.features.float(), wanted) / (wanted.var() + 1e-12)
        return loss
