"""Options and fixtures shared by every Python test.

`--target T` picks the CPU that tests compile for, and `--full` adds the long tests.
The compiler is $INGOT, or else the one in build/bin.
"""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = str(ROOT / "tools" / "python")

# Set in the environment, so that the programs that tests start inherit them.
os.environ["INGOT"] = os.path.abspath(os.environ.get("INGOT", ROOT / "build" / "bin" / "ingot"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE, os.environ.get("PYTHONPATH")]))
os.environ["OMP_NUM_THREADS"] = "1"
sys.path.insert(0, PACKAGE)
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--target", default="native", help="a name from `ingot targets`, or reference")
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_configure(config):
    import torch

    torch.set_num_threads(1)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        long = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if not item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=long)


def fail_if_something_is_missing(report):
    """In CI everything is installed, so only the machine's own CPU excuses a test."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if not re.search(r"\b(CPU|host)\b", reason):
            report.outcome, report.longrepr = "failed", f"{reason}, and CI may not skip it"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_something_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_something_is_missing((yield))


@pytest.fixture(scope="session")
def target(request):
    return request.config.getoption("--target")


@pytest.fixture(scope="session")
def full(request):
    """For sweeps that run a slice by default and everything under --full."""
    return request.config.getoption("--full")


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
