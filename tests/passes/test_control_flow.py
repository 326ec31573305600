"""Branches, loops and state as capture writes them, compiled and compared with eager."""

import copy
import re

import pytest
import torch
from call_programs import Eager, program_text, while_loop

import ingot
from support import assert_same, run_ingot

N = "symbol n [0, 40] example 5"
ROWS = [(torch.randn(n, 4),) for n in (5, 0, 1, 2, 40, 13, 7)]


class Compiled:
    def __init__(self, folder, target):
        self.path, self.target = folder / "program.ir", target

    def __call__(self, functions, symbols=N, **options):
        self.path.write_text(program_text(functions, symbols))
        return ingot.compile(self.path, target=self.target, guarded=True, **options)

    def check(self, function, types=("f32[n, 4]",), calls=ROWS, **options):
        library, eager = self({function: types}, **options), Eager()
        for inputs in calls:
            assert_same(library(*copy.deepcopy(inputs)), function(eager, *copy.deepcopy(inputs)))
        return library

    def dump(self, after):
        arguments = ["--dump-after", after, "--target", "x86-64-v3"]
        return run_ingot("inspect", self.path, *arguments).stdout

    def output_types(self):
        text = self.dump("simplify")
        outputs = re.findall(r'output "\w+"(?: \w+)? (%\d+)', text)
        return [re.search(rf"{y}: (\w+\[.*?\])", text)[1] for y in outputs]


@pytest.fixture
def compiled(tmp_path, target):
    return Compiled(tmp_path, target)


def size(p, x, axis=0):
    return p("sym_size.int", x, axis)


def is_positive(p, x):
    return p("item", p("gt.Scalar", p("sum", x), 0))


def empty(p, *shape):
    return p("zeros", list(shape))


def row(p, x, i):
    return p("slice.Tensor", x, 0, i, i + 1)


def none_on_one_side(p, x):
    def found():
        kept = p("masked_select", x, p("gt.Scalar", x, 0))
        return [0, kept, size(p, kept) + 1, 0.5, None, None]

    way, kept, count, scale, other, _ = p.cond(
        is_positive(p, x), found, lambda: [1, None, None, None, p("neg", x), None]
    )
    return p.cond(
        way == 0,
        lambda: [p("mul.Scalar", kept, scale), count],
        lambda: [p("reshape", other, [size(p, x) * 4]), 0],
    )


def none_after_a_proved_test(p, x):
    (y,) = p.cond(size(p, x) >= 0, lambda: [None], lambda: [x])
    never = p("item", p("gt.Scalar", p("sum", x), 1e9))
    return p.cond(never, lambda: [p("neg", y)], lambda: [x])


def sides_that_always_fail(p, x):
    never = p("item", p("gt.Scalar", p("sum", x), 1e9))

    def guarded():
        p.guard(False)
        return [empty(p, 3, 3)]

    (y,) = p.cond(never, guarded, lambda: [x])
    return p.cond(never, lambda: [p("add.Tensor", y, empty(p, 3))], lambda: [p("neg", y)])


def running_sums(p, x):
    def step(i, total, sums):
        total = p("add.Tensor", total, row(p, x, i))
        return i + 1, total, p("cat", [sums, total])

    return while_loop(
        p, lambda i, *_: i < size(p, x), step, i=0, total=empty(p, 1, 4), sums=empty(p, 0, 4)
    )


def filter_with_break(p, x):
    def body(i, kept, marks, weight):
        def inside():
            r = row(p, x, i)
            grown = p.cond(
                is_positive(p, r),
                lambda: [p("cat", [kept, r]), p("cat", [marks, p("full", [1], i)])],
                lambda: [kept, marks],
            )
            stops = p("item", p("gt.Scalar", p("sum", r), 3))
            return [*p.cond(stops, lambda: [1], lambda: [0]), *grown]

        way, k, m = p.cond(i < size(p, x), inside, lambda: [2, kept, marks])
        p.guard(size(p, m) == size(p, k) + 1)
        return p.cond(
            way == 0,
            lambda: [True, i + 1, k, m, weight * 0.5 + i, None, None, None, None],
            lambda: [False, None, None, None, None, i, k, m, weight],
        )

    marks = p("full", [1], -1)
    return p.loop(body, i=0, kept=empty(p, 0, 4), marks=marks, weight=1.0)


def last_rows(p, x):
    def step(i, window):
        return i + 1, p("slice.Tensor", p("cat", [window, row(p, x, i)]), 0, -6)

    return while_loop(p, lambda i, _: i < size(p, x), step, i=0, window=empty(p, 0, 4))


