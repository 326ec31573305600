"""Attempts to make capture lie.

Each model must give eager's answer on new inputs, an error at capture, or a status at run time.
Each row says which, so that a refusal cannot stand in for something that should work.
"""

import copy
import ctypes
import functools
import itertools
import logging
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from support import assert_matches_eager

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")

LENGTH = ({0: Dim("n", min=1, max=40)},)
EXAMPLE = torch.tensor([1.5, -2.0, 3.25, 0.5])
NEW_VALUES = torch.tensor([-7.5, 2.0, 0.25, 9.0])
NEW_LENGTH = torch.tensor([1.5, -2.0, 3.25, 0.5, 4.0, -1.0, 2.5])


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x**3 / x.shape[0]


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x


@torch.jit.script
def scripted_helper(x):
    return x.view(1, x.size(0)) * torch.arange(x.size(0)) / float(x.size(0))


@functools.lru_cache
def cached_ramp(n):
    return torch.arange(n)


class WithAttribute(nn.Module):
    def __init__(self, step, kept=None):
        super().__init__()
        self.step, self.kept = step, kept

    def forward(self, x):
        return self.step(self, x)


def growing_cache(m, x):
    if m.kept is None or len(m.kept) < len(x):
        m.kept = torch.arange(len(x)) * 2.0
    return x + m.kept[: len(x)]


def cache_of_data(m, x):
    if m.kept is None:
        m.kept = x.mean()
    return x - m.kept


def counter(m, x):
    m.kept += 1
    return x * 2 if m.kept > 100 else x


def history(m, x):
    m.kept = x if m.kept is None else torch.cat([m.kept, x])
    return m.kept.sum()


def list_history(m, x):
    m.kept.append(x.sum())
    return sum(m.kept)


ELSEWHERE = {}


def global_cache(_, x):
    return x - ELSEWHERE.setdefault("mean", x.mean())


def alias_only_at_the_examples_size(x):
    grid = x[:, None].expand(-1, 2).clone()
    grid[:, 0].contiguous().zero_()
    return grid


def logs_its_size(x):
    message = f"length {x.shape[0]}"
    logging.getLogger(__name__).debug(message)
    print("length", len(x), x.shape)
    return x + 1


def log_of_text(m, x):
    m.kept.append("called")
    return x * len(m.kept)


def in_another_thread(x):
    with ThreadPoolExecutor() as pool:
        return pool.submit(torch.sin, x).result() + 1


