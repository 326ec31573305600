"""A differential fuzzer of Python programs: branches, loops, early exits, exceptions and state.

    python tests/capture/program_fuzzer.py --count 5000 --jobs 2
    python tests/capture/program_fuzzer.py --first-seed 17 --count 1 --show refused --shrink

Each seeded module is captured from one to three examples, compiled, and compared exactly with eager
over a long run of calls on other values and sizes. The verdicts:

    right    every call gave eager's results, or an ingot.Error where the model itself raises
    refused  an ingot.Error from capture, the compiler or a call
    slow     it ran out of time
    WRONG    a call gave other results, or left other values in its arguments
    CHANGED  capture, whether it failed or not, left the model or the examples changed
    raw      any other exception, or a crash of the compiler

The exit status is 1 if any program is WRONG, CHANGED or raw.
"""

import argparse
import ast
import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import functools
import itertools
import multiprocessing
import random
import re
import signal
import sys
import tempfile
import traceback
import types
import warnings
from pathlib import Path

import numpy as np
import random_programs
import torch

import ingot

VERDICTS = ("right", "refused", "slow", "WRONG", "CHANGED", "raw")
FAULTS = ("WRONG", "CHANGED", "raw")
CALLS, MOST_ROWS = 32, 8
NATIVE_EVERY = 10  # LLVM takes longer than all the rest
LARGEST_RESULT = 2**16  # far below where float32 starts to round halves
MODULE_NAME = "fuzzed_program"

REPRODUCTION = """
if __name__ == "__main__":
    import ingot

    def tensors(x, gates, k):
        return torch.tensor(x), torch.tensor(gates), torch.tensor(k)

    examples = {examples}
    calls = {calls}
    dynamic = {dynamic}
    graph = ingot.capture(Model().eval(), [tensors(*e) for e in examples], dynamic_shapes=dynamic)
    library, eager = ingot.compile(graph, target="{target}"), Model().eval()
    for call in calls:
        print(library(*tensors(*call)), eager(*tensors(*call)), sep="\\n", end="\\n\\n")
"""


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    source: str
    is_dynamic: bool
    examples: list  # of (x, gates, k), as plain numbers
    calls: list

    def dynamic(self):
        rows = torch.export.Dim("rows", min=1, max=MOST_ROWS)
        return ({0: rows}, None, None) if self.is_dynamic else None


@dataclasses.dataclass(frozen=True)
class Outcome:
    verdict: str
    stage: str = ""  # capture, compile or call
    message: str = ""
    calls: range = range(0)  # those from the last reset to the one that failed

    def reason(self):
        """The message without what is particular to one program."""
        line = re.sub(r"\S+\.py:\d+:? ?|error: ", "", self.message.strip().partition("\n")[0])
        return f"{self.verdict} at {self.stage}: " + re.sub(r"`.*?`|'.*?'|\d+", "_", line)[:110]


class OutOfTime(BaseException):
    """Not an Exception, so that neither the program nor capture takes it for one of theirs."""


@contextlib.contextmanager
def time_limit(seconds):
    """Of this process's own work, which load does not stretch. Waiting may take ten times that."""

    def expire(*_):
        raise OutOfTime

    timers = {signal.SIGPROF: signal.ITIMER_PROF, signal.SIGALRM: signal.ITIMER_REAL}
    handlers = {number: signal.signal(number, expire) for number in timers}
    for timer, limit in zip(timers.values(), (seconds, 10 * seconds)):
        signal.setitimer(timer, limit, 1)
    try:
        yield
    finally:
        for number, timer in timers.items():
            signal.setitimer(timer, 0)
            signal.signal(number, handlers[number])


@contextlib.contextmanager
def saved(source):
    """Gives a function that imports the program afresh, with its own globals and classes."""
    with tempfile.TemporaryDirectory(prefix="ingot-fuzz-") as folder:
        path = Path(folder, "program.py")
        path.write_text(source)
        code = compile(source, str(path), "exec")

        def load():
            module = sys.modules[MODULE_NAME] = types.ModuleType(MODULE_NAME)
            module.__file__ = str(path)
            exec(code, vars(module))
            return module.Model().eval()

        yield load


def tensors(call):
    return tuple(map(torch.tensor, call))


