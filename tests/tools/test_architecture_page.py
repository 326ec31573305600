"""docs/architecture.md shows what the compiler prints. INGOT_UPDATE_EXPECTED=1 rewrites that."""

import os
import re

from support import ROOT, run_ingot

PAGE = ROOT / "docs" / "architecture.md"


def test_the_matmul(tmp_path):
    page, model = PAGE.read_text(), tmp_path / "matmul.ir"
    model.write_text(re.search(r"^stage calls\n.*?^}\n", page, re.M | re.S)[0])

    def block(match):
        text = run_ingot("inspect", model, "--target=x86-64-v3", "--dump-after", match[2]).stdout
        function = re.search(r"^function .*?^}\n", text, re.M | re.S)[0]
        return f"{match[1]}{function}```"

    fresh, count = re.subn(
        r"^(After `([\w-]+)`[^`]*(?:`[^`]+`[^`]+)*```text\n).*?```", block, page, flags=re.M | re.S
    )
    if os.environ.get("INGOT_UPDATE_EXPECTED"):
        PAGE.write_text(fresh)
    assert count == 3 and fresh == PAGE.read_text()


def names_in_table(heading):
    rows = re.search(rf"^\| {heading} \|.*?\n\n", PAGE.read_text(), re.M | re.S)[0]
    return [
        name for row in rows.splitlines() for name in re.findall("`(.*?)`", row.partition(" | ")[0])
    ]


def test_the_layers_are_those_that_lint_checks():
    layers = re.search(r"layers=\((.*?)\)", (ROOT / "tools" / "lint").read_text(), re.S)[1]
    assert names_in_table("Layer") == layers.split()


def test_every_pass_is_listed():
    dumps = run_ingot(
        "inspect", ROOT / "tests" / "compatibility" / "stream.ir", "--dump-after=all"
    ).stdout
    assert sorted(names_in_table("Pass")) == sorted(re.findall("^# after (.*)", dumps, re.M))