def shrinking(p, x):
    def step(rest, total):
        first = p("select.int", rest, 0, 0)
        return p("slice.Tensor", rest, 0, 2), p("add.Tensor", total, first)

    return while_loop(p, lambda rest, _: size(p, rest) > 1, step, rest=x, total=empty(p, 4))


def doubling(p, x):
    return while_loop(p, lambda i, _: i < 3, lambda i, y: (i + 1, p("cat", [y, y], 1)), i=0, y=x)


def triangle(p, x):
    def outer(i, rows):
        def inner(k, rows):
            return k + 2, p("cat", [rows, p("mul.Scalar", row(p, x, k), i)])

        return i + 1, while_loop(p, lambda k, _: k < i, inner, k=0, rows=rows)[1]

    return while_loop(p, lambda i, _: i < size(p, x), outer, i=0, rows=empty(p, 0, 4))


def writes_in_place(p, x):
    out = p("zeros_like", x)

    def step(i, h):
        p("add_.Tensor", h, p("select.int", x, 0, i))
        new = p("tanh", h)
        p("mul_.Scalar", new, 2)
        p("copy_", p("select.int", out, 0, i), p("add.Tensor", new, h))
        return i + 1, new

    return [out, *while_loop(p, lambda i, _: i < size(p, x), step, i=0, h=empty(p, 4))]


def set_by_the_first_pass(p, x):
    def step(i, last, total, is_first):
        r = p("select.int", x, 0, i)
        (total,) = p.cond(is_first, lambda: [total], lambda: [p("addcmul", total, r, last)])
        return i + 1, r, total, False

    carried = {"i": 0, "last": None, "total": empty(p, 4), "is_first": True}
    return while_loop(p, lambda i, *_: i < size(p, x), step, **carried)[2:]


def until_small(p, x):
    def body(y, norms):
        y = p("mul.Scalar", y, 0.5)
        norm = p("sum", p("abs", y))
        norms = p("cat", [norms, p("unsqueeze", norm, 0)])
        large = p("masked_select", y, p("gt.Scalar", y, 0.001))
        return [p("item", p("gt.Scalar", norm, 0.5)), y, norms, norms, large]

    return p.loop(body, (5, 5), y=x, norms=empty(p, 0))


def generate(p, x):
    """As transformers does it: the length ends the loop only through tensors."""
    limit = size(p, x) + 70

    def body(tokens, mask, cache):
        p.guard(size(p, mask) == size(p, cache, 1) + 1)
        p.guard(size(p, tokens) > 0)
        last = p("slice.Tensor", tokens, 0, -1)
        cache = p("cat", [cache, p("expand", p("sin", last), [2, 1, 4])], 1)
        scores = p("softmax.int", p("add.Tensor", p("sum.dim_IntList", cache, [2]), mask), 1)
        new = p("sum.dim_IntList", p("bmm", p("unsqueeze", scores, 1), cache), [0])
        tokens = p("cat", [tokens, new])
        mask = p("cat", [mask, empty(p, 1)])
        is_long = p("full", [1], size(p, tokens) >= limit, dtype=torch.bool)
        is_done = p("bitwise_or.Tensor", is_long, p("gt.Scalar", p("sum", new), 2.0))
        return p.cond(
            p("item", is_done),
            lambda: [False, None, None, None, tokens],
            lambda: [True, tokens, mask, cache, None],
        )

    tokens = p("cat", [p("ones", [1, 4]), x])
    cache = p("clone", p("expand", x, [2, -1, 4]))
    return p.loop(body, (3, 3), tokens=tokens, mask=empty(p, size(p, x) + 1), cache=cache)


def ends_a_pass_later(p, x):
    """The test is a carried flag, and the result is a parameter."""

    def body(rows, goes_on):
        def step():
            longer = p("cat", [rows, p("cos", p("slice.Tensor", rows, 0, -1))])
            return [longer, p("item", p("full", [], size(p, longer) < 300, dtype=torch.bool))]

        return [goes_on, *p.cond(goes_on, step, lambda: [None, None]), rows]

    return p.loop(body, (3, 3), rows=p("cat", [p("ones", [1, 4]), x]), goes_on=True)


def sums_that_start_as_one_number(p, x):
    def step(i, total):
        return i + 1, p("add.Tensor", total, p("mul.Scalar", x, i))

    _, total = while_loop(p, lambda i, _: i < 3, step, i=0, total=p("ones", [1, 1]))
    mean = p("lerp.Scalar", p.load("mean", torch.zeros(1)), p("sum.dim_IntList", total, [0]), 0.5)
    p.store("mean", mean)
    return [total, mean]


