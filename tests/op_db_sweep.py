"""Runs the samples of PyTorch's operator database through Ingot and compares them with eager.

    python tests/op_db_sweep.py [--target T] [--dtype D] [--via V] [--batches N] [--seconds S]
                                [ENTRY...]

An entry's samples are shuffled and exported in batches, each as one module. Exports and eager's
results are kept under build/op_db, because making them takes longer than checking them.
With `--via capture`, ingot.capture records each batch instead, with every size above 1 dynamic.
"""

import argparse
import collections
import contextlib
import functools
import io
import logging
import pickle
import random
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from support import ROOT, assert_same

CACHE = ROOT / "build" / "op_db" / torch.__version__
BATCH_SAMPLES = 16
ENTRY_SECONDS = 600  # to export, compile and run all its samples
LEFT_OUT = ("special.", "sparse.", "to_sparse", "jiterator")
# From best to worst. An entry's verdict is the worst of its batches.
VERDICTS = NOT_EXPORTED, MATCHED, REFUSED, TIMED_OUT, WRONG, CRASHED = (
    "not exported",
    "matched",
    "refused",
    "timed out",
    "wrong",
    "crashed",
)
FAULTS = (TIMED_OUT, WRONG, CRASHED)


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if not op.name.startswith(LEFT_OUT)}


def cached(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(pickle.dumps(make()))
        partial.rename(path)
    return pickle.loads(path.read_bytes())


def entry_names(dtype):
    def supported():
        ops = database().items()
        return [name for name, op in ops if getattr(torch, dtype) in op.supported_dtypes("cpu")]

    return cached(CACHE / dtype / "entries.pickle", supported)


def run_sample(op, x, args, kwargs):
    """The leaves of the result, less whatever PyTorch leaves unspecified."""
    result = tree_leaves(op(x, *args, **kwargs))
    if "empty" in op.name or "resize" in op.name:
        return [torch.zeros_like(y) for y in result]
    if op.name in ("topk", "kthvalue", "mode"):  # any index of a tied value will do
        values, indices = result
        dim = kwargs.get("dim", next(iter(args[op.name != "mode" :]), -1))
        return [
            values,
            x.gather(dim, indices.unsqueeze(dim) if indices.dim() < x.dim() else indices),
        ]
    if op.name in ("sort", "argsort") and x.dim() and not kwargs.get("stable"):  # ties in any order
        *values, indices = result
        dim = kwargs.get("dim", next(iter(args), -1))
        return [*values, x.gather(dim, indices), indices.sort(dim).values]
    if op.name in ("svd", "linalg.svd"):  # vectors of any sign
        u, values, v = result
        v, k = (v if op.name == "svd" else v.mH), values.shape[-1]
        product = u[..., :k] * values[..., None, :] @ v[..., :k].mH
        return [values, product, u.mH @ u, v.mH @ v]
    if op.name == "linalg.eigh":
        values, vectors = result
        return [values, vectors * values[..., None, :] @ vectors.mH, vectors.mH @ vectors]
    return result


class Batch(torch.nn.Module):
    """Calls one operator on several samples, whose tensors are the module's inputs."""

    def __init__(self, op, samples):
        super().__init__()
        self.op = op
        self.samples = [(sample.input, sample.args, sample.kwargs) for sample in samples]
        self.leaves, self.spec = tree_flatten(self.samples, lambda x: isinstance(x, torch.Size))

    def inputs(self):
        tensors = filter(torch.is_tensor, self.leaves)
        return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)

    def forward(self, *inputs):
        tensors = iter(inputs)
        leaves = [next(tensors) if torch.is_tensor(x) else x for x in self.leaves]
        return [run_sample(self.op, *sample) for sample in tree_unflatten(leaves, self.spec)]


def is_deterministic(batch):
    """Also false if eager refuses the sample once its tensors are contiguous."""
    runs = []
    try:
        for seed in range(4):
            torch.default_generator.manual_seed(seed)
            runs.append(batch(*batch.inputs()))
            assert_same(runs[-1], runs[0], tolerance=0)
    except Exception:
        return False
    return True


def exported(batch):
    file = io.BytesIO()
    program = torch.export.export(batch, batch.inputs())
    program.example_inputs = None
    torch.export.save(program, file)
    return file.getvalue()


def captured(batch):
    import ingot

    inputs = batch.inputs()
    dims = {
        n: torch.export.Dim(f"n{n}", min=1, max=n + 3) for x in inputs for n in x.shape if n > 1
    }
    dynamic = tuple({axis: dims.get(n) for axis, n in enumerate(x.shape)} for x in inputs)
    with tempfile.NamedTemporaryFile(suffix=".ingot") as file:
        ingot.capture(batch, [inputs], dynamic_shapes=dynamic).save(file.name)
        return Path(file.name).read_bytes()


