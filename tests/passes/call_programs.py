"""Programs in the terms of ingot.capture's own operators, without capture.

A program is a function that takes a `p` and its inputs. With `Eager` it runs in PyTorch, and with
`Writer` it becomes IR text at the stage of calls.
"""

import json
import operator
import re

import torch

DTYPES = {torch.float32: "f32", torch.int64: "i64", torch.bool: "bool"}


def find_operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class Eager:
    def __init__(self):
        self.state = {}

    def __call__(self, name, *args, **kwargs):
        return find_operator(name)(*args, **kwargs)

    def cond(self, holds, then, otherwise):
        return then() if holds else otherwise()

    def loop(self, body, observed=None, **carried):
        values = list(carried.values())
        while True:
            go, *rest = body(*values)
            if not go:
                return rest[len(values) :]
            values = rest[: len(values)]

    def guard(self, holds):
        assert holds

    def constant(self, tensor):
        return tensor

    def load(self, name, initial, observed=None):
        value = self.state.get(name, initial)
        return value.clone() if torch.is_tensor(value) else value

    def store(self, name, value):
        self.state[name] = value.clone() if torch.is_tensor(value) else value

    def succeeds(self, body):
        try:
            body()
        except (RuntimeError, IndexError, ZeroDivisionError, ValueError):
            return False
        return True


class Value:
    """Python's operators work on it as on a number."""

    def __init__(self, writer):
        self.writer = writer
        self.text = f"%{writer.count}"
        writer.count += 1


def add_operator(name):
    def apply(a, b):
        writer = (a if isinstance(a, Value) else b).writer
        return writer.call(f"_operator.{name}", {"a": a, "b": b})[0]

    setattr(Value, f"__{name}__", apply)
    if hasattr(operator, f"i{name}"):
        setattr(Value, f"__r{name}__", lambda a, b: apply(b, a))


for _name in "add sub mul floordiv truediv mod lt le gt ge eq ne".split():
    add_operator(_name)


class Region(str):
    count: int


class Writer:
    def __init__(self):
        self.count = 0
        self.constants = []
        self.lines = []

    def text(self, x):
        if isinstance(x, Value):
            return x.text
        if isinstance(x, Region):
            return x
        if isinstance(x, list | tuple):
            return f"[{', '.join(map(self.text, x))}]"
        if isinstance(x, torch.dtype):
            x = str(x).removeprefix("torch.")
        return "none" if x is None else json.dumps(x)

    def call(self, name, arguments, count=1, observed=None):
        results = [Value(self) for _ in range(count)]
        left = ", ".join(result.text for result in results) + " = " * bool(count)
        right = ", ".join(f"{key}={self.text(value)}" for key, value in arguments.items())
        tail = f" observed {list(observed)}" if observed else ""
        self.lines.append(f'{left}call "{name}"({right}){tail}')
        return results

    def named(self, x):
        return x if isinstance(x, Value) else self.call("ingot.literal", {"value": x})[0]

    def region(self, body, count=0):
        outer, self.lines = self.lines, []
        parameters = [Value(self) for _ in range(count)]
        yields = [self.named(x) for x in body(*parameters)]
        self.lines.append(f"yield {self.text(yields)[1:-1]}")
        region = Region("\n".join([f"region({self.text(parameters)[1:-1]}) {{", *self.lines, "}"]))
        region.count, self.lines = len(yields), outer
        return region

    def __call__(self, name, *args, **kwargs):
        schema = find_operator(name)._schema
        arguments = dict(zip((a.name for a in schema.arguments), args)) | kwargs
        results = self.call(str(find_operator(name)), arguments, len(schema.returns))
        return results[0] if len(results) == 1 else results

    def cond(self, holds, then, otherwise):
        sides = {"true_fn": self.region(then), "false_fn": self.region(otherwise)}
        arguments = {"pred": holds, **sides, "operands": []}
        return self.call("higher_order.cond", arguments, sides["true_fn"].count)

    def loop(self, body, observed=None, **carried):
        region = self.region(body, len(carried))
        arguments = {"carried": list(carried.values()), "names": list(carried), "body": region}
        return self.call("ingot.loop", arguments, region.count - 1 - len(carried), observed)

    def guard(self, holds):
        self.call("ingot.guard", {"condition": holds, "message": "a guard"}, 0)

    def constant(self, tensor):
        number, value = len(self.constants), Value(self)
        kind = f"{DTYPES[tensor.dtype]}{list(tensor.shape)}"
        data = json.dumps(tensor.flatten().tolist())
        self.constants.append(f'constant @{number} "c{number}" {kind} = {data}')
        self.lines.append(f"{value.text} = constant @{number}")
        return value

    def load(self, name, initial, observed=None):
        initial = self.constant(initial) if torch.is_tensor(initial) else initial
        return self.call("ingot.load", {"name": name, "initial": initial}, 1, observed)[0]

    def store(self, name, value):
        self.call("ingot.store", {"name": name, "value": value}, 0)

    def succeeds(self, body):
        region = self.region(lambda: [body()][:0])
        unnamed = Region(re.sub(r"^%.*? = call", "call", region, flags=re.MULTILINE))
        return self.call("ingot.succeeds", {"body": unnamed})[0]


def program_text(functions, symbols=""):
    """`functions` maps each to the types of its inputs, such as "f32[n, 4]"."""
    writer, bodies = Writer(), []
    for function, types in functions.items():
        inputs = [Value(writer) for _ in types]
        writer.lines = [f'function "{function.__name__}" {{']
        for k, (value, kind) in enumerate(zip(inputs, types)):
            writer.lines.append(f'input {value.text} "x{k}" tensor {kind}')
        outputs = [writer.named(x) for x in function(writer, *inputs)]
        writer.lines += [f'output "y{k}" {y.text}' for k, y in enumerate(outputs)]
        bodies += [*writer.lines, "}"]
    return "\n".join(["stage calls", symbols, *writer.constants, *bodies, ""])


def while_loop(p, test, step, observed=None, **carried):
    """`while test(*values): values = step(*values)`, in the form that capture gives it."""
    unused = [None] * len(carried)

    def body(*values):
        return p.cond(
            test(*values),
            lambda: [True, *step(*values), *unused],
            lambda: [False, *unused, *values],
        )

    return p.loop(body, observed, **carried)