def numbers_wider_than_32_bits(p, x):
    def step(i, seed, far):
        return i + 1, (seed * 1103515245 + 12345) % 2**31, far + 10**9

    seed = p.load("seed", 7)
    _, seed, far = while_loop(p, lambda i, *_: i < size(p, x), step, i=0, seed=seed, far=0)
    p.store("seed", seed)
    return [seed, far]


def complex_rows(p, x):
    z = p("view_as_complex", p("view", x, [-1, 2, 2]))

    def step(i, rows):
        return i + 1, p("cat", [rows, p("mul.Tensor", row(p, z, i), row(p, z, i))])

    none = p("slice.Tensor", z, 0, 0, 0)
    return while_loop(p, lambda i, _: i < size(p, x), step, i=0, rows=none)[1:]


def swapped_buffers(p, x):
    def step(i, old, new):
        p("copy_", new, p("add.Tensor", p("roll", old, [1]), p("select.int", x, 0, i)))
        return i + 1, new, old

    first, second = p("ones", [4]), empty(p, 4)
    _, last, _ = while_loop(p, lambda i, *_: i < size(p, x), step, i=0, old=first, new=second)
    p("neg_", last)
    return [first, second]


def growing_state(p, x):
    context = p("cat", [p.load("context", torch.zeros(0, 4), (20, 20)), x])
    count = p.load("count", 1)
    p.guard(size(p, context) + 1 == count + size(p, x))
    p.store("context", context)
    p.store("count", count + size(p, x))
    return [p("sin", context)]


def window_of_state(p, x):
    window = p("cat", [p.load("window", torch.ones(2, 4)), x])
    p("mul_.Scalar", window, 0.5)
    p.store("window", p("slice.Tensor", window, 0, -6))
    return [window]


def queue_of_state(p, x):
    queue = p("cat", [p.load("queue", torch.ones(3, 0)), p("full", [3, 1], size(p, x) * 1.0)], 1)
    (queue,) = p.cond(
        size(p, queue, 1) > 3, lambda: [p("slice.Tensor", queue, 1, 1)], lambda: [queue]
    )
    p.store("queue", queue)
    return [queue]


def numbers_as_state(p, x):
    ring, place = p.load("ring", torch.zeros(3, 4)), p.load("place", 0)
    level, has_run = p.load("level", 0.25), p.load("has_run", False)
    p("copy_", p("select.int", ring, 0, place), p("sum.dim_IntList", x, [0]))
    p.store("ring", ring)
    p.store("place", p.cond(place + 1 == 3, lambda: [0], lambda: [place + 1])[0])
    p.cond(has_run, lambda: [p.store("level", level * 1.5)][:0], lambda: [])
    p.store("has_run", True)
    return [p("clone", ring), empty(p, place), level]


def state_after_the_first_call(p, x):
    def extended():
        return [p("cat", [p.load("cache", torch.zeros(2, 0, 4), (30, 30)), new], 1)]

    new = p("stack", [x, p("neg", x)])
    (cache,) = p.cond(p.load("has_cache", False), extended, lambda: [new])
    p.store("cache", cache)
    p.store("has_cache", True)
    return [p("sum.dim_IntList", cache, [1])]