# How to record a batch, and the suffix of the file.
ROUTES = {"export": (exported, "pt2"), "capture": (captured, "ingot")}


def export_batches(op, samples, via):
    """Exports the samples together or, if that fails, each one that can be exported alone."""
    batch = Batch(op, samples)
    try:
        program = ROUTES[via][0](batch)
    except Exception:
        alone = (
            [export_batches(op, [sample], via) for sample in samples] if len(samples) > 1 else []
        )
        return [export for some in alone for export in some]
    outputs = io.BytesIO()
    torch.save((batch.inputs(), batch(*batch.inputs())), outputs)
    return [(program, outputs.getvalue(), [sample.summary() for sample in samples])]


@functools.lru_cache(maxsize=1)
def shuffled_samples(name, dtype):
    torch.manual_seed(0)
    samples = list(database()[name].sample_inputs("cpu", getattr(torch, dtype)))
    random.Random(0).shuffle(samples)
    return samples


def make_batch(name, dtype, via, number):
    """The exports of one batch, and whether another follows."""
    op, samples = database()[name], shuffled_samples(name, dtype)
    chosen = samples[number * BATCH_SAMPLES :][:BATCH_SAMPLES]
    # Random entries seed themselves, which would hide that they are random.
    with mock.patch("torch.manual_seed"), contextlib.redirect_stderr(io.StringIO()):
        chosen = [sample for sample in chosen if is_deterministic(Batch(op, [sample]))]
        exports = export_batches(op, chosen, via) if chosen else []
    return exports, len(samples) > (number + 1) * BATCH_SAMPLES


def entry_exports(name, dtype, via, batches):
    for number in range(batches):
        path = CACHE / dtype / via / f"{name}.{number}.pickle"
        exports, has_more = cached(path, functools.partial(make_batch, name, dtype, via, number))
        for position, (program, tensors, summaries) in enumerate(exports):
            model = path.with_suffix(f".{position}.{ROUTES[via][1]}")
            model.write_bytes(program)
            yield model, tensors, summaries
        if not has_more:
            return


def judge_export(model, tensors, summaries, target):
    import ingot

    inputs, expected = torch.load(io.BytesIO(tensors), weights_only=False)
    try:
        results = ingot.compile(model, target=target, guarded=True)(*inputs)
    except ingot.CompileError as error:
        is_orderly = " error: " in str(error) and "ended with signal" not in str(error)
        return (REFUSED if is_orderly else CRASHED), f"{model}: {error}"
    except ingot.RunError as error:
        return WRONG, f"{model}: {error}"
    for got, want, summary in zip(results, expected, summaries, strict=True):
        try:
            assert_same(got, want)
        except AssertionError as error:
            return WRONG, f"{model}: {summary}\n{error}"
    return MATCHED, ""


class OutOfTime(BaseException):
    """Not an Exception, which would pass for a sample that cannot be exported."""


@contextlib.contextmanager
def time_limit(seconds):
    def expire(*_):
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def judge(name, dtype, target, via="export", batches=sys.maxsize, seconds=ENTRY_SECONDS):
    """The entry's verdict and its explanation."""
    verdicts = [(NOT_EXPORTED, "")]
    try:
        with time_limit(seconds):
            for export in entry_exports(name, dtype, via, batches):
                verdicts.append(judge_export(*export, target))
    except OutOfTime:
        verdicts.append((TIMED_OUT, f"not finished in {seconds} s"))
    return max(verdicts, key=lambda verdict: VERDICTS.index(verdict[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--target", default="native")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--via", choices=ROUTES, default="export")
    parser.add_argument("--batches", type=int, default=sys.maxsize)
    parser.add_argument("--seconds", type=int, default=ENTRY_SECONDS, help="for each entry")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()

    totals = collections.Counter()
    for name in options.entries or entry_names(options.dtype):
        verdict, reason = judge(
            name, options.dtype, options.target, options.via, options.batches, options.seconds
        )
        totals[verdict] += 1
        print(f"{verdict}: {name}", *reason.splitlines(), sep="\n    ", flush=True)
    print(", ".join(f"{totals[verdict]} {verdict}" for verdict in VERDICTS))
    return 1 if any(totals[fault] for fault in FAULTS) else 0


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tools" / "python"))
    sys.exit(main())
