"""Writes through views, to inputs and to buffers, against eager PyTorch."""

import pytest
import torch

import ingot
from fuzzer import ALIASING, fuzz
from support import assert_matches_eager, check, compile_model

SIZE = ({0: torch.export.Dim("n", min=1, max=8)},)


def test_random_views_and_writes(target, full):
    assert not "\n".join(fuzz(range(600 if full else 40), ALIASING, [target]))


def masked_write_to_expanded(x):
    mask = torch.tensor([[True, False, False], [False, False, True]])
    x.expand(2, 2, 3).masked_fill_(mask[:, None], 9.0)
    return x


def write_to_one_row_of_expanded(x):
    x.expand(4, 2, 3)[1].mul_(2)
    return x + 1


def pointwise_result_keeps_order(x):
    y = x.t() + 1
    y.t().reshape(-1).mul_(2)  # a view
    y.reshape(-1).mul_(3)  # a copy
    return y, y.as_strided((3,), (2,), 1)


def channels_last_survives(x):
    y = x.expand(2, 4, 2, 3).contiguous(memory_format=torch.channels_last)
    z = torch.relu(y) * 2
    z.contiguous(memory_format=torch.channels_last).add_(1)
    z.contiguous().add_(5)
    return z


def swap_through_a_copy(x):
    old = x[0].clone()
    x[0] = x[1]
    x[1] = old
    return x[0]


@pytest.mark.filterwarnings("ignore:Use of masked_fill_ on expanded")
@pytest.mark.parametrize(
    "model",
    [
        masked_write_to_expanded,
        write_to_one_row_of_expanded,
        pointwise_result_keeps_order,
        channels_last_survives,
        swap_through_a_copy,
    ],
)
def test_writes(model, target):
    check(model, (torch.randn(2, 3),), target=target, via="capture")


def test_buffer_written_through_a_view(target):
    class Ring(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("history", torch.zeros(3, 2))

        def forward(self, x):
            newest = self.history.t()[:, -1]
            self.history[:-1] = self.history[1:].clone()
            newest.copy_(x)
            return self.history.sum(0)

    check(Ring(), *[(torch.randn(2),) for _ in range(4)], target=target, via="capture")


def test_writes_in_branches_and_loops(target):
    def model(x):
        y = x * 1
        row = y[0]
        for i in range(x.size(0)):
            if bool(x[i, 0] > 0):
                y[i].add_(row.sum())
            else:
                x[i].neg_()
        return row, y

    inputs = [(torch.randn(4, 3),) for _ in range(3)]
    library = compile_model(torch.jit.script(model), inputs[:1], via="capture", target=target)
    assert_matches_eager(library, model, inputs)


def test_copy_that_is_an_alias_at_size_one_is_checked_only_if_that_shows(target):
    def hidden(x):
        return (x * 2).t().contiguous().add_(1)

    def shown(x):
        x.t().contiguous().add_(1)
        return x * 2

    several, one = (torch.randn(4, 3),), (torch.randn(1, 3),)
    check(hidden, several, one, target=target, via="capture", dynamic=SIZE)
    library = check(shown, several, target=target, via="capture", dynamic=SIZE)
    with pytest.raises(ingot.RunError, match="share memory"):
        library(*one)


def test_write_to_what_may_be_an_input(target):
    def model(x):
        y = x if bool(x.sum() > 0) else -x
        return y.add_(1)

    inputs = [(torch.ones(2),), (-torch.ones(2),)]
    check(model, *inputs, target=target, via="capture", examples=2)
