"""--dump-to writes a model: it compiles to the same archive, and choices in it can be edited."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import ingot
from c_programs import COMPATIBILITY
from reference_models import MODELS
from support import ROOT, assert_same, export, run_ingot

EXAMPLE = ROOT / "examples" / "spoken_word"
FROM_FUSE_ON = ["fuse", "insert-clones", "plan-memory", "choose-tiles", "lower"]


def assert_dumps_reproduce(model, folder, passes, *flags):
    dumps = [f"--dump-after={name}" for name in passes]
    run_ingot("compile", model, "-o", folder, *flags, *dumps, "--dump-to", folder / "dumps")
    (archive,) = folder.glob("*.a")
    for dump in sorted((folder / "dumps").iterdir()):
        run_ingot("compile", dump, "-o", dump, *flags)
        assert (dump / archive.name).read_bytes() == archive.read_bytes(), dump.name


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "keyword_spotter" else pytest.mark.full)
        for name in MODELS
    ],
)
def test_reference_models(name, tmp_path):
    case, path = MODELS[name](), tmp_path / "model.ingot"
    ingot.capture(case.module, case.inputs[: case.examples], case.dynamic).save(path)
    assert_dumps_reproduce(path, tmp_path, FROM_FUSE_ON)


def test_flags_that_change_the_model(tmp_path):
    flags = ["--target=cortex-m4", "--quantize=int8-dynamic", "--int16-input=wave"]
    assert_dumps_reproduce(
        EXAMPLE / "words.pt2", tmp_path, ["simplify", "quantize", "restructure", "lower"], *flags
    )


def test_state(tmp_path):
    assert_dumps_reproduce(COMPATIBILITY / "state" / "decoder.ingot", tmp_path, FROM_FUSE_ON)


def test_dynamic_sizes_winograd_and_a_bound_input(tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Conv1d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv1d(32, 8, 1)
            )

        def forward(self, gain, x):
            y = self.layers(x * gain)[0].T
            return y[y[:, 0] > 0].softmax(0)

    sizes = (None, {2: torch.export.Dim("time", min=4, max=500)})
    ingot.capture(Gated(), [(torch.ones(1), torch.randn(1, 32, 200))], sizes).save(
        tmp_path / "m.ingot"
    )
    np.save(tmp_path / "gain.npy", np.float32([2]))
    flags = ["--target=x86-64-v3", "--full-winograd", f"--constant=gain={tmp_path / 'gain.npy'}"]
    assert_dumps_reproduce(tmp_path / "m.ingot", tmp_path, FROM_FUSE_ON, *flags)
    assert " sparse" in (tmp_path / "dumps" / "fuse" / "graph.txt").read_text()


class Edited:
    """Two convolutions, dumped for SSE after a pass, with one piece of the text replaced."""

    FLAGS = ["--target=x86-64"]

    def __init__(self, folder, after, pattern, replacement, file="graph.txt"):
        self.model = nn.Sequential(
            nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 12, 1)
        ).requires_grad_(False)
        self.x, self.dump = torch.randn(1, 8, 26, 26), folder / "dump"
        torch.export.save(export(self.model, (self.x,)), folder / "model.pt2")
        run_ingot(
            "inspect",
            folder / "model.pt2",
            *self.FLAGS,
            "--no-winograd",
            "--dump-after",
            after,
            "--dump-to",
            self.dump,
        )
        self.before = self.text("lower")
        text, count = re.subn(pattern, replacement, (self.dump / file).read_text(), count=1)
        assert count
        (self.dump / file).write_text(text)

    def text(self, after):
        return run_ingot("inspect", self.dump, *self.FLAGS, "--dump-after", after).stdout

    def result(self):
        return ingot.compile(self.dump, target="x86-64", guarded=True)(self.x)

    def assert_right(self):
        assert_same(self.result(), self.model(self.x))

    def refusal(self):
        return run_ingot("inspect", self.dump, *self.FLAGS, status=1).stderr


def test_forcing_an_algorithm(tmp_path):
    edited = Edited(tmp_path, "choose-algorithms", "algorithm direct", "algorithm winograd 4")
    assert "f32[6, 6, 8, 16]" in edited.text("restructure")  # the transformed weights
    edited.assert_right()


@pytest.mark.parametrize(("number", "parts"), [(21, "4, 3"), (3, "5, 5")])
def test_forcing_an_uneven_or_odd_tile(tmp_path, number, parts):
    forced = f"algorithm winograd {number}"
    edited = Edited(tmp_path, "choose-algorithms", "algorithm direct", forced)
    assert f"f32[{parts}, 8, 16]" in edited.text("restructure")
    edited.assert_right()


def test_forcing_weights_to_be_transformed_late(tmp_path):
    edited = Edited(tmp_path, "choose-algorithms", "algorithm direct", "algorithm late_winograd 4")
    assert re.search(r"f32\[6, 6, \d+, 8, \d+\] = contract", edited.text("restructure"))
    edited.assert_right()


def test_forcing_a_band(tmp_path):
    last = r"buffer( bands \[.*?\])?(?=.*\n  output)"
    edited = Edited(tmp_path, "fuse", last, "buffer bands [0, 0, 5, 0]")
    five_rows = r"bind %\d+ \$\d+ in \[0\.\.4\]"  # 24 rows make five bands
    assert re.search(five_rows, edited.text("lower")) and not re.search(five_rows, edited.before)
    edited.assert_right()


def test_forcing_a_tile(tmp_path):
    tile = r"(tile %\d+) .*  # axes .* summed"
    edited = Edited(tmp_path, "choose-tiles", tile, r"\1 vector_axis 2 lanes 2 row_axis 1 rows 7 #")
    assert "f32x2 = muladd" in edited.text("lower") and "f32x2" not in edited.before
    edited.assert_right()


def test_editing_the_loops(tmp_path):
    edited = Edited(tmp_path, "lower", "= max ", "= min ", "loops.txt")
    assert not torch.allclose(edited.result(), edited.model(edited.x), atol=1e-2)


@pytest.mark.parametrize(
    ("after", "pattern", "replacement", "file", "message"),
    [
        ("choose-algorithms", "direct", "winograd 5", "graph.txt", "is 21, 2, 3, 4 or 6"),
        ("choose-tiles", "lanes 4", "lanes 8", "graph.txt", "lanes must be a power of two up to 4"),
        ("choose-tiles", "lanes 4", "lane 4", "graph.txt", "expected a field of a tile"),
        ("lower", "lanes 4", "lanes 2", "graph.txt", "no longer lowers to the loops"),
        ("lower", "f32x4 = max", "f32 = max", "loops.txt", "the loops are not valid"),
        ("lower", "@body_0", "@other", "loops.txt", "need a function @body_0"),
        ("fuse", r"@0 (\S+) f32", r"@0 \1 f64", "graph.txt", "differs in type or shape"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(tmp_path, after, pattern, replacement, file, message):
    assert message in Edited(tmp_path, after, pattern, replacement, file).refusal()