def plain(value):
    """Results as data that == compares exactly. Python's and NumPy's numbers count as the same."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype), tuple(value.shape), value.tolist()
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def contents(value):
    """All that a program can reach from `value`, with the exact type of each part."""
    if isinstance(value, torch.Tensor | np.ndarray):
        inner = str(value.dtype), tuple(value.shape), value.tolist()
    elif isinstance(value, dict | types.MappingProxyType):
        inner = {repr(k): contents(v) for k, v in value.items() if not str(k).startswith("__")}
    elif isinstance(value, tuple | list | collections.deque):
        inner = [contents(item) for item in value]
    elif isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        inner = value.__code__, contents({name: cell.cell_contents for name, cell in cells})
    elif isinstance(value, torch.nn.Module | types.SimpleNamespace):
        inner = contents(vars(value))
    elif isinstance(value, type) and value.__module__ == MODULE_NAME:
        inner = contents(vars(value))
    else:
        inner = repr(value)
    return type(value), inner


def run_eager(model, call):
    """The results and what became of the arguments, or None if the model rejects them."""
    arguments = tensors(call)
    try:
        return plain([model(*arguments), arguments])
    except ValueError as error:
        if error.args != ("rejected",):
            raise
        return None


def magnitude(data):
    if isinstance(data, tuple | list):
        return max(map(magnitude, data), default=0)
    return abs(data) if isinstance(data, int | float) else 0


def is_sound(program):
    """Whether eager takes the examples, and ends every call with small numbers."""
    try:
        with saved(program.source) as load, time_limit(2):
            model = load()
            if not all(run_eager(model, example) for example in program.examples):
                return False
            model = load()
            return magnitude([run_eager(model, call) for call in program.calls]) < LARGEST_RESULT
    except (Exception, OutOfTime):
        return False


def generate(seed):
    rng = random.Random(f"inputs {seed}")
    is_dynamic, fixed_rows = rng.random() < 0.7, rng.randint(2, 5)

    def call(fewest_rows):
        rows = rng.randint(fewest_rows, MOST_ROWS) if is_dynamic else fixed_rows
        x = [[float(rng.randint(-3, 3)) for _ in range(3)] for _ in range(rows)]
        return x, [float(rng.randint(-3, 3)) for _ in range(4)], rng.randint(-1, 5)

    examples = [call(2) for _ in range(rng.randint(1, 3))]
    calls = [call(1) for _ in range(CALLS)]
    programs = (
        Program(seed, source, is_dynamic, examples, calls)
        for source in random_programs.sources(seed)
    )
    return next(filter(is_sound, programs))


def failure(stage, error, calls=range(0)):
    if isinstance(error, ingot.Error) and not re.search("internal error|with signal", str(error)):
        return Outcome("refused", stage, str(error), calls)
    frames = "".join(traceback.format_tb(error.__traceback__)[-4:])
    return Outcome("raw", stage, f"{type(error).__name__}: {error}\n{frames}", calls)


def capture(program, load):
    """The graph, or an Outcome."""
    model, examples = load(), [tensors(example) for example in program.examples]
    reachable = [model, vars(sys.modules[MODULE_NAME]), examples]
    before = contents(reachable)
    try:
        result = ingot.capture(model, examples, dynamic_shapes=program.dynamic())
    except Exception as error:
        result = failure("capture", error)
    if contents(reachable) != before:
        ending = f"failed: {result.message}" if isinstance(result, Outcome) else "succeeded"
        return Outcome("CHANGED", "capture", f"the model is not as it was\nCapture {ending}")
    return result


def compare(program, load, library):
    """After a refused call both sides start afresh, so that it cannot hide a later wrong answer."""
    model, start, outcome = load(), 0, Outcome("right")
    for number, call in enumerate(program.calls):
        want, arguments = run_eager(model, call), tensors(call)
        calls = range(start, number + 1)
        try:
            got = plain([library(*arguments), arguments])
        except Exception as error:
            if (refusal := failure("call", error, calls)).verdict == "raw":
                return refusal
            if want and outcome.verdict == "right":
                outcome = refusal
            library.reset()
            model, start = load(), number + 1
            continue
        if got != want:
            part = not want or got[0] == want[0]
            got, want = (got[part], want[part]) if want else (got[0], "ValueError")
            return Outcome("WRONG", "call", f"a call differs\ngot  {got}\nwant {want}", calls)
    return outcome


def judge(program, target, seconds):
    stage = "capture"
    try:
        with saved(program.source) as load, time_limit(seconds), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if isinstance(graph := capture(program, load), Outcome):
                return graph
            stage = "compile"
            try:
                library = ingot.compile(graph, target=target, guarded=True)
            except Exception as error:
                return failure(stage, error)
            stage = "call"
            with library:
                return compare(program, load, library)
    except OutOfTime:
        return Outcome("slow", stage, "out of time")


def smaller_sources(source):
    """The program without one statement, or with a block in place of the statement around it."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for block in (getattr(node, name, None) for name in ("body", "orelse")):
            for i, statement in enumerate(copy.copy(block) if isinstance(block, list) else []):
                if isinstance(statement, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal):
                    continue
                whole, choices = block[:], [[]]
                if isinstance(statement, ast.If | ast.For | ast.While | ast.Try):
                    choices += filter(None, [statement.body, statement.orelse])
                for choice in choices:
                    block[i : i + 1] = choice
                    if not block and block is node.body:
                        block.append(ast.Pass())
                    text = ast.unparse(tree) + "\n"
                    block[:] = whole
                    if text != source and "return" in text.partition("x, gates, k")[2]:
                        yield text


