"""Writes torch-VERSION.pt2 with whichever PyTorch runs it."""

import torch
from torch import nn


class Sample(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv1d(2, 2, 3, padding=1).requires_grad_(False)
        self.layer.weight.copy_(torch.arange(12.0).view(2, 2, 3).cos())
        self.layer.bias.fill_(0.5)
        self.register_buffer("total", torch.ones(2))
        self.scale = torch.tensor([[2.0], [3.0]])

    def forward(self, x):
        y = self.layer(x).relu_() * self.scale
        y[..., 1:] = y[..., :-1].clamp(max=float("inf"))
        self.total.add_(y.sum((0, 2)))
        return y[y > 0], self.total * 1


if __name__ == "__main__":
    length = {2: torch.export.Dim("length", min=4, max=9)}
    program = torch.export.export(Sample(), (torch.ones(1, 2, 5),), dynamic_shapes=(length,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    torch.export.save(program, f"torch-{torch.__version__.rsplit('.', 1)[0]}.pt2")
