"""A probe reads what is there, and nothing that it has only memorised."""

import pytest
import torch

from circuitclaims.common.errors import InputError
from circuitclaims.measure import probe


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "written", [lambda y: y, torch.Tensor.long, lambda y: ["ab"[int(item)] for item in y]]
)
def test_classes_get_an_accuracy_and_a_control(written):
    x = torch.randn(800, 6)
    found = probe(x, written(x[:, 0] > x[:, 1]))
    assert found == {
        "accuracy": pytest.approx(1, abs=0.03),
        "shuffled_accuracy": pytest.approx(0.5, abs=0.1),
    }


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_numbers_get_the_error_that_their_noise_leaves(scale):
    x = torch.randn(4000, 6)
    found = probe(scale * x, 2 * x[:, :2] + 7 + torch.randn(4000, 2))
    expected = {"r2": 0.8, "mse": 1, "shuffled_r2": 0, "shuffled_mse": 5}
    assert found == pytest.approx(expected, rel=0.1, abs=0.02)


@pytest.mark.parametrize(
    "repeated",
    [
        lambda x: x,
        lambda x: x[:, None].expand(-1, 8, *x.shape[1:]),
        lambda x: x.repeat(8, *[1] * (x.ndim - 1)),
    ],
    ids=["once", "at each position", "as other examples"],
)
def test_noise_that_a_wide_probe_can_memorise_is_not_read(repeated):
    x, y = repeated(torch.randn(120, 300)), torch.randn(120)
    x = x * (1 + 1e-7 * torch.randn(x.shape))
    assert probe(x, repeated(y > 0))["accuracy"] < 0.75
    assert probe(x, repeated(y))["r2"] < 0.2


def test_prompts_of_different_lengths_leave_out_what_they_lack():
    x = torch.randn(100, 3, 4)
    x[::2, 2] = torch.nan
    numbers = [row[: 2 + i % 2, 0] for i, row in enumerate(x)]
    assert probe(x, numbers)["r2"] > 0.999
    assert probe(x, (x[..., 0] > 0).long().masked_fill(x[..., 0].isnan(), -100))["accuracy"] > 0.9


def test_the_control_keeps_what_the_position_alone_tells():
    positions = torch.arange(4).expand(100, 4)
    found = probe(torch.eye(4)[positions] + 0.01 * torch.randn(100, 4, 4), positions)
    assert found == {"accuracy": 1, "shuffled_accuracy": 1}


X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("activations", "targets", "message"),
    [
        (X[:19], X[:19, 0], "at least 20 whose activations differ; there are 19"),
        (X[:4].repeat(10, 1), X[:, 0], "there are 4"),
        (X, torch.arange(40), "too few examples for 40 classes.*as floats"),
        (X, torch.zeros(40, dtype=torch.long), "only one class"),
        (X, torch.ones(40), "all the same"),
        (X, X[:30, 0], "targets has 30 entries"),
        (X[:, :, None], X[:, 0], "Choose a position with at="),
        (X, X > 0, "as floats"),
        (X.log(), X[:, 0], "some activations are not finite"),
        (X[:, :, None, None], X, "activations must be"),
    ],
)
def test_bad_input_is_refused(activations, targets, message):
    with pytest.raises(InputError, match=message):
        probe(activations, targets)