PROGRAMS = [
    none_on_one_side,
    none_after_a_proved_test,
    sides_that_always_fail,
    running_sums,
    filter_with_break,
    last_rows,
    shrinking,
    doubling,
    triangle,
    writes_in_place,
    set_by_the_first_pass,
    until_small,
    generate,
    ends_a_pass_later,
    sums_that_start_as_one_number,
    numbers_wider_than_32_bits,
    complex_rows,
    swapped_buffers,
    growing_state,
    window_of_state,
    queue_of_state,
    numbers_as_state,
    state_after_the_first_call,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_eager(program, compiled):
    compiled.check(program)
    assert "a guard" not in compiled.dump("decompose") or program is sides_that_always_fail


def test_counted_loops_give_exact_shapes(compiled):
    compiled({running_sums: ["f32[n, 4]"]})
    assert compiled.output_types() == ["i64[]", "f32[1, 4]", "f32[n, 4]"]


@pytest.mark.parametrize(
    "program", [running_sums, filter_with_break, generate, ends_a_pass_later, growing_state]
)
def test_appends_are_in_place(program, compiled):
    compiled({program: ["f32[n, 4]"]})
    text = compiled.dump("insert-clones")
    changing = "passes|kept|context"
    appends = re.findall(rf"f32(\[[^]]*\]).* = scatter.* at \[.*(?:{changing})", text)
    assert appends and not re.search(changing, "".join(appends))
    undefined = re.findall(r"(%\d+): [^=]*= undefined", text)
    copies = re.findall(r"f32(\[[^]]*\])[^=]* = clone\((%\d+)\)", text)
    assert not [shape for shape, x in copies if x not in undefined and shape in appends]


@pytest.mark.parametrize(
    "program, symbol",
    [
        (last_rows, "window [0, 6]"),
        (generate, "mask_passes [0, 68]"),
        (ends_a_pass_later, "rows_passes [0, 299]"),
        (window_of_state, "window [2, 6]"),
        (queue_of_state, "queue [0, 3]"),
        (numbers_as_state, "place [0, 2]"),
    ],
)
def test_bounds_are_derived(program, symbol, compiled):
    compiled({program: ["f32[n, 4]"]})
    assert f"symbol {symbol}" in compiled.dump("decompose")


def test_a_loop_past_its_bound_gives_a_status(compiled):
    with pytest.raises(ingot.RunError, match="norms_passes"):
        compiled({until_small: ["f32[n, 4]"]})(torch.full((3, 4), torch.inf))
    library = compiled.check(until_small, calls=[(torch.ones(1, 4),)], bounds={"norms_passes": 3})
    with pytest.raises(ingot.RunError, match="norms_passes"):
        library(torch.full((1, 4), 8.0))


def test_state_past_its_bound_stays_as_it_was(compiled):
    def forward(p, x):
        ring, rows = p.load("ring", torch.zeros(9, 4)), p.load("rows", torch.zeros(0, 4))
        p("add_.Tensor", p("select.int", ring, 0, 2), p("sum.dim_IntList", x, [0]))
        rows = p("cat", [rows, p("mul.Tensor", x, p("sum", ring))])
        large = p("masked_select", rows, p("gt.Scalar", rows, 0))
        p.store("large", p("cat", [p.load("large", torch.zeros(0)), large]))
        p.store("ring", ring)
        p.store("rows", rows)
        return [p("clone", ring), p("clone", rows)]

    library, eager = compiled({forward: ["f32[n, 4]"]}, bounds={"rows": 6, "large": 36}), Eager()
    for n, exceeded in [(2, None), (5, "rows"), (1, None), (2, "large"), (0, None)]:
        if exceeded:
            with pytest.raises(ingot.RunError, match=f"--max {exceeded}=N"):
                library(torch.ones(n, 4))
        else:
            assert_same(library(torch.ones(n, 4)), forward(eager, torch.ones(n, 4)))


def test_a_store_of_an_unused_value_does_nothing(compiled):
    def forward(p, x):
        count = p.load("count", 3)
        p.store("count", p.cond(size(p, x) >= 0, lambda: [None], lambda: [1])[0])
        return [count]

    library = compiled({forward: ["f32[n, 4]"]})
    assert [library(*inputs) for inputs in ROWS[:2]] == [3, 3]


def test_entry_points_share_state(compiled):
    def read(p, x):
        p.guard(p.load("is_set", False))
        return [p("matmul", x, p("t", p.load("keys", torch.zeros(0, 4))))]

    def write(p, x):
        p.store("keys", p("neg", x))
        p.store("is_set", True)
        return [p("sum", x)]

    library, eager = compiled({read: ["f32[2, 4]"], write: ["f32[n, 4]"]}), Eager()
    query = torch.randn(2, 4)
    with pytest.raises(ingot.RunError, match="a guard"):
        library(query)
    for (x,) in ROWS:
        assert_same(library.entries["write"](x), write(eager, x))
        assert_same(library(query), read(eager, query))


def test_invariant_work_leaves_the_loop(compiled):
    def forward(p, x):
        def step(i, h):
            keys = p("tanh", p("matmul", x, p.constant(torch.eye(4).flip(0) * 0.5)))
            return i + 1, p("matmul", p("softmax.int", p("matmul", keys, h), 0), x)

        return while_loop(p, lambda i, _: i < 5, step, i=0, h=p("ones", [4]))

    compiled.check(forward)
    before, _, inside = compiled.dump("hoist").partition("= loop(")
    assert "tanh" in before and "tanh" not in inside


def test_a_carried_type_may_not_change(compiled):
    def forward(p, x):
        return while_loop(p, lambda i, _: i < 3, lambda i, y: (i + 1, p("sum", y)), i=0, y=x)

    with pytest.raises(ingot.CompileError, match="`y` before and after a pass must agree in type"):
        compiled({forward: ["f32[n, 4]"]})


def test_an_alias_that_differs_between_passes_is_refused(compiled):
    def forward(p, x):
        def step(i, y):
            p("add_.Scalar", p("contiguous", y), 1)
            return i + 1, p("t", y)

        return while_loop(p, lambda i, _: i < 3, step, i=0, y=p("clone", x))

    with pytest.raises(ingot.CompileError, match="strides, which differ"):
        compiled({forward: ["f32[4, 4]"]})


def first_number(p, x):
    return p("item", p("to.dtype", p("sum", p("slice.Tensor", x, 0, 0, 1)), torch.int64))


def square(p, x):
    return p("matmul", p("t", x), x)


def integers(p, x):
    return p("to.dtype", x, torch.int64)


# Each makes its operands, and gives the name and the arguments of the operator to try.
ATTEMPTS = {
    "select": lambda p, x: ("select.int", x, 0, first_number(p, x)),
    "index": lambda p, x: ("index.Tensor", x, [integers(p, x)]),
    "index_select": lambda p, x: ("index_select", x, 1, p("flatten.using_ints", integers(p, x))),
    "index_put": lambda p, x: ("index_put_", x, [integers(p, x)], p("ones", [])),
    "gather": lambda p, x: ("gather", x, 1, integers(p, x)),
    "scatter": lambda p, x: ("scatter.value", x, 1, integers(p, x), 1.0),
    "embedding": lambda p, x: ("embedding", p("ones", [3, 2]), integers(p, x)),
    "one_hot": lambda p, x: ("one_hot", integers(p, x), 3),
    "narrow": lambda p, x: ("narrow", x, 0, 1, 2),
    "view": lambda p, x: ("view", x, [-1, 3]),
    "reshape": lambda p, x: ("reshape", x, [3, 4]),
    "unfold": lambda p, x: ("unfold", x, 0, 3, 1),
    "max": lambda p, x: ("max", x),
    "argmin": lambda p, x: ("argmin", x, 0),
    "amax": lambda p, x: ("amax", x, [0]),
    "topk": lambda p, x: ("topk", x, 3, 0),
    "kthvalue": lambda p, x: ("kthvalue", x, 3, 0),
    "matmul": lambda p, x: ("matmul", x, x),
    "cat": lambda p, x: ("cat", [x, p("ones", [3, 1])], 1),
    "stack": lambda p, x: ("stack", [x, p("ones", [3, 4])]),
    "add": lambda p, x: ("add.Tensor", p("cat", [x, x]), p("ones", [6, 4])),
    "refuted": lambda p, x: ("add.Tensor", x, p("ones", [3])),
    "convolution": lambda p, x: ("conv1d", p("t", x), p("ones", [1, 4, 3])),
    "pooling": lambda p, x: ("max_pool1d", p("t", x), [3]),
    "padding": lambda p, x: ("reflection_pad1d", p("t", x), [2, 2]),
    "division": lambda p, x: ("floor_divide", integers(p, x), integers(p, x)),
    "remainder": lambda p, x: ("remainder.Tensor", integers(p, x), integers(p, x)),
    "zeros": lambda p, x: ("zeros", [first_number(p, x)]),
    "item": lambda p, x: ("item", p("sum.dim_IntList", x, [1])),
    "cholesky": lambda p, x: ("linalg_cholesky", square(p, x)),
    "inverse": lambda p, x: ("linalg_inv", square(p, x)),
    "solve": lambda p, x: ("linalg_solve", square(p, x), p("ones", [4])),
    "cross_entropy": lambda p, x: ("cross_entropy_loss", x, integers(p, p("amax", x, [1]))),
    "multinomial": lambda p, x: ("multinomial", x, 1),
    "bincount": lambda p, x: ("bincount", p("flatten.using_ints", integers(p, x))),
    "repeats": lambda p, x: ("repeat_interleave.Tensor", p("flatten.using_ints", integers(p, x))),
}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_succeeds_tells_whether_eager_raises(name, compiled):
    def forward(p, x):
        operator, *arguments = ATTEMPTS[name](p, x)
        copies = [a.clone() if torch.is_tensor(a) else a for a in arguments]
        return [p.succeeds(lambda: p(operator, *copies)), p("clone", x)]

    inputs = [torch.eye(n, 4) for n in range(6)] + [torch.ones(3, 4), torch.zeros(2, 4)]
    inputs += [torch.eye(4) * 5, -torch.eye(3, 4), torch.eye(2, 4) * -9]
    compiled.check(forward, calls=[(x,) for x in inputs])
