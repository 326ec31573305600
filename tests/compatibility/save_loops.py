"""Wrote loops.ingot, which every later release must compile and run as this model.

It has a loop, a list that grows and is returned, a caught exception, a store into an argument, and
state that starts as None and changes its size.
"""

import torch
from torch.export import Dim


class Program(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.recent, self.calls = None, 0

    def forward(self, batch, index):
        x = batch["x"]
        self.recent = x if self.recent is None else torch.cat([self.recent, x])[-6:]
        self.calls += 1
        totals = []
        for row in x:
            if row[0] > 0:
                totals.append(row * self.calls)
        try:
            batch["chosen"] = x[index] * 1
        except IndexError:
            batch["chosen"] = self.recent.sum(0)
        return totals


if __name__ == "__main__":
    import ingot

    example = {"x": torch.arange(6.0).view(3, 2).sin()}, torch.tensor(1)
    dynamic = {"x": {0: Dim("rows", min=1, max=8)}}, None
    ingot.capture(Program(), [example], dynamic).save("loops.ingot")