def shrink(program, outcome, target, seconds):
    """Keeps each cut after which the program fails for the same reason."""
    tried, has_shrunk = 0, False
    while True:
        fewer = [program.examples[:-1]] if len(program.examples) > 1 else []
        candidates = itertools.chain(
            (dataclasses.replace(program, source=text) for text in smaller_sources(program.source)),
            (dataclasses.replace(program, examples=examples) for examples in fewer),
        )
        for smaller in itertools.islice(candidates, tried, None):
            found = is_sound(smaller) and judge(smaller, target, seconds)
            if found and found.reason() == outcome.reason():
                program, outcome, has_shrunk = smaller, found, True
                break
            tried += 1
        else:
            if not has_shrunk:
                return program, outcome
            tried, has_shrunk = 0, False


def report(program, outcome, target):
    """A script that shows the failure."""
    heading = f"seed {program.seed}: {outcome.verdict} at {outcome.stage}: {outcome.message}"
    rows = f'({{0: torch.export.Dim("rows", min=1, max={MOST_ROWS})}}, None, None)'
    script = REPRODUCTION.format(
        examples=program.examples,
        calls=[program.calls[number] for number in outcome.calls],
        dynamic=rows if program.is_dynamic else None,
        target=target,
    )
    comment = "".join(f"# {line}\n" for line in heading.splitlines())
    return f"{comment}{program.source}\n{script}"


def try_seed(seed, target=None, seconds=30, show=FAULTS, shrinks=False):
    """The outcome, and a report if its verdict is among `show`."""
    torch.set_num_threads(1)
    target = target or ("reference" if seed % NATIVE_EVERY else "native")
    program = generate(seed)
    outcome = judge(program, target, seconds)
    if outcome.verdict not in show:
        return outcome, ""
    if shrinks and outcome.verdict not in ("right", "slow"):
        return outcome, report(*shrink(program, outcome, target, seconds), target)
    return outcome, report(program, outcome, target)


def fuzz(seeds, jobs=1, **options):
    """Yields what try_seed gives for each, in order."""
    attempt = functools.partial(try_seed, **options)
    if jobs == 1:
        yield from map(attempt, seeds)
        return
    with concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(attempt, seeds)


def tally(outcomes):
    """Takes outcomes by seed. Lists each reason with its first seeds, and then the totals."""
    reasons = collections.defaultdict(list)
    for seed, outcome in outcomes.items():
        if outcome.verdict != "right":
            reasons[outcome.reason()].append(seed)
    lines = [
        f"{len(seeds):5} {reason} (seeds {' '.join(map(str, seeds[:6]))})"
        for reason, seeds in sorted(reasons.items(), key=lambda item: -len(item[1]))
    ]
    counts = collections.Counter(outcome.verdict for outcome in outcomes.values())
    return "\n".join([*lines, ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--first-seed", type=int, default=0)
    add("--count", type=int, default=100)
    add("--jobs", type=int, default=1, help="processes")
    add("--target", help=f"by default reference, and native for every {NATIVE_EVERY}th seed")
    add("--seconds", type=float, default=30, help="of CPU time for each program")
    add("--show", nargs="*", choices=VERDICTS, default=FAULTS, help="print these as scripts")
    add("--shrink", dest="shrinks", action="store_true", help="cut them down first")
    options = vars(parser.parse_args())
    first = options.pop("first_seed")
    seeds, outcomes = range(first, first + options.pop("count")), {}
    with contextlib.suppress(KeyboardInterrupt):
        for seed, (outcome, script) in zip(seeds, fuzz(seeds, **options)):
            outcomes[seed] = outcome
            if script:
                print(script, flush=True)
            if len(outcomes) % 100 == 0:
                print(tally(outcomes).splitlines()[-1], file=sys.stderr)
    print(tally(outcomes))
    return any(outcome.verdict in FAULTS for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
