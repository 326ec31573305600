"""Feeds a streamed library a hop at a time, and compares it with the model on the whole."""

import torch
from torch.utils._pytree import tree_leaves

from support import assert_same


def assert_close(got, want, scale):
    """`scale` is the least magnitude to measure errors by, for results that may cancel to 0."""
    for g, w in zip(tree_leaves(got), tree_leaves(want), strict=True):
        g = torch.as_tensor(g)
        assert g.shape == w.shape
        assert_same(*(torch.cat([x.flatten(), x.new_full([1], scale)]) for x in (g, w)))


def ports(library, side):
    return library.report["stream"][side]


def steps(library, inputs, hop, to_the_end=False):
    """What each streamed input has for that hop, and the other inputs as they are."""
    pieces = []
    for x, port in zip(inputs, ports(library, "inputs"), strict=True):
        if port:
            begin = hop * port["hop"]
            length = x.shape[port["axis"]] - begin if to_the_end else port["hop"]
            x = x.narrow(port["axis"], begin, length)
        pieces.append(x)
    return pieces


def count_hops(library, inputs):
    pairs = zip(inputs, ports(library, "inputs"), strict=True)
    return min(x.shape[port["axis"]] // port["hop"] for x, port in pairs if port)


def check_window(library, model, inputs, scale=0):
    """From a reset, each call must give what the model gives on the latest window."""
    library.reset()
    for hop in range(count_hops(library, inputs)):
        window = []
        for x, port in zip(inputs, ports(library, "inputs"), strict=True):
            if port:
                axis, length = port["axis"], port["window"]
                zeros = x.new_zeros(*x.shape[:axis], length, *x.shape[axis + 1 :])
                x = torch.cat([zeros, x], axis).narrow(axis, (hop + 1) * port["hop"], length)
            window.append(x.clone())
        assert_close(library(*steps(library, inputs, hop)), model(*window), scale)


def check_sequence(library, model, inputs, hops=None, scale=0):
    """The pieces, joined, must be the model's result, and come as soon as the report says.

    `finish` takes what `hops` leave. Gives the number of steps that it returned of each output.
    """
    hops = count_hops(library, inputs) if hops is None else hops
    want = tree_leaves(model(*(x.clone() for x in inputs)))
    calls = [tree_leaves(library(*steps(library, inputs, hop))) for hop in range(hops)]
    calls.append(tree_leaves(library.entries["finish"](*steps(library, inputs, hops, True))))
    held = []
    for k, port in enumerate(ports(library, "outputs")):
        pieces = [torch.as_tensor(call[k]) for call in calls]
        assert_close(torch.cat(pieces, port["axis"]), want[k], scale)
        lengths = [piece.shape[port["axis"]] for piece in pieces]
        started = [n for n in lengths[:-1] if n]
        assert all(n == port["hop"] for n in started[1:])
        held.append(lengths[-1])
    return held
