"""Random nests of branches and loops over tensors that grow, alias and are written in place.

They are written as capture's operators, so they reach forms that capture rarely gives. Values are
small integers, which makes every comparison exact.
"""

import random

import pytest
import torch
from call_programs import Eager, program_text

import ingot
from support import assert_same

ROWS, VECTORS, TABLES, COUNTS = ("g", "h"), ("u", "v"), ("s", "t"), ("a", "b")


def size(p, x):
    return p("sym_size.int", x, 0)


def total(p, x):
    return p("remainder.Scalar", p("sum.dim_IntList", x, [0]), 7)


def wrapped(p, x):
    return p("remainder.Scalar", x, 11)


def assignment(rng, aliases):
    """The name that it binds, if any, and a function that gives the value."""
    g, h = rng.choices(ROWS, k=2)
    u, v = rng.choices(VECTORS, k=2)
    s, t = rng.choices(TABLES, k=2)
    a, b = rng.choices(COUNTS, k=2)
    k = rng.randint(1, 4)
    choices = [
        *[(g, lambda p, e: p("cat", [e[g], p("unsqueeze", e[u], 0)]))] * 4,
        (g, lambda p, e: p("cat", [e[g], p("slice.Tensor", e[h], 0, 0, 2)])),
        (g, lambda p, e: p("cat", [p("unsqueeze", e[u], 0), e[g]])),
        (g, lambda p, e: p("clone", p("slice.Tensor", e[h], 0, -k))),
        (g, lambda p, e: p("clone", p("slice.Tensor", e[g], 0, 1))),
        (g, lambda p, e: wrapped(p, p("add.Tensor", e[h], e[u]))),
        (u, lambda p, e: wrapped(p, p("add.Tensor", e[v], total(p, e[g])))),
        (u, lambda p, e: p("add.Scalar", total(p, e[s]), e[a] % 5)),
        (u, lambda p, e: p("clone", p("select.int", e[s], 0, e[a] % 3))),
        (s, lambda p, e: p("select_scatter", e[t], e[u], 0, e[a] % 3)),
        (s, lambda p, e: wrapped(p, p("add.Tensor", p("flip", e[t], [0]), e[u]))),
        (a, lambda p, e: e[b] + k),
        (a, lambda p, e: (e[a] + 1) % (k + 1)),
        (a, lambda p, e: size(p, e[g])),
        (None, lambda p, e: p("copy_", p("select.int", e[s], 0, e[a] % 3), e[u])),
        (None, lambda p, e: p("copy_", p("slice.Tensor", e[g], 0, -1), e[u])),
        (None, lambda p, e: p("add_.Scalar", e[u], k)),
    ]
    if aliases:
        choices += [(g, lambda p, e: e[h]), (u, lambda p, e: e[v]), (s, lambda p, e: e[t])] * 2
    return rng.choice(choices)


def condition(rng):
    u, a, g, k = rng.choice(VECTORS), rng.choice(COUNTS), rng.choice(ROWS), rng.randint(0, 4)
    return rng.choice(
        [
            lambda p, e: p("item", p("gt.Scalar", p("remainder.Scalar", p("sum", e[u]), 6), k)),
            lambda p, e: e[a] % 5 == k,
            lambda p, e: e[a] < k,
            lambda p, e: size(p, e[g]) > k,
        ]
    )


