"""The benchmark commands run and report what they should. Nothing here judges a time."""

import os
import sys

import pytest
import torch

from support import ROOT, require, run

sys.path.append(str(ROOT / "tools" / "benchmarks"))


def benchmark(cache, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "INGOT_PYTHON": sys.executable}
    return run(ROOT / "tools" / "benchmark", *arguments, env=environment)


def test_peers_are_timed_or_skipped(tmp_path):
    options = ["--peers", "ingot", "xnnpack", "executorch", "--rounds", 1]
    done = benchmark(
        tmp_path, "peers", "conv1x1_576to96x14x14", *options, "--chart", tmp_path / "c.svg"
    )
    header, _, row = (line.strip("| ").split(" | ") for line in done.stdout.splitlines()[:3])
    cells = dict(zip(header, row, strict=True))
    assert float(cells["Ingot, ms"]) > 0
    for peer, title in ("xnnpack", "XNNPACK"), ("executorch", "ExecuTorch"):
        assert f"skipping {peer}" in done.stderr or float(cells[f"{title}, ms"]) > 0
    assert "Ingot" in (tmp_path / "c.svg").read_text()


def test_a_wrong_output_is_not_timed():
    from worker import check_output

    want = torch.randn(100)
    assert check_output([want.numpy()], want, quantized=False) is None
    assert "off by" in check_output(want * 1.001, want, quantized=False)
    for wrong, quantized in (want * 1.1, False), (want * torch.nan, False), (want.flip(0), True):
        with pytest.raises(ValueError, match="wrong output"):
            check_output(wrong, want, quantized)


def test_a_section_of_the_manual_is_replaced_in_place(tmp_path):
    from report import write_section

    page = tmp_path / "page.md"
    page.write_text("# Title\n")
    for name, text in ("a", "old\n"), ("b", "kept\n"), ("a", "new\n"):
        write_section(page, name, text)
    assert page.read_text() == (
        "# Title\n\n<!-- begin a -->\nnew\n<!-- end a -->\n"
        "\n<!-- begin b -->\nkept\n<!-- end b -->\n"
    )


def test_inner_loops_are_found_and_modelled(tmp_path):
    from arm_loops import inner_loops, modelled_cycles, multiply_adds

    require("clang-19", "llvm-mca-19")
    body = "".join(f"fmla v{k}.4s, v30.4s, v31.s[0]\n" for k in range(16))
    (tmp_path / "k.s").write_text(f"f:\nmov x1, 0\n1:\n{body}subs x0, x0, 1\nb.ne 1b\nret\n")
    run("clang-19", "--target=aarch64-linux-gnu", "-c", "k.s", cwd=tmp_path)
    (loop,) = inner_loops(tmp_path / "k.o")
    assert (len(loop), multiply_adds(loop)) == (17, 64)
    assert modelled_cycles(loop, "neoverse-n1") == pytest.approx(8, abs=0.6)  # two pipelines


@pytest.mark.full
def test_a_streamed_wake_word_fits_a_small_core(tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    lines = benchmark(tmp_path, "streaming").stdout.replace(",", "").splitlines()
    rows = {tuple(row[:3]): row[3:] for row in (x.strip("| ").split(" | ") for x in lines)}
    for core, most in ("cortex-m4", 160_000), ("cortex-m3", 300_000):
        instructions, arena, state, _ = map(int, rows[core, "int8", "streamed"])
        assert instructions <= most and arena + state <= 12_000


def test_a_decoder_with_wrong_logits_is_not_timed():
    from decoder_worker import PROMPT, STEPS, measure

    class Table:
        def __init__(self, rows):
            self.rows = rows.numpy()

        def __call__(self, ids):
            return self.rows[ids[-1]]

        def reset(self):
            pass

    rows, ids = 5 * torch.randn(PROMPT + STEPS, 50), torch.arange(PROMPT + STEPS).numpy()
    want = rows[PROMPT - 1 :].numpy()
    assert set(measure(Table(rows), ids, want)) == {"prefill", "step"}
    with pytest.raises(ValueError, match="wrong logits"):
        measure(Table(rows.roll(1, 0)), ids, want)
