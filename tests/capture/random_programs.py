"""Writes a seeded random nn.Module as Python source, from the tables in program_grammar.py."""

import ast
import random
import re
import textwrap

import program_grammar as grammar

FEWEST_STATEMENTS, MOST_STATEMENTS = 5, 25
# Capture's time grows faster than a program does, so four seeds in five give a short one.
MOST_IF_SHORT, LONG_EVERY = 12, 5
DEEPEST_BLOCK, DEEPEST_LOOP = 3, 2
PLACES = {"attribute": 8, "buffer": 4, "dict": 1, "object": 1, "class": 1, "global": 1}

IMPORTS = """\
import itertools
from collections import deque
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
"""
LINEAR = """\
def linear(seed):
    layer = nn.Linear(3, 3).requires_grad_(False)
    layer.weight.copy_((torch.arange(9).view(3, 3) ** 2 + seed) % 3 - 1)
    layer.bias.fill_(seed - 1)
    return layer
"""
CLOSURE = """\
def make_{name}():
    value = {first}

    def update(v):
        nonlocal value
        value = {update}
        return value

    return update
"""


class OutOfScope(Exception):
    pass


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ").splitlines()


def widened(scope, productions, rename=str):
    """The newest productions are the likeliest, so that a loop's body uses its variable."""
    scope = dict(scope)
    for name, texts in productions.items():
        old = scope.get(name, [])
        scope[name] = old + [*map(rename, texts)] * max(1, len(old) // (2 * len(texts)))
    return scope


class Owner:
    """A class that is being written."""

    def __init__(self, name):
        self.name, self.attributes, self.setup = name, [], []

    def source(self, methods):
        setup = ["def __init__(self):", *indented(["super().__init__()", *self.setup])]
        parts = filter(None, [self.attributes, setup, *methods])
        body = "\n\n".join("\n".join(indented(part)) for part in parts)
        return f"class {self.name}(nn.Module):\n{body}\n"


class Writer:
    def __init__(self, rng):
        self.rng, self.names, self.definitions = rng, set(), []
        self.features = {
            name: weight
            for name, (chance, weight) in grammar.FEATURES.items()
            if rng.random() < chance
        }

    def pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def new_name(self, stem):
        name = next(
            n for i in range(1, 999) if (n := f"{stem}{i}".removesuffix("1")) not in self.names
        )
        self.names.add(name)
        return name

    def produce(self, name, scope):
        texts = scope.get(name, [])
        for text in self.rng.sample(texts, len(texts)):
            try:
                return self.expand(text, scope)
            except OutOfScope:
                continue
        raise OutOfScope

    def expand(self, text, scope):
        same = {name: self.produce(name, scope) for name in re.findall(r"\$(\w+)", text)}
        text = re.sub(r"\$(\w+)", lambda match: same[match[1]], text)
        return re.sub(r"<(\w+)>", lambda match: self.produce(match[1], scope), text)

    def write(self, statement, scope, depth, loops, body=None):
        """Its lines, and the scope after it. `body` starts its first block."""
        stems = dict.fromkeys(re.findall(r"#(\w+)", statement.text))
        lines = self.expand(statement.text, scope).splitlines()
        names = {stem: self.new_name(stem) for stem in stems}

        def rename(text):
            return re.sub(r"#(\w+)", lambda match: names[match[1]], text)

        inner, written = widened(scope, statement.inside, rename), []
        for line in lines:
            if line.strip() != "...":
                written.append(rename(line))
                continue
            count = self.rng.choice([1, 1, 2, 2, 3]) - bool(body)
            plan = [*filter(None, [body]), *[None] * count]
            self.rng.shuffle(plan)
            written += indented(self.block(plan, inner, depth + 1, loops + bool(statement.inside)))
            body = None
        return written, widened(scope, statement.after, rename)

    def choose(self, depth, loops, needs_block):
        while True:
            feature = self.pick(self.features)
            statement = self.rng.choice([s for s in grammar.STATEMENTS if s.feature == feature])
            has_block = "..." in statement.text
            is_loop = re.search(r"\b(for|while) ", statement.text)
            if is_loop and loops >= (1 if feature == "long for" else DEEPEST_LOOP):
                continue
            if has_block and self.rng.random() < depth / DEEPEST_BLOCK:
                continue
            if has_block or not needs_block:
                return statement

    def block(self, plan, scope, depth=0, loops=0):
        """`plan` has for each statement None, its text, or a list of the text that it must nest."""
        lines = []
        for wanted in plan:
            if isinstance(wanted, str):
                lines += self.expand(wanted, scope).splitlines()
                continue
            for _ in range(100):
                statement = self.choose(depth, loops, needs_block=bool(wanted))
                try:
                    more, scope = self.write(statement, scope, depth, loops, wanted and wanted[0])
                except OutOfScope:
                    continue
                lines += more
                break
        return lines

    def place(self, holder, owner, declarations):
        """Gives state a home, and returns the expression that reaches it."""
        name, place = self.new_name(holder.name), self.pick(PLACES)
        if place == "global" or not owner:
            self.definitions.append(f"{name.upper()} = {holder.first}\n")
            declarations.append(f"global {name.upper()}")
            return name.upper()
        if place == "class":
            owner.attributes.append(f"{name} = {holder.first}")
            return f"{owner.name}.{name}"
        if place == "dict":
            owner.setup.append(f"self.{name} = {{'value': {holder.first}}}")
            return f"self.{name}['value']"
        if place == "object":
            owner.setup.append(f"self.{name} = SimpleNamespace(value={holder.first})")
            return f"self.{name}.value"
        if place == "buffer" and holder.first.startswith("torch."):
            owner.setup.append(f"self.register_buffer('{name}', {holder.first})")
        else:
            owner.setup.append(f"self.{name} = {holder.first}")
        return f"self.{name}"

    def hold(self, holder, reference, scope, nesting):
        """The scope with the holder in it, and a statement that updates it."""

        def rename(text):
            return text.replace("@", reference)

        update = rename(self.rng.choice(holder.updates))
        scope = widened(scope, {**holder.gives, "update": holder.updates}, rename)
        can_nest = self.features.keys() & {"if", "for"}
        return scope, [update] if can_nest and self.rng.random() < nesting else update

    def add_state(self, owner, scope, declarations):
        """The new scope, and statements that update and read the state."""
        if owner and self.rng.random() < 0.08:
            name, (first, update) = self.new_name("tracker"), self.rng.choice(grammar.CLOSURES)
            self.definitions.append(CLOSURE.format(name=name, first=first, update=update))
            owner.setup.append(f"self.{name} = make_{name}()")
            return scope, [f"$var = $var + self.{name}(<held>)"]
        holder = self.rng.choices(grammar.STATE, [h.weight for h in grammar.STATE])[0]
        reference = self.place(holder, owner, declarations)
        scope, update = self.hold(holder, reference, scope, nesting=0.35)
        read = f"$var = $var + {holder.shown.replace('@', reference)}"
        return scope, [update, read] if "@" in holder.shown else [update]

    def callee(self, owner):
        """Writes a function, a method or a submodule. Returns its productions and its methods."""
        kind = self.rng.choice(["function", "method", "module", "modules"])
        home = {"function": None, "method": owner}.get(kind, Owner("Block"))
        scope = widened(grammar.EXPRESSIONS, {"var": ["v"], "result": ["<vector>", "v"]})
        start, plan = [], [None] * self.rng.randint(1, 2)
        if self.rng.random() < 0.3:
            scope, more = self.add_state(home, scope, start)
            plan += more
        if self.rng.random() < 0.6:
            plan.append("if <condition>:\n    return <result>")
        self.rng.shuffle(plan)
        body = indented([*start, "v = v + 1", *self.block(plan, scope, depth=1), "return v"])
        if kind == "function":
            self.definitions.append("\n".join(["def helper(v, gates):", *body, ""]))
            return {"callee": ["helper"]}, []
        if kind == "method":
            return {"callee": ["self.refine"]}, [["def refine(self, v, gates):", *body]]
        self.definitions.append(home.source([["def forward(self, v, gates):", *body]]))
        if kind == "module":
            owner.setup.append("self.block = Block()")
            return {"callee": ["self.block"]}, []
        owner.setup.append("self.blocks = nn.ModuleList([Block(), Block()])")
        return {"callee": ["self.blocks[0]"], "blocks": ["self.blocks"]}, []

    def program(self):
        rng, owner, methods = self.rng, Owner("Model"), []
        variables = ["y", "z"][: rng.randint(1, 2)]
        scope = widened(grammar.EXPRESSIONS, grammar.FORWARD)
        start = [self.expand(f"{name} = <given> * <digit>", scope) for name in variables]
        start.append("count = 0")
        scope = widened(scope, {"var": variables, "count": ["count"]})
        plan = [None] * rng.randint(1, 4)
        results, early = [*variables, "count"], [*["<vector>"] * len(variables), "<count>"]

        if "call" in self.features:
            productions, methods = self.callee(owner)
            scope = widened(scope, productions)
            plan.append("$var = ($var + <callee>(<held>, gates))<bound>")
        if "layers" in self.features:
            self.definitions.append(LINEAR)
            count = rng.randint(2, 4)
            owner.setup.append(f"self.layers = nn.ModuleList(linear(i) for i in range({count}))")
            scope = widened(scope, {"layers": ["self.layers"]})
        if rng.random() < 0.35:
            holder = rng.choice(grammar.LOCALS)
            start.append(self.expand(f"{holder.name} = {holder.first}", scope))
            scope, update = self.hold(holder, holder.name, scope, nesting=0.95)
            plan.append(update)
            results.append(f"y + {holder.shown.replace('@', holder.name)}")
            early.append(results[-1])
        declarations = []
        for _ in range(rng.choice([0, 0, 1, 1, 1, 2])):
            scope, more = self.add_state(owner, scope, declarations)
            plan += more

        rng.shuffle(plan)
        body = self.block(plan, widened(scope, {"result": [", ".join(early)]}))
        body = [*declarations, *start, *body, f"return {', '.join(results)}"]
        methods.append(["def forward(self, x, gates, k):", *indented(body)])
        return "\n\n".join([IMPORTS, *self.definitions, owner.source(methods)])


def statement_count(source):
    """Of the functions that a call runs."""
    functions = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef) and node.name in ("forward", "refine", "helper")
    ]
    return sum(isinstance(node, ast.stmt) for f in functions for node in ast.walk(f)) - len(
        functions
    )


def sources(seed):
    """An endless series of programs of a size that people write. Each defines `Model`."""
    rng = random.Random(seed)
    most = MOST_STATEMENTS if seed % LONG_EVERY == 1 else MOST_IF_SHORT
    while True:
        try:
            source = Writer(rng).program()
        except OutOfScope:
            continue
        if FEWEST_STATEMENTS <= statement_count(source) <= most:
            yield source
