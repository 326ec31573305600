"""A differential fuzzer: seeded random programs, compiled and compared with eager PyTorch.

    python tests/fuzzer.py --count 1000 --target reference native cortex-a72

A program is Python source, grown a line at a time by keeping the lines that eager accepts. Its
numbers are small integers, so that rounding cannot flip a comparison. A failure is shrunk and
printed as source.
"""

import argparse
import copy
import dataclasses
import math
import random
import re
import sys
import warnings

import torch

import ingot
from support import assert_same, compile_model

EXAMPLE_SIZE = 5  # of the dynamic axis, and of no other
MAX_ELEMENTS = 20_000
AMBIGUOUS_SHARING = "may share memory|differ between the paths"  # docs/capture.md

# In a template, x, y and z are tensors, d and e are axes of x, and k is a small number.
VIEWS = [
    "{x}.transpose({d}, {e})",
    "{x}.movedim({d}, {e})",
    "{x}.select({d}, {k} - 1)",
    "{x}.narrow({d}, 0, {k})",
    "{x}[1:]",
    "{x}[..., :-1]",
    "{x}[:, ::2]",
    "{x}[..., {k}::3]",
    "{x}.unsqueeze({d})",
    "{x}.unsqueeze({d}).repeat_interleave(2, {d})",
    "{x}.unsqueeze(0).expand(2, *{x}.shape).movedim(0, {d})",
    "{x}.flatten({d})",
    "{x}.flatten(0, {d})",
    "{x}.reshape(-1)",
    "{x}.reshape(-1, 2)",
    "{x}.unflatten({d}, (2, -1))",
    "{x}.diagonal({k} - 1, {d}, {e})",
    "{x}.unfold({d}, 2, {k} + 1)",
    "{x}.chunk(2, {d})[-1]",
    "{x}.contiguous()",
    "{x}.contiguous(memory_format=torch.channels_last)",
    "{x}.to(torch.float32)",
    "{x}.detach()",
    "{x}.clone()",
    "{x}.clone().as_strided((2, 2), ({k}, 2), 1)",
    "{x} + {y}",
    "{x} * 2",
    "-{x}",
]
# Eager leaves a write undefined if what it reads overlaps it, hence each clone.
WRITES = [
    "{x}.add_({k} + 1)",
    "{x}.mul_(-1)",
    "{x}.relu_()",
    "{x}.sub_({y}.clone())",
    "{x}.copy_({y}.clone())",
    "{x}.index_add_({d}, torch.tensor([0, 0]), {x}.narrow({d}, 0, 2).clone())",
]
FILLS = [  # these are defined even where a view overlaps itself
    "{x}.fill_({k})",
    "{x}.masked_fill_({y} > 0, {k})",
    "{x}.index_fill_({d}, torch.tensor([-1]), 7)",
]
BRANCHES = [
    "{x} if {y}.sum() > 0 else -{x}",
    "{x}.add_(1) if {y}.sum() > 0 else {x}",
    "{x}.clone() if {y}.sum() > 0 else {x}.clone(memory_format=torch.contiguous_format)",
]
COMPUTATIONS = [
    "{x} - {y}",
    "{x} * {y}",
    "{x} * weight({x}.size(-1)) + 1",
    "torch.maximum({x}, {y})",
    "torch.where({x} > {k}, {y}, {z})",
    "{x}.clamp(-2, 3)",
    "{x}.abs()",
    "({x} / 2).floor()",
    "({x} < {y}).float()",
    "{x}.sum({d})",
    "{x}.sum(({d}, {e}), keepdim=True)",
    "{x}.amax({d}, keepdim=True)",
    "{x}.cumsum({d})",
    "{x}.sort({d}).values",
    "{x}.flip({d})",
    "{x}.roll({k}, {d})",
    "{x}.tril()",
    "torch.cat([{x}, {y}], {d})",
    "torch.stack([{x}, -{x}], {d})",
    "F.pad({x}, ({k}, 1), value={k})",
    "F.pad({x}, (1, -1, {k}, 0))",
    "{x}.index_select({d}, torch.tensor([1, 0, 1]))",
    "{x}[{x} > 0].sum() + {y}",
    "{x} @ {y}",
    "{x} @ {x}.mT",
    "{x} @ weight({x}.size(-1), {n})",
    "F.linear({x}, weight({n}, {x}.size(-1)), weight({n}))",
    "F.conv1d({x}, weight({n}, {x}.size(-2), {k} + 1), padding={k}, dilation={s})",
    "F.conv2d({x}, weight({n}, {x}.size(-3), 3, {k} + 1), weight({n}), stride={s}, padding=1)",
    "F.conv2d({x}, weight({x}.size(-3), 1, 3, 3), padding={k}, groups={x}.size(-3))",
    "F.conv_transpose1d({x}, weight({x}.size(-2), {n}, 4), stride={s})",
    "F.max_pool2d({x}, 2, {s}, padding=1)",
]
ALIASING = VIEWS + BRANCHES + 2 * WRITES + 2 * FILLS
EVERYTHING = VIEWS + WRITES + FILLS + BRANCHES + 2 * COMPUTATIONS