class Block:
    def __init__(self, rng, depth, aliases):
        self.steps, self.names = [], set()
        for _ in range(rng.randint(1, 4)):
            if rng.random() < depth / 4:
                rng.choice([self.add_branch, self.add_loop])(rng, depth - 1, aliases)
            else:
                name, value = assignment(rng, aliases)
                self.add([name] if name else [], lambda p, e, value=value: [value(p, e)])

    def add(self, names, step):
        self.steps.append((names, step))
        self.names.update(names)

    def run(self, p, env, names):
        env = dict(env)
        for bound, step in self.steps:
            env.update(zip(bound, step(p, env)))
        return [env[name] for name in names]

    def add_branch(self, rng, depth, aliases):
        holds, sides = condition(rng), [Block(rng, depth, aliases) for _ in range(2)]
        if rng.random() < 0.5:
            sides[rng.randrange(2)].steps = []
        names = sorted(sides[0].names | sides[1].names)

        def step(p, e):
            first, second = (lambda side=side: side.run(p, e, names) for side in sides)
            return p.cond(holds(p, e), first, second)

        self.add(names, step)

    def add_loop(self, rng, depth, aliases):
        body, stops = Block(rng, depth, aliases), condition(rng) if rng.random() < 0.5 else None
        names, count, form = sorted(body.names), rng.choice([None, 0, 1, 3]), rng.randrange(2)
        unused = [None] * len(names)

        def step(p, e):
            end = size(p, e["x"]) if count is None else count

            def one_pass(i, *values):
                def inside():
                    new = body.run(p, e | dict(zip(names, values)), names)
                    done = stops(p, e | dict(zip(names, new))) if stops else False
                    if form:
                        return [*p.cond(done, lambda: [1], lambda: [0]), *new]
                    again = [True, i + 1, *new, *unused]
                    return p.cond(done, lambda: [False, None, *unused, *new], lambda: again)

                if not form:
                    return p.cond(i < end, inside, lambda: [False, None, *unused, *values])
                way, *new = p.cond(i < end, inside, lambda: [2, *values])
                return [way == 0, i + 1, *new, *new]

            return p.loop(one_pass, (4, 4), i=0, **{name: e[name] for name in names})

        self.add(names, step)


def random_program(seed):
    rng = random.Random(seed)
    block = Block(rng, 2, aliases=seed % 2 == 0)
    initial = dict.fromkeys(ROWS, torch.ones(rng.randrange(2), 4))
    initial |= dict.fromkeys(VECTORS, torch.arange(4.0)) | dict.fromkeys(TABLES, torch.eye(3, 4))
    initial |= dict.fromkeys(COUNTS, rng.randrange(3))
    kept = [name for name in initial if rng.random() < 0.4]
    returned = [name for name in initial if rng.random() < 0.6] or ["g"]

    def forward(p, x):
        env = {"x": x, "g": p("clone", x), "u": total(p, x)}
        for name, value in initial.items():
            if name in kept:
                env[name] = p.load(name, value, (50, 50))
            elif name not in env:
                env[name] = p("clone", p.constant(value)) if torch.is_tensor(value) else value
        env = dict(zip(initial, block.run(p, env, initial)))
        for name in kept:
            p.store(name, env[name])
        return [env[name] for name in returned]

    return forward


def check_seed(seed, folder, target):
    """Gives how many calls were served. A bound may stop it, but nothing is wrong."""
    forward, path = random_program(seed), folder / "program.ir"
    path.write_text(program_text({forward: ["f32[n, 4]"]}, "symbol n [0, 5] example 3"))
    library = ingot.compile(path, target=target, guarded=True)
    eager, generator = Eager(), torch.Generator().manual_seed(seed)
    for served, n in enumerate((3, 0, 5, 1, 2, 4)):
        x = torch.randint(9, (n, 4), generator=generator).float()
        try:
            got = library(x)
        except ingot.RunError as error:
            assert "--max" in str(error) or "at most" in str(error), error
            return served
        assert_same(got, forward(eager, x), tolerance=0)
    return 6


@pytest.mark.parametrize("first", [0, *(pytest.param(k, marks=pytest.mark.full) for k in (1, 2))])
def test_random_programs_match_eager(first, tmp_path, target):
    seeds = range(200 * first, 200 * first + (200 if first else 12))
    served = [check_seed(seed, tmp_path, target) for seed in seeds]
    assert sum(served) >= 0.8 * 6 * len(seeds)
