"""`embedding_bag` with offsets, whose number and whose indices' vary."""

import pytest
import torch
from torch.export import Dim

import ingot
from support import assert_same


@pytest.mark.parametrize(("mode", "has_last"), [("sum", False), ("mean", False), ("mean", True)])
def test_empty_and_ragged_bags(mode, has_last, target):
    bag = torch.nn.EmbeddingBag(9, 20, mode=mode, include_last_offset=has_last)
    example = torch.randint(9, (7,)), torch.tensor([0, 2, 2, 7])
    sizes = {0: Dim("indices", max=30)}, {0: Dim("bags", min=2, max=9)}
    library = ingot.compile(ingot.capture(bag, [example], dynamic_shapes=sizes), target)
    for offsets, count in ([0, 0, 0], 0), ([0, 5, 5, 5, 9], 9), ([0, 1, 4], 4 if has_last else 11):
        inputs = torch.randint(9, (count,)), torch.tensor(offsets)
        assert_same(library(*inputs), bag(*inputs).detach())