def weight(*shape):
    """A constant that depends on its shape alone."""
    count = math.prod(map(int, shape))
    return torch.tensor([float(i * i % 7 - 3) for i in range(count)]).reshape(shape)


SCOPE = {"torch": torch, "F": torch.nn.functional, "weight": weight}


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    shapes: tuple  # of the inputs v0, v1, ...; None is the dynamic size
    lines: tuple = ()
    outputs: tuple = ()

    def source(self):
        parameters = ", ".join(f"v{i}" for i in range(len(self.shapes)))
        body = [*self.lines, f"return [{', '.join(self.outputs)}]"]
        return f"def model({parameters}):\n" + "".join(f"    {line}\n" for line in body)

    def function(self):
        scope = dict(SCOPE)
        exec(self.source(), scope)
        return scope["model"]

    def inputs(self, size=EXAMPLE_SIZE, special=()):
        rng = random.Random(self.seed)
        numbers = [*range(-4, 5)] * 5 + [*special]
        shapes = [[size if dim is None else dim for dim in shape] for shape in self.shapes]
        return tuple(
            torch.tensor(rng.choices(numbers, k=math.prod(shape))).float().reshape(shape)
            for shape in shapes
        )

    def dynamic(self):
        size = torch.export.Dim("n", min=0, max=9)
        axes = [{i: size for i, dim in enumerate(shape) if dim is None} for shape in self.shapes]
        return tuple(axes) if any(axes) else None


def overlaps_itself(x):
    span = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False


def random_line(rng, templates, tensors):
    """An expression over the tensors so far, or None if the choice was no good."""
    names = list(tensors)
    x = rng.choice(names[-3:] if rng.random() < 0.6 else names)
    template = rng.choice(templates)
    if template in WRITES + BRANCHES and overlaps_itself(tensors[x]):
        return None
    d, e = (rng.randrange(max(tensors[x].dim(), 1)) for _ in range(2))
    y, z = rng.choices(names, k=2)
    if template in BRANCHES and tensors[y].abs().sum() >= 2**24:
        return None  # The sum is no longer exact, so its order could pick the branch.
    numbers = {"k": rng.randrange(3), "s": rng.choice([1, 2]), "n": rng.choice([1, 3, 8, 17, 40])}
    line = template.format(x=x, y=y, z=z, d=d, e=e, **numbers)

    def fix_size(match):  # a weight has a static shape
        return str(tensors[x].size(int(match[1])))

    return re.sub(r"v\d+\.size\((-\d)\)", fix_size, line)


