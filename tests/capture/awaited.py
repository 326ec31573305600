"""Marks the tests that need capture to merge by Python's state. They run with --runxfail."""

import pytest

awaits_capture = pytest.mark.xfail(reason="capture merges by traces alone", run=False)