FOLLOWED = {
    "float as a dtype": lambda x: torch.ones(int(x.shape[0] / 2), dtype=float),
    "int(x)": lambda x: x * int(x[0]),
    "float(x)": lambda x: x * float(x.sum()),
    "item": lambda x: x * (x.max().item() + 1) ** 2,
    "math.sqrt(size)": lambda x: x / math.sqrt(x.shape[0]),
    "math.log(item)": lambda x: x * math.log(x.abs().sum().item()),
    "tensor of tensors": lambda x: torch.tensor([x[0], x[-1]]),
    "written literal": lambda x: torch.tensor([1.0, 2.0]).add_(x[0]),
    ".data": lambda x: x.data * 2,
    "Parameter": lambda x: nn.Parameter(x * 2) + 1,
    "autograd function": Cube.apply,
    "autograd function that returns its input": lambda x: Identity.apply(x + 1) * 2,
    "scripted helper": scripted_helper,
    "logged size": logs_its_size,
    "range(size)": lambda x: sum(x[k] * k for k in range(x.shape[0])),
    "iteration": lambda x: sum(x),
    "numpy of a size": lambda x: x / np.sqrt(x.shape[0]),
    "numpy of a shape": lambda x: x.view(np.prod(x.shape), 1) * 2,
    "size as a key": lambda x: x + cached_ramp(x.shape[0])[-1],
    "if": lambda x: x + 1 if x[0] > 0 else x,
    "equal": lambda x: x + torch.equal(x[:4], EXAMPLE),
    "in": lambda x: x + (1.5 in x),
    "list index": lambda x: x * [3, 4, 5, 6][x[:4].argmin()],
    "counter": WithAttribute(counter, 99),
    "history": WithAttribute(history),
    "history in a list": WithAttribute(list_history, []),
    "global cache": WithAttribute(global_cache),
    "size of a selection": lambda x: x[x > 0] / x[x > 0].shape[0],
    "size of where": lambda x: x * torch.where(x > 0)[0].numel(),
    "copy": lambda x: copy.copy(x.shape[0]) * x,
    "growing cache": WithAttribute(growing_cache),
    "cache of data": WithAttribute(cache_of_data),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_gives_eagers_answer(name, target):
    library = ingot.compile(ingot.capture(FOLLOWED[name], [(EXAMPLE,)], LENGTH), target=target)
    model = FOLLOWED[name]
    model = model if isinstance(model, nn.Module) else lambda x: FOLLOWED[name](x)
    assert_matches_eager(library, model, [(NEW_VALUES,), (NEW_LENGTH,), (EXAMPLE,)])


# The model, an input that it serves, and one that it refuses.
GUARDED = {
    "tolist": (lambda x: x * sum(x.tolist()), NEW_VALUES, NEW_LENGTH),
    "split": (lambda x: x.split(2)[-1] * 1, NEW_VALUES, NEW_LENGTH),
    "squeeze": (lambda x: x.squeeze() * x.squeeze().dim(), NEW_LENGTH, torch.ones(1)),
    "size as text": (lambda x: x * int(str(x.shape[0])), NEW_VALUES, NEW_LENGTH),
    "Size.numel": (lambda x: x * x.shape.numel(), NEW_VALUES, NEW_LENGTH),
    "legacy constructor": (lambda x: torch.Tensor([x[0], 1]), NEW_LENGTH, NEW_VALUES),
    "math.erf": (lambda x: x * math.erf(x[0]), NEW_LENGTH, NEW_VALUES),
    "alias": (alias_only_at_the_examples_size, NEW_LENGTH, torch.ones(1)),
}


@pytest.mark.parametrize("name", GUARDED)
def test_gives_a_status(name, target):
    model, served, refused = GUARDED[name]
    library = ingot.compile(ingot.capture(model, [(EXAMPLE,)], LENGTH), target=target)
    assert_matches_eager(library, model, [(served,)])
    with pytest.raises(ingot.RunError, match=r"test_capture_honesty.py:\d+"):
        library(refused)


REFUSED = {
    "numpy": (lambda x: torch.from_numpy(x.numpy() * 2), r"honesty.py:\d+: numpy\(\)"),
    "asarray": (lambda x: x * np.asarray(x).sum(), "out of PyTorch"),
    "dlpack": (lambda x: torch.from_numpy(np.from_dlpack(x) * 2), "out of PyTorch"),
    "pointer": (lambda x: x * ctypes.c_float.from_address(x.data_ptr()).value, "out of PyTorch"),
    "capsule": (lambda x: torch.from_dlpack(torch.to_dlpack(x + 1)) * 2, "with other values"),
    "thread": (in_another_thread, "with other values"),
    "apply_": (lambda x: x.clone().apply_(abs), "out of PyTorch"),
    "Python's random": (lambda x: x * random.random(), "does not match the model"),
    "list of text": (WithAttribute(log_of_text, []), "kept changes from call to call"),
    "iterator": (
        WithAttribute(lambda m, x: x * next(m.kept), itertools.count()),
        "kept is a count",
    ),
    "knows it is traced": (lambda x: x + torch.compiler.is_compiling(), "does not match the model"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(name):
    model, message = REFUSED[name]
    with pytest.raises(ingot.CaptureError, match=message):
        ingot.capture(model, [(EXAMPLE,)], LENGTH)


def test_a_refusal_that_the_model_swallows_still_counts():
    def model(x):
        try:
            return torch.from_numpy(x.numpy())
        except Exception:
            return x

    with pytest.raises(ingot.CaptureError, match="out of PyTorch"):
        ingot.capture(model, [(EXAMPLE,)])
