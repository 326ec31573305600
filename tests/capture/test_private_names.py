"""PyTorch's private names: where Ingot keeps them, and what happens when one moves."""

import re
import sys

import pytest
import torch

import ingot
from ingot import private
from support import ROOT, run


def test_no_name_has_moved():
    assert private.MOVED == []


def test_only_one_module_mentions_them():
    mention = re.compile(r"\btorch(\.\w+)*\._[A-Za-z]|from torch\S* import _|\._(schema|op_dk|c)\b")
    files = (ROOT / "tools" / "python").rglob("*.py")
    assert [file.name for file in files if mention.search(file.read_text())] == ["private.py"]


def test_an_untested_version_gets_a_warning(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0a0+git")
    with pytest.warns(
        UserWarning, match="tested with PyTorch 2.9 to .* and this is 2.99"
    ) as caught:
        graph = ingot.capture(torch.relu, [(torch.ones(3),)])
    assert caught[0].filename == __file__
    assert ingot.compile(graph, target="reference")(-torch.ones(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("removal", "use", "message"),
    [
        (
            "torch._C._DisableTorchDispatch",
            "ingot.capture(torch.relu, [(torch.ones(3),)])",
            "CaptureError: PyTorch .* lacks torch._C._DisableTorchDispatch",
        ),
        pytest.param(
            "torch.jit._serialization.load",
            "ingot.capture(torch.relu, [(torch.ones(3),)]); ingot.private.load_script('m.pt')",
            "CaptureError: PyTorch .* no longer reads TorchScript. Run `python -m ingot convert`",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_name_that_is_gone_is_named(removal, use, message):
    script = f"import torch, ingot; del {removal}; {use}"
    assert re.search(message, run(sys.executable, "-c", script, status=1).stderr)
