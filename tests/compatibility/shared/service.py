"""Loads the folder given as the argument, which holds stream.ir as a shared object."""

import sys

import numpy as np

import ingot

x, bias, row = np.array([1, 2, 3], "f"), np.ones(3, "f"), np.array([2])
with ingot.load(sys.argv[1], name="stream", threads=2) as library:
    assert [port.name for port in library.inputs] == ["x", "bias", "row"]
    assert library.report["name"] == "stream"
    assert library(x, bias, row).tolist() == [4, 7, 10]
    assert library.entries["peek"](0.5).tolist() == [16.5, 6.5]
    library.reset()
    assert library.entries["peek"](0.0).tolist() == [10, 0]
    try:
        library(x, bias, np.array([4]))
    except ingot.RunError:
        print("refused")
