"""Library architectures go through ingot.capture unmodified, from one example."""

import pytest

from architectures import ARCHITECTURES, check_architecture

LIGHT = ("LlamaForCausalLM", "HubertModel")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in LIGHT else pytest.mark.full) for n in ARCHITECTURES]
)
def test_architecture(name, target):
    pytest.importorskip(ARCHITECTURES[name][0])
    check_architecture(name, target)
