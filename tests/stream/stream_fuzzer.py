"""A fuzzer of streams: random chains of layers over time, as windows and as sequences, against
eager PyTorch.

    PYTHONPATH=tools/python:tests python tests/stream/stream_fuzzer.py FIRST_SEED COUNT [--target T]

A seed decides everything that is not given. Most models are written straight to a file of operator
calls and run in the reference evaluator, which checks every index. Some go through ingot.capture,
and some are compiled.
"""

import argparse
import collections
import math
import random
import sys
import tempfile
import warnings
from fractions import Fraction
from pathlib import Path

import torch
from torch.export import Dim

import ingot
from passes.call_programs import Eager, program_text
from stream.stream_checks import check_sequence, check_window

TARGETS = ["reference"] * 19 + ["native"]
SCALE = 0.1  # signals and weights are about 1, and a result far below that has only their rounding


class Network:
    """Each layer is a function of `p` (see call_programs.py) and a [batch, channels, time] tensor.

    rate: steps of the latest layer for each of the input. unit: the least hop that fits so far.
    """

    def __init__(self, seed):
        self.r = r = random.Random(seed)
        torch.manual_seed(seed)
        self.is_window = r.random() < 0.4
        self.batch, self.inputs = r.choice([1, 1, 2]), r.choice([1, 2, 3, 9])
        self.channels, self.rate, self.unit, self.names = self.inputs, Fraction(1), 1, []
        self.second = r.choice([None] * 10 + ["tokens", "faster", "fixed"])
        self.layers = [self.merge_second()] if self.second else []
        self.layers += [self.layer() for _ in range(r.choice([1, 2, 2, 3, 3, 4, 6]))]
        self.tapped = r.randrange(len(self.layers)) if r.random() < 0.15 else None
        self.head = r.choice([None, "mean", "amax", "last"]) if self.is_window else None
        self.is_time_major = r.random() < 0.2
        self.hop = self.unit * r.choice([1, 1, 1, 2, 3, 5])

    def __call__(self, p, x, *others):
        self.others, outputs = others, []
        x = p("permute", x, [1, 2, 0]) if self.is_time_major else x
        for k, layer in enumerate(self.layers):
            x = layer(p, x)
            outputs += [x] * (k == self.tapped)
        if self.head == "last":
            x = p("select.int", x, 2, -1)
        elif self.head:
            x = p("mean.dim" if self.head == "mean" else "amax", x, [2])
        return [x, *outputs]

    def weight(self, *shape):
        return torch.randn(shape) / math.sqrt(math.prod(shape[1:]))

    def resample(self, ratio):
        self.rate *= ratio
        self.unit = math.lcm(self.unit, self.rate.denominator)

    def layer(self):
        kinds = "conv conv conv pad transposed pool upsample skip skip unet concat crop cumsum"
        kinds += " recurrent stft spectral edges fold shuffle norm position frequency"
        kind = self.r.choice(kinds.split() + ["whole"] * self.is_window)
        if self.unit > 24 or self.rate > 8:
            kind = self.r.choice(["skip", "crop", "pad", "recurrent"])
        self.names.append(kind)
        return getattr(self, kind)()

    def merge_second(self):
        if self.second == "fixed":
            return lambda p, x: p("add.Tensor", x, self.others[0])
        if self.second == "faster":
            return lambda p, x: p("mul.Tensor", x, p("avg_pool1d", self.others[0], [2]))
        table = self.weight(5, self.channels)
        embed = lambda p: p("embedding", p.constant(table), self.others[0])
        return lambda p, x: p("add.Tensor", x, p("transpose.int", embed(p), 1, 2))

    def activation(self):
        name = self.r.choice(["relu", "tanh", "sigmoid", "leaky_relu", None])
        return lambda p, x: p(name, x) if name else x

    def convolution(self, out, taps, stride=1, padding=0, dilation=1):
        groups = self.r.choice([1, 1, math.gcd(out, self.channels)])
        w, b = self.weight(out, self.channels // groups, taps), torch.randn(out)
        act, self.channels = self.activation(), out
        self.resample(Fraction(1, stride))
        geometry = [stride], [padding], [dilation], groups
        return lambda p, x: act(p, p("conv1d", x, p.constant(w), p.constant(b), *geometry))

    def width(self):
        return self.r.choice([1, 2, 3, 8, self.channels])

    def conv(self):
        r = self.r
        stride, dilation = r.choice([1, 1, 1, 2, 3]), r.choice([1, 1, 2, 5])
        return self.convolution(self.width(), r.randint(1, 5), stride, r.randint(0, 4), dilation)

    def padding(self, before, after):
        mode = self.r.choice(["constant", "constant", "reflect", "replicate"])
        value = [self.r.choice([0.0, 0.0, 0.5])] * (mode == "constant")
        return lambda p, x: p("pad", x, [before, after], mode, *value)

    def pad(self):
        return self.padding(self.r.choice([0, 1, 2, 7]), self.r.choice([0, 0, 1, 4]))

    def same(self, out):
        """A convolution that keeps the length, and looks ahead by any part of its reach."""
        taps, dilation = self.r.randint(1, 4), self.r.choice([1, 1, 2, 6])
        reach = (taps - 1) * dilation
        ahead = self.r.choice([0, reach // 2, reach])
        pad, conv = self.padding(reach - ahead, ahead), self.convolution(out, taps, 1, 0, dilation)
        return lambda p, x: conv(p, pad(p, x))

    def transposed(self, stride=None, padding=None, taps=None, out=None):
        r = self.r
        stride, out = stride or r.randint(1, 4), out or self.width()
        w, b = self.weight(self.channels, out, taps or r.randint(1, 7)), torch.randn(out)
        extra, dilation = (0, 1) if taps else (r.randrange(stride), r.choice([1, 1, 2]))
        geometry = [stride], [r.randint(0, 3) if padding is None else padding], [extra], 1
        self.channels = out
        self.resample(stride)
        return lambda p, x: p(
            "conv_transpose1d", x, p.constant(w), p.constant(b), *geometry, [dilation]
        )

    def pool(self):
        r = self.r
        taps, stride, rounds_up = r.randint(2, 5), r.randint(1, 3), r.random() < 0.3
        geometry = [taps], [stride], [r.randint(0, taps // 2)]
        self.resample(Fraction(1, stride))
        if r.random() < 0.5:
            return lambda p, x: p("max_pool1d", x, *geometry, [1], rounds_up)
        counts_padding = r.random() < 0.5
        return lambda p, x: p("avg_pool1d", x, *geometry, rounds_up, counts_padding)

    def upsample(self):
        factor, kind = self.r.choice([2, 3, 4]), self.r.randrange(3)
        self.resample(factor)
        if kind == 0:
            return lambda p, x: p("upsample_nearest1d.vec", x, None, [float(factor)])
        if kind == 1:
            return lambda p, x: p("upsample_linear1d.vec", x, None, False, [float(factor)])
        return lambda p, x: p("repeat_interleave.self_int", x, factor, 2)

    def skip(self):
        channels = self.channels
        if self.r.random() < 0.3:
            before, after = self.r.randint(0, 3), self.r.randint(1, 3)
            conv = self.convolution(channels, before + after + 1)
            crop = lambda p, x: p("slice.Tensor", x, 2, before, -after)
            return lambda p, x: p("add.Tensor", conv(p, x), crop(p, x))
        first, second = self.same(self.width()), self.same(channels)
        return lambda p, x: p("add.Tensor", x, second(p, first(p, x)))

    def unet(self):
        channels, stride = self.channels, self.r.choice([2, 3])
        down, middle = self.convolution(self.width(), 3, stride, 1), self.same(self.width())
        up = self.transposed(stride, 0, 2 * stride, channels)

        def layer(p, x):
            y = p("slice.Tensor", up(p, middle(p, down(p, x))), 2, 0, p("sym_size.int", x, 2))
            return p("mul.Tensor", x, p("tanh", y))

        return layer

    def concat(self):
        channels, first = self.channels, self.same(self.width())
        width, self.channels = self.channels, channels
        second = self.same(self.width())
        self.channels += width
        return lambda p, x: p("cat", [first(p, x), second(p, x)], 1)

    def crop(self):
        begin, end, step = self.r.randint(0, 5), self.r.choice([None, -1, -4]), self.r.randint(1, 2)
        self.resample(Fraction(1, step))
        return lambda p, x: p("slice.Tensor", x, 2, begin, end, step)

    def cumsum(self):
        if self.r.random() < 0.3:
            return lambda p, x: p("cummax", x, 2)[0]
        return lambda p, x: p("mul.Scalar", p("cumsum", p("sin", x), 2), 0.1)

    def position(self):
        """A running mean, which counts its steps."""

        def layer(p, x):
            count = p("add.Scalar", p("arange", p("sym_size.int", x, 2)), 1)
            return p("sub.Tensor", p("mul.Scalar", x, 2), p("div.Tensor", p("cumsum", x, 2), count))

        return layer

    def cell(self, kind, inputs, hidden):
        gates = {"gru": 3, "lstm": 4, "rnn_tanh": 1}[kind] * hidden
        weights = [self.weight(gates, inputs), self.weight(gates, hidden)]
        weights += [torch.randn(gates), torch.randn(gates)]

        def run(p, x, first):
            state = [first, first] if kind == "lstm" else first
            constants = [p.constant(w) for w in weights]
            return p(f"{kind}.input", x, state, constants, True, 1, 0.0, False, False, False)[0]

        return run

    def recurrent(self):
        hidden = self.width()
        cell = self.cell(self.r.choice(["gru", "lstm", "rnn_tanh"]), self.channels, hidden)
        first, self.channels = torch.randn(1, self.batch, hidden), hidden
        return lambda p, x: p(
            "permute", cell(p, p("permute", x, [2, 0, 1]), p.constant(first)), [1, 2, 0]
        )

    def frequency(self):
        """A recurrent layer along the channels, with time as its batch."""
        if self.batch > 1:
            return self.norm()
        cell = self.cell("gru", 1, 1)

        def layer(p, x):
            first = p("zeros", [1, p("sym_size.int", x, 2), 1])
            return p("permute", cell(p, p("permute", x, [1, 2, 0]), first), [2, 0, 1])

        return layer

    def framing(self):
        length = self.r.choice([4, 6, 8, 16])
        hop = self.r.choice([length // 2, max(length // 4, 1), 3 if length > 4 else 1])
        mode = self.r.choice(["reflect", "reflect", "constant"])
        return length, hop, torch.hamming_window(length), self.r.random() < 0.7, mode

    def spectrum(self, p, x, length, hop, window, is_centred, mode):
        signal, window = p("mean.dim", x, [1]), p.constant(window)
        options = is_centred, mode, False, True, True
        return p("stft.center", signal, length, hop, length, window, *options)

    def stft(self):
        framing = self.framing()
        self.channels = framing[0] // 2 + 1
        self.resample(Fraction(1, framing[1]))
        return lambda p, x: p("log1p", p("abs", self.spectrum(p, x, *framing)))

    def spectral(self):
        length, hop, window, is_centred, _ = framing = self.framing()
        keeps_length = is_centred and self.r.random() < 0.4
        self.channels = length // 2 + 1
        self.resample(Fraction(1, hop))
        mask = self.r.choice([self.same, self.same, lambda out: self.activation()])(self.channels)
        self.channels = 1
        self.resample(hop)

        def layer(p, x):
            z = self.spectrum(p, x, *framing)
            z = p("mul.Tensor", z, p("sigmoid", mask(p, p("abs", z))))
            size = p("sym_size.int", x, 2) if keeps_length else None
            y = p("istft", z, length, hop, length, p.constant(window), is_centred, length=size)
            return p("unsqueeze", y, 1)

        return layer

    def edges(self):
        """Joins along time: a pre-emphasis, repeated ends, and constants at either end."""
        kind = self.r.randrange(4)
        ends = [torch.randn(self.batch, self.channels, self.r.randint(1, 4)) for _ in range(2)]

        def layer(p, x):
            part = lambda begin, end: p("slice.Tensor", x, 2, begin, end)
            if kind == 0:
                rest = p("sub.Tensor", part(1, None), part(0, -1), alpha=0.9)
                return p("cat", [part(0, 1), rest], 2)
            if kind == 1:
                return p("cat", [part(0, 1), x, part(-1, None), part(-1, None)], 2)
            if kind == 2:
                return p("sub.Tensor", x, p("mul.Scalar", part(0, 1), 0.5))
            return p("cat", [p.constant(ends[0]), x, p.constant(ends[1])], 2)

        return layer

    def fold(self):
        """Overlap and add, with the channels as a frame."""
        taps, stride, padding = self.channels, self.r.randint(1, 3), self.r.choice([0, 0, 1])
        self.channels = 1
        self.resample(stride)

        def layer(p, x):
            length = (p("sym_size.int", x, 2) - 1) * stride + taps - 2 * padding
            y = p("col2im", x, [1, length], [1, taps], [1, 1], [0, padding], [1, stride])
            return p("select.int", y, 2, 0)

        return layer

    def shuffle(self):
        """Channels become steps, as in a sub-pixel convolution."""
        factor, out = self.r.randint(2, 3), self.r.randint(1, 2)
        conv, self.channels = self.same(out * factor), out
        self.resample(factor)

        def layer(p, x):
            y = p("unflatten.int", conv(p, x), 1, [out, factor])
            return p("flatten.using_ints", p("transpose.int", y, 2, 3), 2)

        return layer

    def norm(self):
        if self.r.random() < 0.5:
            return lambda p, x: p("softmax.int", x, 1)
        shape, turn = [self.channels], lambda p, x: p("transpose.int", x, 1, 2)
        return lambda p, x: turn(p, p("layer_norm", turn(p, x), shape, None, None, 0.1))

    def whole(self):
        """Only a window can take these."""
        return self.r.choice(
            [
                lambda p, x: p("sub.Tensor", x, p("mean.dim", x, [2], True), alpha=0.5),
                lambda p, x: p("flip", x, [2]),
                lambda p, x: p("roll", x, [2], [2]),
                lambda p, x: p("softmax.int", x, 2),
                lambda p, x: p("cat", [x, p("neg", x)], 2),
            ]
        )

    def shapes(self, time, faster):
        x = [self.batch, self.inputs, time]
        second = {"tokens": [self.batch, time], "faster": [*x[:2], faster], "fixed": [*x[:2], 1]}
        return [[time, *x[:2]] if self.is_time_major else x] + [second.get(self.second)] * bool(
            self.second
        )

    def signals(self, time):
        x, *others = self.shapes(time, 2 * time)
        make = (lambda shape: torch.randint(5, shape)) if self.second == "tokens" else torch.randn
        return [torch.randn(x), *map(make, others)]

    def flags(self, first, second):
        flags = [f"--stream={first}:{0 if self.is_time_major else -1}={self.hop}"]
        hops = {"tokens": self.hop, "faster": 2 * self.hop}
        return flags + [f"--stream={second}:-1={hops.get(self.second)}"] * (self.second in hops)

    def eager(self, *inputs):
        return self(Eager(), *inputs)

    def accepts(self, time):
        try:
            return all(y.numel() for y in self.eager(*self.signals(time)))
        except (RuntimeError, IndexError):
            return False


def written(network, length, path):
    def forward(p, *inputs):
        return network(p, *inputs)

    sizes = (length, 2 * length) if network.is_window else ("time", "2*time")
    kinds = ["f32", "i64" if network.second == "tokens" else "f32"]
    types = [f"{k}{shape}".replace("'", "") for k, shape in zip(kinds, network.shapes(*sizes))]
    symbols = "" if network.is_window else f"symbol time [1, {4 * length}] example {length}"
    path.write_text(program_text({forward: types}, symbols))
    return path, network.flags("x0", "x1")


def captured(network, length):
    def forward(x, y=None):
        return network.eager(x, *[y] * bool(network.second))

    time = Dim("time", max=4 * length)
    axes = [
        {k: size for k, size in enumerate(shape) if not isinstance(size, int)}
        for shape in network.shapes(time, 2 * time)
    ]
    dynamic = None if network.is_window else axes
    return ingot.capture(forward, [tuple(network.signals(length))], dynamic), network.flags(
        "x", "y"
    )


# oneDNN's convolution crashes on some signals that are shorter than their padding.
@torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
def check(seed, target=None, route=None, keep=None):
    """Gives what kind of model it was."""
    network = Network(seed)
    r, hop = network.r, network.hop
    target, drawn = target or r.choice(TARGETS), r.choice(["calls"] * 24 + ["capture"])
    least = next(n for n in range(1, 10_000) if network.accepts(n))
    length = max(least + r.randint(0, 40), hop * r.choice([1, 3, 8]))
    while not network.accepts(length):
        length += 1
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (route or drawn) == "capture":
            source, flags = captured(network, length)
        else:
            source, flags = written(network, length, Path(keep or folder) / "model.ir")
        if keep:
            print(*flags, *network.names, f"least {least}", f"length {length}")
        library = ingot.compile(source, target=target, flags=flags)
    with library:
        if network.is_window:
            for hops in (min(length // hop, 40) + 4, 2):
                check_window(library, network.eager, network.signals(hops * hop), SCALE)
            return "window, reused" if library.report["stream"]["reused"] > 0 else "window"
        shortest = length if (route or drawn) == "capture" else least
        for time in (length + hop * r.randint(4, 12), shortest, shortest + r.randint(1, 2 * hop)):
            if network.accepts(time):
                hops = time // hop - (time % hop == 0 and r.random() < 0.5)
                check_sequence(library, network.eager, network.signals(time), hops, SCALE)
        return "sequence"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--target")
    parser.add_argument("--route", choices=["calls", "capture"])
    parser.add_argument("--keep", metavar="DIR", help="leave model.ir there, and print its flags")
    arguments, tally = parser.parse_args(), collections.Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            tally[check(seed, arguments.target, arguments.route, arguments.keep)] += 1
        except Exception as error:
            tally["FAILED"] += 1
            message = " ".join(str(error).split())[:240]
            print(seed, *Network(seed).names, f"{type(error).__name__}: {message}", flush=True)
    print(dict(tally), flush=True)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
