"""A fuzzer of whole networks: random layers, flags and targets, against eager PyTorch.

    python tests/networks.py FIRST_SEED COUNT [--target T] [--mode M]

A seed decides everything that is not given. The mode "forced" overwrites the schedule's choices
with random ones, all of which must be refused or give the same result. The mode "rings" does that
to the long kernels that the least RAM takes.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import ingot
from ingot.loaded import Loaded
from support import ROOT, assert_same, run, run_ingot

WIDTHS = [1, 3, 5, 8, 13, 16, 17, 24, 32, 33, 48, 64, 72]
ACTIVATIONS = [nn.ReLU, nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Hardswish, nn.PReLU, nn.Identity]
TARGETS = ["native"] * 4 + ["x86-64", "x86-64-v3", "cortex-a53", "cortex-a76", "cortex-a7"]
TARGETS += ["cortex-m4", "cortex-m55"]
MODES = ["plain", "ram", "weights", "quantize", "forced", "rings"]
HOST_MODES = ["threads", "c", "xnnpack"]
HALF_MODE = "half"  # for the targets that have the arithmetic
# The largest RMS error, as a share. Random weights have no structure that survives rounding.
LOSS = {"f16": 0.02, "int8": 0.3, "int8-dynamic": 0.3, "int4-dynamic": 0.7, "int4": 0.7}
FAIR_REFUSALS = ["in every calibration sample", "will not fit in region", "does not fit the board"]


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def convolution(r, rank, c, out, stride=1):
    """With a norm and an activation. A stride of 1 keeps the size."""
    divisors = [g for g in range(1, c + 1) if c % g == out % g == 0]
    groups = r.choice([1, r.choice(divisors), 1 if out % c else c])
    mixed = r.choices([1, 3, 5, 7] if rank < 3 else [1, 3, 5], k=rank)
    kernel, dilation = (
        r.choice([[1] * rank, [3] * rank, [3] * rank, mixed]),
        r.choice([1, 1, 1, 2, 3]),
    )
    padding, mode = [dilation * (k // 2) for k in kernel], r.choice(["zeros"] * 7 + ["replicate"])
    layer = getattr(nn, f"Conv{rank}d")(
        c, out, kernel, stride, padding, dilation, groups, r.random() < 0.6, mode
    )
    nn.init.kaiming_normal_(layer.weight)
    batch_norm = getattr(nn, f"BatchNorm{rank}d")(out)
    for tensor, low in zip(batch_norm.state_dict().values(), [0.5, -0.5, -0.5, 0.5]):
        tensor.uniform_(low, low + 1)
    norm = r.choice([batch_norm] * 3 + [nn.Identity()] * 2 + [nn.GroupNorm(1, out)] * (out > 4))
    return nn.Sequential(layer, norm, r.choice(ACTIVATIONS)())


def image_block(r, rank, c):
    """Returns a block over [batch, channels, *space], and its output channels."""
    out, wide, space = r.choice(WIDTHS), c * r.choice([1, 2, 3]), list(range(2, 2 + rank))
    smooth = r.choice(["nearest", ["linear", "bilinear", "trilinear"][rank - 1]])
    conv = lambda *arguments: convolution(r, rank, *arguments)
    kinds = "plain plain strided residual inverted concat pool up transposed excite unet"
    match r.choice(kinds.split()):
        case "plain":
            return conv(c, out), out
        case "strided":
            return conv(c, out, r.choice([2, 2, 3, r.choices([1, 2], k=rank)])), out
        case "residual":
            return Apply(lambda x, a, b: F.relu(x + b(a(x))), conv(c, out), conv(out, c)), c
        case "inverted":
            layers = nn.Sequential(conv(c, wide), conv(wide, wide), conv(wide, c))
            return Apply(lambda x, a: a(x).add_(x), layers), c
        case "concat":
            join = lambda x, a, b: torch.cat([a(x), x, b(x)], 1)
            return Apply(join, conv(c, out), conv(c, 3)), out + c + 3
        case "pool":
            pool = getattr(nn, f"{r.choice(['Max', 'Avg'])}Pool{rank}d")
            return pool(r.choice([3, 3, 2]), r.choice([1, 2]), 1, ceil_mode=r.random() < 0.3), c
        case "up":
            return nn.Sequential(conv(c, out, 2), nn.Upsample(scale_factor=2, mode=smooth)), out
        case "transposed":
            form = r.choice([(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 0), (5, 3, 1, 0)])
            return nn.Sequential(
                conv(c, out, 2), getattr(nn, f"ConvTranspose{rank}d")(out, c, *form)
            ), c
        case "excite":
            return Apply(lambda x, a: x * a(x.mean(space, keepdim=True)).sigmoid(), conv(c, c)), c
    join = lambda x, a: torch.cat([x, F.interpolate(a(x), x.shape[2:], mode=smooth)], 1)
    return Apply(join, conv(c, out, 2)), c + out


def attention(r, c):
    heads, depth = r.choice([1, 2, 3, 4]), r.choice([4, 7, 16, 32])
    is_causal, window = r.random() < 0.5, r.choice([0, 5])

    def attend(x, norm, qkv, project):
        q, k, v = qkv(norm(x)).unflatten(-1, (3, heads, depth)).permute(2, 0, 3, 1, 4)
        if window:
            time = torch.arange(x.shape[1])
            far = (time[:, None] - time).abs() > window
            y = (q @ k.mT * depth**-0.5).masked_fill(far, -torch.inf).softmax(-1) @ v
        else:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        return x + project(y.transpose(1, 2).flatten(2))

    norm = r.choice([nn.LayerNorm, nn.RMSNorm])(c, 1e-3)
    return Apply(attend, norm, nn.Linear(c, 3 * heads * depth), nn.Linear(heads * depth, c))


def sequence_block(r, c):
    """Returns a block over [batch, time, channels], and its output channels."""
    out, both = r.choice(WIDTHS), r.random() < 0.4
    match r.choice(["attention", "attention", "recurrent", "gated", "convolution"]):
        case "attention":
            return attention(r, c), c
        case "recurrent":
            kind = r.choice([nn.LSTM, nn.GRU, nn.RNN])
            layer = kind(c, out, r.choice([1, 2]), batch_first=True, bidirectional=both)
            return Apply(lambda x, a: a(x)[0], layer), out * (1 + both)
        case "gated":
            return Apply(
                lambda x, a, b: x + b(F.glu(a(x))), nn.Linear(c, 4 * out), nn.Linear(2 * out, c)
            ), c
    block, out = image_block(r, 1, c)
    return Apply(lambda x, a: a(x.mT).mT, block), out


def front_end(r, c, rank):
    size, hop = r.choice([64, 100, 256, 400, 512]), r.choice([32, 80, 160])

    def log_mel(x, mel):
        spectrum = torch.stft(x, size, hop, window=torch.hann_window(size), return_complex=True)
        y = (mel(spectrum.abs().pow(2).mT).abs() + 1).log()
        return y.mT if rank == 1 else y[:, None] if rank == 2 else y

    return Apply(log_mel, nn.Linear(size // 2 + 1, c))


def network(r, scale):
    """Returns a model, the largest shape of its input, and the axes that may vary."""
    family = rank = r.choice([1, 2, 2, 2, 2, 3, "sequence", "sequence", "audio"])
    layers, batch, c = [], r.choice([1, 1, 2, 3]), r.choice(WIDTHS)
    if family == "audio":
        rank = r.choice([1, 2, "sequence"])
        layers.append(front_end(r, c, rank))
        shape, c = [batch, r.randint(1200, 3000 * scale)], 1 if rank == 2 else c
    elif family == "sequence":
        shape = [batch, r.randint(6, 90 * scale), c]
    else:
        longest = [300 * scale, 48 * scale, 11 + scale][rank - 1]
        shape = [batch, c, *(r.randint(6, longest) for _ in range(rank))]
    for _ in range(r.randint(2, 5)):
        block, c = sequence_block(r, c) if rank == "sequence" else image_block(r, rank, c)
        layers.append(block)
    if rank != "sequence" and r.random() < 0.3:
        layers.append(Apply(lambda x, a: (x, a(x.flatten(2).mean(2))), nn.Linear(c, 10)))
    axes = [0] * (batch > 1) + ([1] if isinstance(family, str) else list(range(2, len(shape))))
    varying = [axis for axis in axes if r.random() < 0.7] * (r.random() < 0.45)
    return nn.Sequential(*layers).eval(), shape, varying


def through_c(graph, folder, flags):
    graph.save(folder / "m.ingot")
    run_ingot("compile", "m.ingot", "-o", ".", "--emit", "c", *flags, cwd=folder)
    report = json.loads((folder / "m.json").read_text())
    stable_name = f"-Wl,--defsym=m_init=m_init_{report['tag']}"  # as in a shared object
    run(*"cc -std=c99 -O1 -fPIC -shared m.c -o libm.so".split(), stable_name, cwd=folder)
    return ingot.library.Library(report, Loaded(folder, report, 1))


def ram_of(library):
    return library.report["memory"]["arena_bytes"] + library.report["memory"]["state_bytes"]


def ram_wanted(model, limit, *flags):
    """What the refusal of that limit asks for."""
    command = ["compile", model, "-o", model.parent / "refused", f"--ram-limit={limit}", *flags]
    return int(re.search(r"needs (\d+) bytes", run_ingot(*command, status=1).stderr)[1])


def random_limit(r, graph, folder, flags):
    """The least that is said to be enough, or somewhat more. Any less must ask for the same."""
    graph.save(folder / "m.ingot")
    least = ram_wanted(folder / "m.ingot", 1, *flags)
    assert ram_wanted(folder / "m.ingot", least - 1, *flags) == least
    return r.choice([least, int(least * r.uniform(1, 2))])


def random_bands(r, line):
    extents = [r.choice([0, 0, 1, 2, 3, 5, 8, 16]) for _ in line[1].split(",")]
    return f"bands {extents}"


def with_other_rings(r, text):
    """Keeps the axes of the bands, since along others a long kernel would repeat without end."""
    longer = lambda n: str(int(n[0]) + r.choice([0, 0, 1, 2, 4]))
    text = re.sub(r"(bands|carries) \[.*?\]", lambda m: re.sub(r"[1-9]\d*", longer, m[0]), text)
    return re.sub(r" (band|ring) =", lambda _: r.choice([" ring ="] * 5 + [" band ="]), text)


def random_tile(r, line):
    """Changes some of its fields."""
    value, fields, axes = line[1], dict(re.findall(r"(\w+) (\d+)", line[2])), line[3]
    count, parallel = axes.count(":"), axes.split("summed")[0].count(":")
    others = {
        "vector_axis": r.randrange(count),
        "lanes": r.choice([1, 2, 4, 8]),
        "vectors": r.randint(1, 3),
        "row_axis": r.randrange(max(parallel, 1)),
        "rows": r.randint(1, 5),
        "lone_vectors": r.choice([0, 0, 2, 5]) if "lone_vectors" in fields else 0,
        "unroll": r.randint(1, 4) if count > parallel else 1,
        "panels_outside": r.randrange(2) if count > parallel else 0,
        "task_depth": r.choice([0, 0, 1, 2]),
        "halves_rows": 0,
    }
    fields |= {name: number for name, number in others.items() if r.random() < 0.4}
    if "row_axis" not in fields or int(fields["row_axis"]) == int(fields["vector_axis"]):
        fields = {name: number for name, number in fields.items() if not name.startswith("row")}
    return f"tile {value} " + " ".join(f"{name} {number}" for name, number in fields.items())


def with_random_schedule(r, graph, folder, options, has_rings):
    """Returns the folder of a dump in which bands and tiles have been overwritten."""
    graph.save(folder / "m.ingot")
    flags, text = (
        [f"--target={options['target']}", *options["flags"]],
        folder / "dump" / "graph.txt",
    )
    if "quantize" in options:
        flags.append(f"--quantize={options['quantize']}")
    flags += ["--ram-limit=1"] * has_rings
    dump = lambda source, after: run_ingot(
        "inspect", source, *flags, "--dump-after", after, "--dump-to", text.parent, status=None
    )
    assert not dump(folder / "m.ingot", "fuse").stderr
    if has_rings:
        text.write_text(with_other_rings(r, text.read_text()))
    else:
        text.write_text(
            re.sub(r"bands \[(.*?)\]", lambda line: random_bands(r, line), text.read_text())
        )
    assert not dump(text.parent, "choose-tiles").stderr
    tile = r"tile (%\d+) (.*)  # (.*)"
    text.write_text(re.sub(tile, lambda line: random_tile(r, line), text.read_text()))
    while refusal := dump(text.parent, "choose-tiles").stderr:
        unfit = re.search(r"the tile of (%\d+) does not suit it", refusal)
        assert unfit, refusal
        text.write_text(re.sub(rf"  tile {unfit[1]} .*\n", "", text.read_text()))
    return text.parent


def options_for(r, mode, inputs):
    match mode:
        case "threads":
            return {"threads": r.choice([2, 3, 5])}
        case "weights":
            return {"weights": r.choice(["f16", "int8", "int4"])}
        case "quantize" if r.random() < 0.6:
            return {"quantize": "int8", "calibration": inputs}
        case "quantize":
            return {"quantize": r.choice(["int8-dynamic", "int4-dynamic"])}
        case "half":
            return {"precision": "f16"}
        case "xnnpack":
            return {"flags": ["--kernels=xnnpack"], "guarded": False}
        case "forced" | "rings" if r.random() < 0.3:
            return {"quantize": r.choice(["int8-dynamic", "int4-dynamic"])}
    return {}


def first(outputs):
    return outputs[0] if isinstance(outputs, tuple) else outputs


def trial(seed, target, mode, folder, notes):
    r = random.Random(seed)
    torch.manual_seed(seed)
    target = [r.choice(TARGETS), target][bool(target)]
    mode = [r.choice(MODES + HOST_MODES * (target == "native")), mode][bool(mode)]
    model, shape, axes = network(
        r, 1 if "cortex" in target or mode == "rings" else r.choice([1, 4])
    )
    least = [
        min(max(n // 3, 3) if axis else 1, n) if axis in axes else n for axis, n in enumerate(shape)
    ]
    between = [r.randint(low, high) for low, high in zip(least, shape)]
    inputs = [torch.randn(sizes) for sizes in (shape, least, between)][: 3 if axes else 1]
    flags = r.choice([[], ["--full-winograd"]] * 2 + [["--optimize=size"], ["--no-winograd"]])
    options = {"target": target, "flags": flags, "guarded": True} | options_for(r, mode, inputs)
    notes += [
        shape,
        f"dynamic {axes}",
        mode,
        {k: v for k, v in options.items() if k != "calibration"},
    ]

    sizes = {axis: torch.export.Dim(f"n{axis}", min=least[axis], max=shape[axis]) for axis in axes}
    if not axes and mode not in ("c", "ram", "threads", "forced", "rings") and r.random() < 0.3:
        graph = torch.export.export(model, (inputs[0],))
    else:
        graph = ingot.capture(model, [(inputs[0],)], dynamic_shapes=(sizes,) if axes else None)
    limit = None
    if mode == "ram" or (mode in ("c", "threads") and r.random() < 0.5):
        form = ["--emit=c"] * (mode == "c")
        limit = random_limit(r, graph, folder, [f"--target={target}", *flags, *form])
        options["flags"] = flags = [*flags, f"--ram-limit={limit}"]
    if mode == "c":
        library = through_c(graph, folder, flags)
    elif mode in ("forced", "rings"):
        dump = with_random_schedule(r, graph, folder, options, mode == "rings")
        library = ingot.compile(dump, **options, threads=3 if target == "native" else 1)
    else:
        library = ingot.compile(graph, **options)
    assert not limit or ram_of(library) <= limit

    for x in inputs:
        got, want = library(x), model(x)
        if mode == "weights" and x.numel() < 10000:
            assert_same(got, ingot.compile(graph, "reference", weights=options["weights"])(x))
        if loss := LOSS.get(
            options.get("weights") or options.get("quantize") or options.get("precision")
        ):
            error = (first(got) - first(want)).norm()
            assert error <= loss * first(want).norm(), f"RMS error {error / first(want).norm():.3f}"
        else:
            assert_same(got, want)


def fuzz(seeds, target=None, mode=None):
    """For each seed that does not pass, yields whether it was rightly refused, and a report."""
    for seed in seeds:
        notes = []
        try:
            with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
                trial(seed, target, mode, Path(folder), notes)
        except Exception as error:
            is_fair = any(words in str(error) for words in FAIR_REFUSALS)
            words = [*map(str, notes), type(error).__name__, *str(error).split()]
            yield is_fair, f"seed {seed}: {' '.join(words)[:600]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--target")
    parser.add_argument("--mode", choices=[*MODES, *HOST_MODES, HALF_MODE])
    given = parser.parse_args()
    os.environ.setdefault("INGOT", str(ROOT / "build" / "bin" / "ingot"))
    failed = refused = 0
    for is_fair, line in fuzz(
        range(given.first_seed, given.first_seed + given.count), given.target, given.mode
    ):
        refused, failed = refused + is_fair, failed + (not is_fair)
        print("refused" if is_fair else "FAILED", line, flush=True)
    print(f"{given.count - failed - refused} match eager, {failed} fail, {refused} are refused")
    sys.exit(failed > 0)