def generate(seed, templates):
    rng = random.Random(seed)
    sizes = [1, 2, 2, 3, 4, 6, 19] + [None, None] * (seed % 3 == 0) + [0] * (seed % 10 == 1)
    shapes = tuple(tuple(rng.choices(sizes, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 2)))
    program = Program(seed, shapes)
    tensors = {f"v{i}": x for i, x in enumerate(program.inputs())}
    lines, length = [], rng.randint(3, 14)
    while len(lines) < length:
        try:
            line = random_line(rng, templates, tensors)
            result = line and eval(line, {**SCOPE, **tensors})
        except (RuntimeError, IndexError, ValueError):
            continue
        if line and result.numel() <= MAX_ELEMENTS and result.dim() <= 6:
            lines.append(f"v{len(tensors)} = {line}")
            tensors[f"v{len(tensors)}"] = result
    outputs = (*rng.sample(list(tensors)[:-1], 3), list(tensors)[-1])
    return dataclasses.replace(program, lines=tuple(lines), outputs=outputs)


def run_eager(model, inputs):
    """The outputs and then the inputs, or None if eager refuses."""
    inputs = copy.deepcopy(inputs)
    try:
        return model(*inputs), inputs
    except (RuntimeError, IndexError, ValueError, NameError):
        return None


def find_failure(program, target):
    """What goes wrong, as a kind and a message, or None."""
    model = program.function()
    examples = [program.inputs(), tuple(-x for x in program.inputs())]
    if not all(run_eager(model, inputs) for inputs in examples):
        return None
    try:
        library = compile_model(
            model, examples, via="capture", dynamic=program.dynamic(), target=target
        )
    except (ingot.CaptureError, ingot.CompileError) as error:
        is_documented = " if " in program.source() and re.search(AMBIGUOUS_SHARING, str(error))
        return None if is_documented else (type(error).__name__, str(error))

    others = [program.inputs(special=(math.nan, math.inf, -math.inf))]
    others += [program.inputs(size) for size in (0, 1, 2, 9) if program.dynamic()]
    for trial, inputs in enumerate(examples + others):
        if (want := run_eager(model, inputs)) is None:
            continue
        try:
            assert_same((library(*inputs), inputs), want)
        except AssertionError as error:
            return "mismatch", f"in trial {trial}, on {[x.shape for x in inputs]}: {error}"
        except ingot.RunError as error:
            if trial < len(examples):  # other inputs may take a path that was never traced
                return "RunError", str(error)
    return None


def smaller_programs(program):
    for output in program.outputs if len(program.outputs) > 1 else ():
        kept = tuple(name for name in program.outputs if name != output)
        yield dataclasses.replace(program, outputs=kept)
    for i, line in reversed(list(enumerate(program.lines))):
        name, operand = re.findall(r"v\d+", line)[:2]
        rest = program.lines[:i] + program.lines[i + 1 :]
        lines, outputs = (
            tuple(re.sub(rf"\b{name}\b", operand, text) for text in texts)
            for texts in (rest, program.outputs)
        )
        yield dataclasses.replace(program, lines=lines, outputs=outputs)


def report_failure(program, target):
    """The smallest program that fails as this one does, with its message; or None."""
    if not (failure := find_failure(program, target)):
        return None
    while True:
        for smaller in smaller_programs(program):
            if (found := find_failure(smaller, target)) and found[0] == failure[0]:
                program, failure = smaller, found
                break
        else:
            heading = f"# seed {program.seed} on {target}, shapes {program.shapes}"
            return f"{heading}\n{program.source()}{failure[0]}: {failure[1]}\n"


def fuzz(seeds, templates, targets):
    """Yields a report for each program that fails."""
    for seed in seeds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = generate(seed, templates)
            report = next(filter(None, (report_failure(program, t) for t in targets)), None)
        if report:
            yield report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--target", nargs="+", default=["reference", "native"])
    parser.add_argument("--aliasing", action="store_true", help="views and writes alone")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    failures = 0
    for report in fuzz(seeds, ALIASING if options.aliasing else EVERYTHING, options.target):
        print(report, flush=True)
        failures += 1
    print(f"{failures} of {options.count} programs failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
