"""Learning from a teacher's softened predictions (Hinton et al., 2015)."""

from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from adder.training.recipes import Recipe


def distillation_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    temperature = recipe.teacher_temperature
    student, teacher = ((scores.float() / temperature).log_softmax(1) for scores in (logits, teacher_logits))
    # Softening shrinks the gradient by the temperature squared.
    soft = kl_div(student, teacher, reduction="batchmean", log_target=True) * temperature**2
    return recipe.teacher_weight * soft + (1 - recipe.teacher_weight) * cross_entropy(logits, labels)
