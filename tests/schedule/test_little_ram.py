"""Rings, carried sums, FFT stages, banded constants, overwriting, and the limits on RAM."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ingot
from networks import Apply, ram_of, ram_wanted
from support import ROOT, assert_matches_eager, assert_same, check, run_ingot


def chain(depth, width=8):
    layers = [nn.Conv1d(width, width, 3, padding=1) for _ in range(depth)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())])


def saved(model, x, folder, dynamic=None):
    ingot.capture(model.eval(), [(x,)], dynamic_shapes=dynamic).save(folder / "m.ingot")
    return folder / "m.ingot"


def schedule(path, *flags):
    return run_ingot("inspect", path, *flags, "--dump-after=plan-memory").stdout


def in_least_ram(path, target):
    least = ram_wanted(path, 1, f"--target={target}")
    library = ingot.compile(path, target=target, flags=[f"--ram-limit={least}"], guarded=True)
    assert ram_of(library) == least
    return library, schedule(path, f"--target={target}", f"--ram-limit={least}")


def instructions(path, *flags):
    shown = run_ingot("bench", path, "--target=cortex-m4", *flags).stdout
    return int(re.search(r"(\d+) instructions", shown)[1])


def test_a_deep_chain_needs_a_few_rows_for_each_layer_and_repeats_nothing(tmp_path):
    model, x = chain(10), torch.randn(1, 8, 1000)
    path = saved(model, x, tmp_path)
    limit = "--ram-limit=6kB"  # a whole layer takes 32 kB
    assert_same(ingot.compile(path, flags=[limit])(x), model(x))
    assert instructions(path, limit) < 1.2 * instructions(path, "--ram-limit=1MB")


RINGED = {
    "strides": lambda: nn.Sequential(
        nn.Conv1d(8, 16, 5, padding=2), nn.MaxPool1d(3, 2, 1), nn.Conv1d(16, 8, 4, 3, dilation=2)
    ),
    "skips": lambda: Apply(lambda x, a, b: b(y := a(x)) + y, chain(1), chain(3)),
    "a crop": lambda: Apply(lambda x, a, b: b(a(x)[..., 40:-9]), chain(2), chain(2)),
    "upsampling": lambda: nn.Sequential(chain(2), nn.Upsample(scale_factor=2), chain(2)),
}


@pytest.mark.parametrize("name", RINGED)
def test_rings_at_any_length(tmp_path, target, name):
    model, x = RINGED[name](), torch.randn(2, 8, 300)
    path = saved(model, x, tmp_path, ({2: torch.export.Dim("time", min=60, max=300)},))
    dump = tmp_path / "dump"
    flags = [f"--target={target}", "--ram-limit=1", "--dump-after=fuse", "--dump-to", dump]
    run_ingot("inspect", path, *flags)
    text = (dump / "graph.txt").read_text().replace(" band = ", " ring = ")
    (dump / "graph.txt").write_text(text)
    library = ingot.compile(dump, target=target, guarded=True)
    assert text.count(" ring = ") > 1 and ram_of(library) < x.nbytes / 4
    assert_matches_eager(library, model, [(x,), (x[..., :61].clone(),), (x[..., :62].clone(),)])


HEADS = {
    "mean": lambda: nn.AdaptiveAvgPool1d(1),
    "maximum": lambda: Apply(lambda x: x.amax(2).neg()),
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(8 * 501, 3), nn.Tanh()),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_sum_along_the_axis_is_carried(tmp_path, target, name):
    model, x = nn.Sequential(chain(2), HEADS[name]()), torch.randn(1, 8, 501)
    library, text = in_least_ram(saved(model, x, tmp_path), target)
    assert " carries " in text and ram_of(library) < 2000
    assert_same(library(x), model(x))


def test_a_long_carried_sum_stays_accurate(tmp_path):
    """Equal terms are the worst case for a running total."""
    model, x = Apply(lambda x, a: a(x).sum(2), chain(2)), torch.full((1, 8, 200000), 0.1)
    library, text = in_least_ram(saved(model, x, tmp_path), "native")
    assert " carries " in text
    assert_same(library(x), model.double()(x.double()).float())


def test_only_a_stored_sum_can_be_carried(tmp_path):
    path, dump = saved(chain(1), torch.randn(1, 8, 50), tmp_path), tmp_path / "dump"
    run_ingot("inspect", path, "--dump-after=fuse", "--dump-to", dump)
    text = (dump / "graph.txt").read_text()
    (dump / "graph.txt").write_text(
        re.sub(r"buffer[^=]* = (?!const)", "buffer carries [1] = ", text)
    )
    assert "only a sum" in run_ingot("inspect", dump, status=1).stderr


def test_a_result_overwrites_the_rows_that_have_been_read(tmp_path):
    """Each mean needs all of a layer, so no ring helps."""
    first, second = chain(1), chain(1)
    model = Apply(lambda x, a, b: (y := b((x := a(x)) - x.mean())).div(y.amax()), first, second)
    x = torch.randn(1, 8, 500)
    library, _ = in_least_ram(saved(model, x, tmp_path), "cortex-m4")
    assert ram_of(library) < 1.2 * x.nbytes
    assert_same(library(x), model(x))


def mel_bank(bins, bands):
    edges = 700 * (10 ** (torch.linspace(90, 2780, bands + 2)[:, None] / 2595) - 1)
    hertz = torch.linspace(0, 8000, bins)
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    return torch.minimum(rising, (edges[2:] - hertz) / (edges[2:] - edges[1:-1])).relu()


def log_mel(frame, bands):
    window, bank = torch.hann_window(frame), mel_bank(frame // 2 + 1, bands)

    def features(x):
        spectrum = torch.stft(x, frame, 160, window=window, center=False, return_complex=True)
        return (bank @ spectrum.abs().square() + 1e-3).log()

    return Apply(features)


def test_frames_and_spectra_are_never_stored_whole(tmp_path, target):
    model, x = log_mel(512, 40), torch.randn(2, 8000)
    library, text = in_least_ram(saved(model, x, tmp_path), target)
    assert "band = fft" in text and ram_of(library) < 10000
    assert_same(library(x), model(x))


def test_one_log_mel_frame_on_a_cortex_m4(tmp_path):
    """CMSIS-DSP takes 52,000 instructions, and the bank alone is 41 kB."""
    path = saved(log_mel(512, 40), torch.randn(512), tmp_path)
    memory = ingot.compile(path, target="cortex-m4").report["memory"]
    assert memory["arena_bytes"] < 4500 and memory["weight_bytes"] < 9000
    assert instructions(path) < 35000


@pytest.mark.parametrize("transposed", [False, True])
def test_a_banded_constant_can_be_forced(tmp_path, target, transposed):
    bank = mel_bank(65, 40)  # so narrow that some rows are empty
    bank[7, 50] = 1
    model = Apply(lambda x: (x.mT @ bank.T if transposed else bank @ x) + torch.tensor(1.0))
    x, dump = torch.randn(2, 65, 19), tmp_path / "dump"
    path = saved(model, x, tmp_path)
    run_ingot("inspect", path, "--dump-after=choose-algorithms", "--dump-to", dump)
    text = (dump / "graph.txt").read_text()
    (dump / "graph.txt").write_text(re.sub(r"algorithm \w+", "algorithm banded", text))
    library = ingot.compile(dump, target=target, guarded=True)
    assert library.report["memory"]["weight_bytes"] < bank.nbytes / 5
    assert_same(library(x), model(x))


def test_transforms_in_place():
    """Each radix first and later, and lengths that need the other routine."""

    def transforms(x):
        z = torch.complex(x[0], x[1])
        kinds = [(torch.fft.rfft, x), (torch.fft.fft, z), (torch.fft.ifft, z)]
        lengths = [2, 4, 14, 15, 18, 120]
        return [torch.view_as_real(fft(y[..., :n])) for n in lengths for fft, y in kinds]

    check(transforms, (torch.randn(2, 120),), target="cortex-m4")


def test_the_square_of_a_modulus_keeps_its_range_and_its_infinities(target):
    parts = torch.tensor([0, 1e-30, 1e-15, -3, 1e18, 1e30, torch.inf, -torch.inf, torch.nan])
    pairs = torch.cartesian_prod(parts, parts)
    power = lambda x: torch.view_as_complex(x).abs().square()
    got = check(power, (torch.randn(81, 2),), target=target)(pairs)
    torch.testing.assert_close(got, power(pairs), rtol=1e-6, atol=1e-37, equal_nan=True)


def test_the_example_needs_16_kb_unasked():
    words = ROOT / "examples" / "spoken_word" / "words.pt2"
    assert ram_of(ingot.compile(words, target="cortex-m4")) <= 16000


def test_bands_shrink_to_keep_the_scratch_in_the_first_arena():
    words, flags = ROOT / "examples" / "spoken_word" / "words.pt2", ["--arena", "a=8K", "b=64K"]
    assert ingot.compile(words, target="cortex-m7", flags=flags).report["arenas"][0]["has_scratch"]


def test_a_limit_that_the_usual_schedule_meets_changes_nothing(tmp_path):
    layers = [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)]
    path = saved(nn.Sequential(*layers), torch.randn(1, 32, 32, 32), tmp_path)
    usual = schedule(path, "--target=x86-64-v3")
    assert "sparse" in usual and schedule(path, "--target=x86-64-v3", "--ram-limit=1GB") == usual


def attention(x, a, b):
    return b(F.scaled_dot_product_attention(*a(x).chunk(3, -1)) + x)


@pytest.mark.parametrize("dynamic", [None, ({1: torch.export.Dim("time", min=2, max=40)},)])
def test_several_arenas(tmp_path, target, dynamic):
    model, x = Apply(attention, nn.Linear(16, 48), nn.Linear(16, 4)), torch.randn(1, 40, 16)
    path = saved(model, x, tmp_path, dynamic)
    flags = ["--arena", "near=64", "tight=3000", "--arena=far=64"]
    refusal = run_ingot("compile", path, "-o", tmp_path, f"--target={target}", *flags, status=1)
    least = int(re.search(r"needs (\d+) bytes in the arena far", refusal.stderr)[1])
    flags[-1] = f"--arena=far={least}"
    for guarded in (True, False):
        threads = 3 if target == "native" else 1
        library = ingot.compile(path, target=target, flags=flags, guarded=guarded, threads=threads)
        assert_matches_eager(library, model, [(x,)] + [(x[:, :7].clone(),)] * bool(dynamic))
    arenas = library.report["arenas"]
    assert [arena["name"] for arena in arenas] == ["near", "tight", "far"]
    assert all(arena["bytes"] <= arena["limit"] for arena in arenas) and arenas[1]["bytes"] > 64
    assert sum(arena["bytes"] for arena in arenas) == library.report["memory"]["arena_bytes"]


def test_what_is_read_most_goes_in_the_first_arena():
    """Two tensors of one size are live together. A product reads one of them 64 times."""
    weights = torch.randn(32, 64)

    def model(x):
        idle, busy = x.cumsum(0), x.cumsum(1)
        return (busy @ weights).cumsum(1), idle + busy

    flags = ["--arena", "fast=4096", "slow=1MB"]
    report = check(model, (torch.randn(32, 32),), target="cortex-m4", flags=flags).report
    (fast,) = [b for b in report["entries"][0]["buffers"] if b["arena"] == 0 and b["last_step"] > 2]
    product = next(i for i, step in enumerate(report["steps"]) if "matmul" in step["kernel"])
    assert fast["first_step"] == product - 1
