"""--stream, from Python and from C: windows and sequences against eager on the whole signal."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot
from c_programs import PROGRAMS, link
from onnx_files import exported
from stream import stream_fuzzer
from stream.stream_checks import check_sequence, check_window
from stream_models import STREAMS, Chain, LogMel
from support import assert_same, export, run, run_ingot

TIME = Dim("time", max=64)


def sequence(model, x, hop, target="reference", axis=-1, **options):
    graph = ingot.capture(model, [(x,)], ({axis % x.dim(): TIME},))
    return ingot.compile(graph, target, flags=["--stream", f"x:{axis}={hop}"], **options)


def window(model, x, hop, target="reference", flags=(), **options):
    flags = ["--stream", f"x:-1={hop}", *flags]
    return ingot.compile(ingot.capture(model, [(x,)]), target, flags=flags, **options)


def frozen(*layers):
    return Chain(*layers).eval().requires_grad_(False)


def check_case(name, target):
    case = STREAMS[name]()
    library = ingot.compile(case.capture(), target, flags=case.flags())
    hops = case.shape[case.axis] // case.hop
    if case.delay is None:
        assert library.report["stream"]["reused"] > case.reused
        for count in (hops + 9, 3):
            check_window(library, case.module, [case.signal(count * case.hop)])
        return
    assert library.report["stream"]["outputs"][0]["delay"] == case.delay
    past_the_bound = case.signal(5 * hops * case.hop)
    assert check_sequence(library, case.module, [past_the_bound]) == [case.delay]
    check_sequence(library, case.module, [case.signal((hops + 1) * case.hop - 1)])


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_matches_the_whole(name, target):
    check_case(name, target)


@pytest.mark.full
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-m4"])
@pytest.mark.parametrize("name", STREAMS)
def test_on_arm(name, cpu):
    check_case(name, cpu)


def test_random_streams(full):
    hard = [219, 804, 1023, 1381, 1527]  # at the edges of short signals
    for seed in range(2000) if full else [*range(16), *hard]:
        try:
            stream_fuzzer.check(seed)
        except Exception as error:
            raise AssertionError(f"seed {seed} of stream_fuzzer.py") from error


@pytest.mark.parametrize("is_window", [True, False])
def test_a_million_hops(tmp_path, is_window):
    first, second = nn.Conv1d(1, 8, 4, 2, 1), nn.Conv1d(8, 8, 3, padding=7, dilation=7)
    cell = nn.GRU(8, 2).requires_grad_(False)
    layers = frozen(first, nn.Tanh(), second)

    def model(x):
        y = layers(x)
        return {"y": y.mean(2) if is_window else cell(y.permute(2, 0, 1))[0].permute(1, 2, 0)}

    dynamic = None if is_window else ({2: TIME},)
    ingot.capture(model, [(torch.randn(1, 1, 64),)], dynamic).save(tmp_path / "model.ingot")
    run_ingot("compile", tmp_path / "model.ingot", "--stream", "x:2=2", "-o", tmp_path)
    period = torch.randn(1, 1, 250)
    period[..., 100] = 1e6  # what a running sum would never quite lose again
    period.numpy().tofile(tmp_path / "in")
    run(*link(tmp_path, "native", PROGRAMS / "million_hops.c"), cwd=tmp_path)
    got = torch.tensor(np.fromfile(tmp_path / "out", np.float32)).reshape(125, -1)
    if is_window:
        assert_same(got[-1], model(period[..., -64:])["y"][0])
    else:
        assert_same(got.T, model(period.repeat(1, 1, 10))["y"][0, :, 1000 - 8 : 1125 - 8])


def test_finish_takes_a_whole_hop_or_a_whole_signal(target):
    model = frozen(nn.Conv1d(2, 3, 5, padding=2), nn.ConvTranspose1d(3, 1, 4, 2, 1))
    library = sequence(model, torch.randn(1, 2, 20), 4, target)
    for length, hops in [(12, 2), (3, 0), (4, 0), (4, 1)]:
        check_sequence(library, model, [torch.randn(1, 2, length)], hops)
    with pytest.raises(ingot.RunError):
        library.entries["finish"](torch.randn(1, 2, 5))


def test_a_signal_that_is_too_short_can_go_on(target):
    model, x = frozen(nn.Conv1d(1, 1, 7)), torch.randn(1, 1, 9)
    library = sequence(model, torch.randn(1, 1, 20), 4, target)
    assert library(x[..., :4]).numel() == 0
    with pytest.raises(ingot.RunError, match="too short.* at least 7"):
        library.entries["finish"](x[..., 4:6])
    assert_same(
        torch.cat([library(x[..., 4:8]), library.entries["finish"](x[..., 8:])], 2), model(x)
    )


def test_padding_for_all_layers_at_once_costs_no_delay():
    layers = frozen(*(nn.Conv1d(4, 4, 2, dilation=2**n) for n in range(4)))
    model = lambda x: layers(F.pad(x, (15, 0)))
    library = sequence(model, torch.randn(1, 4, 20), 1)
    assert check_sequence(library, model, [torch.randn(1, 4, 40)]) == [0]


def test_the_last_step_as_padding_behind_a_delay():
    conv = frozen(nn.Conv1d(1, 1, 4))
    model = lambda x: torch.cat([conv(x), conv(x)[..., -1:]], 2)
    check_sequence(sequence(model, torch.randn(1, 1, 20), 1), model, [torch.randn(1, 1, 9)])


def test_noise_is_drawn_once_for_each_step(target):
    def model(x):
        noise = torch.randn_like(x)
        return torch.cat([noise[..., 5:], noise[..., :-5]])

    library, x = sequence(model, torch.randn(1, 20), 2, target), torch.zeros(1, 2)
    later, earlier = torch.cat([library(x) for _ in range(30)] + [library.entries["finish"](x)], 1)
    assert len(later.unique()) == 57 and torch.equal(later[:-5], earlier[5:])


def appended(x):
    state, outputs = torch.zeros(1, 3), []
    for column in x.unbind(2):
        state = (0.9 * state.roll(1, 1) + column).tanh()
        outputs.append(state)
    return torch.stack(outputs, 2)


def stored(x):
    level, smooth = x[..., 0], torch.empty_like(x)
    for t in range(x.shape[2]):
        level = 0.9 * level + 0.1 * x[..., t]
        smooth[..., t] = level
    return x / (1 + smooth.abs())


@pytest.mark.parametrize("model", [appended, stored])
def test_a_python_loop_over_time(model, target):
    library = sequence(model, torch.randn(1, 3, 20), 2, target)
    assert check_sequence(library, model, [torch.randn(1, 3, 150)]) == [0]
    check_sequence(library, model, [torch.randn(1, 3, 3)])


def test_an_index_is_checked_in_its_own_hop(target):
    table, conv = nn.Embedding(5, 3).requires_grad_(False), frozen(nn.Conv1d(3, 2, 3, padding=1))
    model = lambda x: conv(table(x).transpose(1, 2))
    library = sequence(model, torch.randint(5, (1, 20)), 2, target)
    check_sequence(library, model, [torch.randint(5, (1, 11))])
    with pytest.raises(ingot.RunError, match="index"):
        library(torch.tensor([[1, 5]]))


def test_other_inputs_and_the_state_may_change_under_a_window(target):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv1d(2, 4, 3), nn.Conv1d(4, 2, 3)
            self.register_buffer("level", torch.zeros(1, 2))

        def forward(self, x, gain):
            self.level.mul_(0.5).add_(self.second(self.first(x.mul_(2)) * gain).amax(2))
            return self.level.clone()

    model, held = Model().requires_grad_(False), torch.zeros(1, 2, 16)
    graph = ingot.capture(model, [(torch.randn(1, 2, 16), torch.randn(4, 1))])
    library = ingot.compile(graph, target, flags=["--stream", "x:2=3"])
    for _ in range(9):
        piece, gain = torch.randn(1, 2, 3), torch.randn(4, 1)
        held = torch.cat([held[..., 3:], piece], 2)
        assert_same(library(piece, gain), model(held.clone(), gain))
    layers = library.report["stream"]["layers"]
    assert [(x["module"], x.get("computed")) for x in layers[:2]] == [
        ("first", 3),
        ("second", None),
    ]


@pytest.mark.parametrize("steps", [slice(None), slice(5)])
def test_a_write_to_listed_channels(steps):
    def model(x):
        y = x.sin()
        y[:, [2, 0], steps] = x[:, :2, steps] * 2
        return y

    check_window(window(model, torch.randn(1, 3, 20), 2), model, [torch.randn(1, 3, 30)])
    library = sequence(model, torch.randn(1, 3, 20), 2)
    check_sequence(library, model, [torch.randn(1, 3, 31)])


def test_sixteen_bit_samples_stay_narrow_in_the_state():
    model = frozen(LogMel(64, 16, 4, center=False), nn.Conv1d(4, 2, 3))
    wide, narrow = (
        window(model, torch.randn(1, 256), 16, "native", flags)
        for flags in ([], ["--int16-input=x"])
    )
    samples = torch.randint(-3000, 3000, (1, 400), dtype=torch.int16)
    check_window(narrow, lambda x: model(x / 32768), [samples])
    assert narrow.report["memory"]["state_bytes"] < wide.report["memory"]["state_bytes"]


@pytest.mark.parametrize("is_window", [True, False])
def test_a_quantized_stream_is_the_quantized_whole(is_window, target="native"):
    layers = [nn.Conv1d(8, 64, 3, padding=1), nn.ReLU(), nn.Conv1d(64, 64, 9, padding=4), nn.ReLU()]
    model, x = frozen(*layers, nn.Conv1d(64, 4, 9)), torch.randn(1, 8, 48)
    graph = ingot.capture(model, [(x,)], None if is_window else ({2: TIME},))
    options = {"quantize": "int8", "calibration": [(torch.randn(1, 8, 48),) for _ in range(4)]}
    whole = ingot.compile(graph, target, **options)
    library = ingot.compile(graph, target, flags=["--stream=x:2=2"], **options)
    (check_window if is_window else check_sequence)(library, whole, [torch.randn(1, 8, 61)])
    floats = ingot.compile(graph, target, flags=["--stream=x:2=2"])
    assert library.report["memory"]["state_bytes"] < 0.4 * floats.report["memory"]["state_bytes"]


def test_an_onnx_file_with_any_batch_and_length(tmp_path, target):
    resizes = [nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=3, mode="linear")]
    convolutions = frozen(nn.Conv1d(3, 4, 4, 2, 1), *resizes, nn.AvgPool1d(3, 1))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolutions, self.cell = convolutions, nn.LSTM(4, 5, batch_first=True)

        def forward(self, x):
            return self.cell(self.convolutions(x).transpose(1, 2))[0]

    model = Model().requires_grad_(False)
    path = exported(model, (torch.randn(1, 3, 20),), tmp_path, [{0: "batch", 2: "time"}])
    for batch, bounds in [(1, {}), (3, {"batch": 3})]:
        library = ingot.compile(path, target, bounds, flags=["--stream", "x0:2=4"])
        check_sequence(library, model, [torch.randn(batch, 3, 39)])


class Named(nn.Module):
    def __init__(self, layer, pick=lambda y: y):
        super().__init__()
        self.before, self.culprit, self.pick = nn.Conv1d(4, 4, 3, padding=1), layer, pick

    def forward(self, x):
        return self.pick(self.culprit(self.before(x)))


class Turned(nn.GRU):
    def forward(self, x):
        return super().forward(x.permute(2, 0, 1))


@pytest.mark.parametrize(
    "model",
    [
        Named(nn.GroupNorm(1, 4)),
        Named(nn.Softmax(2)),
        Named(nn.AdaptiveAvgPool1d(1)),
        Named(nn.CircularPad1d(1)),
        Named(Turned(4, 2, bidirectional=True), lambda y: y[0]),
        Named(Turned(4, 2), lambda y: y[1]),
    ],
    ids=lambda model: type(model.culprit).__name__,
)
def test_a_layer_that_needs_the_whole_signal_is_named(model):
    model.requires_grad_(False)
    with pytest.raises(ingot.CompileError, match=r"(?s)needs the whole signal.*culprit"):
        sequence(model, torch.randn(1, 4, 20), 4)
    check_window(window(model, torch.randn(1, 4, 20), 4), model, [torch.randn(1, 4, 32)])


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.flip(2),
        lambda x: x / x.shape[2],
        lambda x: x - x[..., -1:],
        lambda x: x + torch.arange(64.0)[: x.shape[2]],
        lambda x: (x.transpose(1, 2) @ x).softmax(2) @ x.transpose(1, 2),
        lambda x: torch.fft.rfft(x).abs(),
        lambda x: x.sort(2)[0],
        lambda x: x[..., x.shape[2] // 2 :],
        lambda x: x * (x > -9).all(),
    ],
)
def test_what_depends_on_the_end_is_refused(model):
    with pytest.raises(ingot.CompileError, match=r"(?s)test_streams.py.*whole signal|limits"):
        sequence(model, torch.randn(1, 2, 20), 4)


def test_an_exported_program_past_its_bound_but_not_past_a_check():
    model = frozen(LogMel(16, 4, 3, center=True), nn.Conv1d(3, 2, 3, 2))
    flags, x = ["--stream", "x:1=8"], torch.randn(1, 48)
    program = export(model, (x,), ({1: 8 * Dim("hops", min=3, max=8)},))
    check_sequence(ingot.compile(program, "reference", flags=flags), model, [torch.randn(1, 200)])

    def limited(x):
        torch._check(x.shape[1] <= 50)
        return x * 2

    with pytest.raises(ingot.CompileError, match="limit"):
        sequence(limited, x, 8)


def test_a_hop_must_fit_the_strides():
    model = frozen(nn.Conv1d(1, 2, 3, 2), nn.Conv1d(2, 2, 3, 3))
    with pytest.raises(ingot.CompileError, match="hop of 8 .* Multiples of 6 do, such as 6 or 12"):
        sequence(model, torch.randn(1, 1, 40), 8)
    with pytest.raises(ingot.CompileError, match="hop of 3 .* Multiples of 6 do"):
        window(model, torch.randn(1, 1, 60), 3)
    with pytest.warns(ingot.CompileWarning, match="hop of 4 .* Multiples of 6 .* computed whole"):
        library = window(model, torch.randn(1, 1, 60), 4)
    check_window(library, model, [torch.randn(1, 1, 80)])
