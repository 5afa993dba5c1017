import pytest
import torch

from adder.rounding import round_with_feedback


def problem(inputs, samples=2000):
    torch.manual_seed(0)
    x = torch.randn(samples, inputs).cumsum(1).relu() * torch.rand(inputs)
    return torch.randn(24, inputs), x.T.cov().reshape(inputs, inputs)


def cost(wanted, rounded, covariance):
    return (((wanted - rounded) @ covariance) * (wanted - rounded)).sum()


@pytest.mark.parametrize("inputs", [40, 150])
def test_feedback_and_then_descent_each_lower_the_outputs_error(inputs):
    wanted, covariance = problem(inputs)
    values = torch.tensor([-2, -0.5, 0.5, 2])
    plain = values[(wanted[..., None] - values).abs().argmin(-1)]
    fed, descended = (values[round_with_feedback(wanted, covariance, values, passes=n)[0]] for n in (0, 3))
    assert cost(wanted, descended, covariance) < cost(wanted, fed, covariance) < cost(wanted, plain, covariance) / 2


def test_weights_that_are_on_their_values_stay_there_whatever_their_scale():
    _, covariance = problem(100, samples=10)
    indices, scales = torch.randint(2, (24, 100)), torch.rand(24) + 0.1
    found, fitted = round_with_feedback(
        (2.0 * indices - 1) * scales[:, None], covariance, torch.tensor([-1.0, 1]), rescale=True
    )
    assert torch.equal(found, indices)
    assert torch.allclose(fitted, scales, rtol=1e-3)


def test_each_input_can_have_values_of_its_own_and_dead_inputs_round_plainly():
    values = torch.tensor([[0.0, 1, 2], [0, 10, 20]])
    found, scales = round_with_feedback(torch.tensor([[1.9, 1.9], [0.8, 12]]), torch.zeros(2, 2), values)
    assert (found.tolist(), scales.tolist()) == ([[2, 0], [1, 1]], [1, 1])
