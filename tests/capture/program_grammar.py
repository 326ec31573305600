"""What people write in `forward`, as tables that random_programs.py expands.

In a template, `<name>` is any production of that name, `$name` is the same one throughout the
template, `#name` is a new variable, `@` is where a holder is kept, and `...` is a nested block.
A template that needs a production which is not in scope is passed over.

Every tensor called a vector has three elements. Every number is a small multiple of one half, and
whatever feeds on itself is bounded, so that float32 is exact in any order of summation.
"""

from dataclasses import dataclass, field

EXPRESSIONS = {
    "digit": ["1", "2", "3"],
    "axis": ["0", "1", "2"],
    "level": ["-1", "0", "0", "1", "2"],
    "bound": [".clamp(-8, 8)", ".fmod(8)"],
    # Vectors: one that nothing enlarges, any that has a name, and a new one.
    "given": ["gates[:3]", "gates[1:]"],
    "held": ["<var>", "<var>", "<given>"],
    "vector": [
        "<held> + <held>",
        "<held> - <given>",
        "<held> * <small>",
        "<held> + <int>",
        "<held> - <float>",
        "<held>.flip(0)",
        "<held>.roll(1) + <gate>",
        "<held>.relu()",
        "torch.maximum(<held>, <held>)",
        "torch.where(<held> > 0, <held>, <given>)",
        "(<held> / 2).floor()",
    ],
    "gate": ["gates[<axis>]", "gates[-1]", "<held>[<axis>]", "<held>.sum()", "<held>.max()"],
    "small": ["<digit>", "-1", "2"],
    "int": ["<small>", "<count>", "<held>.argmax().item()", "int((<held> > 0).sum())"],
    "float": ["0.5", "1.5", "<gate>.item()", "float(<gate>)"],
    "test": [
        "<gate> > <level>",
        "<gate> > <level>",
        "<gate> <= <gate>",
        "<gate>.item() < <level>",
        "(<held> > <digit>).any()",
        "<count> % 2 == 0",
        "<count> > <digit>",
    ],
    "condition": [*["<test>"] * 8, "<test> and <test>", "<test> or <test>", "not <test>"],
}

# What forward has besides: x of shape [rows, 3], and k, a whole number from -1 to 5 as a tensor.
FORWARD = {
    "rows": ["x"],
    "k": ["k"],
    "size": ["len(x)", "x.shape[0]", "x.size(0)"],
    "given": ["x[0]", "x[-1]", "x.sum(0)", "x.amax(0)"],
    "int": ["<size>", "k.item()"],
    "float": ["<size> / 2"],
    "test": ["<size> > <digit> + 1", "<size> % 2 == 0", "k > <axis>"],
}


@dataclass(frozen=True)
class Statement:
    feature: str
    text: str
    inside: dict = field(default_factory=dict)  # productions that its blocks gain
    after: dict = field(default_factory=dict)  # and those that later statements gain


def loop(feature, text, **inside):
    return Statement(feature, text, {"jump": ["break", "continue"], **inside})


STATEMENTS = [
    Statement("plain", "$var = $var + <given>"),
    Statement("plain", "$var = $var - <given> * <small>"),
    Statement("plain", "$var = ($var + (<vector>))<bound>"),
    Statement("plain", "$var = (<vector>)<bound>"),
    Statement("plain", "$var = $var + <digit> if <condition> else -$var"),
    Statement("plain", "<count> += <small>"),
    Statement("plain", "$count = ($count + <int>) % 5"),
    Statement("plain", "<update>"),
    Statement("if", "if <condition>:\n    ..."),
    Statement("if", "if <condition>:\n    ...\nelse:\n    ..."),
    Statement("if", "if <condition>:\n    ...\nelif <condition>:\n    ...\nelse:\n    ..."),
    Statement("if", "#flag = bool(<test>)", after={"test": ["#flag"]}),
    Statement("if", "#scale = <digit> if <condition> else -1", after={"small": ["#scale"]}),
    Statement("jump", "if <condition>:\n    <jump>"),
    Statement("jump", "if <condition>:\n    <var> = (<vector>)<bound>\n    <jump>"),
    Statement("return", "if <condition>:\n    return <result>"),
    Statement("raise", "if <k> == 5 and <test>:\n    raise ValueError('rejected')"),
    loop("for", "for #i in range(<digit> + 1):\n    ...", small=["#i"], gate=["gates[#i]"]),
    loop("for", "for #gate in gates:\n    ...", gate=["#gate"], test=["#gate > 0"]),
    loop(
        "for",
        "for #i, #gate in enumerate(gates.tolist()):\n    ...",
        small=["#i"],
        float=["#gate"],
        test=["#gate > 0"],
    ),
    loop("long for", "for #i in range(20):\n    ...", int=["#i"], gate=["gates[#i % 4]"]),
    loop("rows", "for #i in range(<size>):\n    ...", small=["#i"], given=["x[#i]"]),
    loop("rows", "for #i in range(1, <size>, 2):\n    ...", given=["x[#i]", "x[#i - 1]"]),
    loop("rows", "for #row in <rows>:\n    ...", given=["#row"], test=["#row.sum() > 0"]),
    loop("rows", "for #i, #row in enumerate(<rows>):\n    ...", small=["#i"], given=["#row"]),
    loop("rows", "for #row, #gate in zip(<rows>, gates):\n    ...", given=["#row"], gate=["#gate"]),
    loop("while", "for #i in range(int(<k>)):\n    ...", small=["#i"]),
    loop(
        "while",
        "#left = <gate>.abs().clamp(max=5)\nwhile #left > 0:\n    #left = #left - 1\n    ...",
        gate=["#left"],
    ),
    loop(
        "while",
        "#rest = <given> * 2\nwhile #rest.abs().max() > 1:\n"
        "    #rest = (#rest / 2).trunc()\n    ...",
        given=["#rest"],
    ),
    loop(
        "while",
        "#steps = 0\nwhile <test> and #steps < 5:\n    #steps += 1\n    ...",
        small=["#steps"],
    ),
    loop(
        "while",
        "#steps = 0\nwhile True:\n    #steps += 1\n"
        "    if #steps > 4 or <test>:\n        break\n    ...",
        small=["#steps"],
    ),
    Statement(
        "for",
        "for #gate in gates:\n    if #gate > <digit>:\n        break\nelse:\n    ...",
    ),
    Statement("layers", "for #layer in <layers>:\n    $var = #layer($var)<bound>"),
    loop(
        "layers",
        "for #i, #layer in enumerate(<layers>):\n    if gates[#i] > 0:\n"
        "        $var = $var + #layer(<given>)\n    ...",
        small=["#i"],
    ),
    Statement(
        "layers",
        "for #layer, #gate in zip(<layers>, gates):\n    if #gate < 0:\n        continue\n"
        "    $var = #layer($var)<bound>\n    if <condition>:\n        break",
    ),
    Statement("layers", "$var = <layers>[int(<gate> > 0)]($var)<bound>"),
    Statement("call", "$var = ($var + <callee>(<held>, gates))<bound>"),
    Statement("call", "for #block in <blocks>:\n    $var = #block($var, gates)<bound>"),
    Statement("comprehension", "$var = $var + sum(g for g in gates if g > <level>)"),
    Statement("comprehension", "$var = sum((r for r in <rows> if r[<axis>] > <level>), $var)"),
    Statement("comprehension", "<count> += len([g for g in gates if g > <level>])"),
    Statement("comprehension", "if any(g > <digit> for g in gates):\n    ..."),
    Statement("comprehension", "if all(r.sum() > -4 for r in <rows>):\n    ..."),
    Statement("comprehension", "<count> += next((j for j in range(4) if gates[j] > 0), -1)"),
    Statement(
        "comprehension",
        "#parts = [<given> * j for j in range(4) if gates[j] > <level>]\n"
        "if #parts:\n    $var = $var + torch.stack(#parts).sum(0)",
        after={"int": ["len(#parts)"]},
    ),
    Statement(
        "comprehension",
        "$var = $var + torch.stack([r if r.sum() > 0 else -r for r in <rows>]).amax(0)",
    ),
    Statement(
        "outcomes",
        "#on = [bool(g > <level>) for g in gates]\nif #on[<axis>]:\n    ...",
        after={"test": ["#on[<axis>]", "#on[0] != #on[3]"], "int": ["sum(#on)"]},
    ),
    Statement(
        "outcomes",
        "#picked = [j for j in range(4) if gates[j] > 0]\n"
        "for #j in #picked:\n    $var = $var.roll(1) + gates[#j]",
        after={"test": ["<axis> in #picked", "len(#picked) > 1"]},
    ),
    Statement(
        "outcomes",
        "#signs = []\nfor #gate in gates:\n    if #gate > 0:\n        #signs.append(1)\n"
        "    else:\n        #signs.append(-1)\nif #signs[0] == #signs[-1]:\n    ...",
        after={"test": ["#signs[<axis>] > 0"], "small": ["#signs[<axis>]"]},
    ),
    Statement("in place", "<var> += gates[:3]"),
    Statement("in place", "<var>.mul_(-1)"),
    Statement("in place", "<var>[<axis>] = <small>"),
    Statement("in place", "$var[$var > <digit>] = 0"),
    Statement("in place", "<var>.copy_((<vector>)<bound>)"),
    Statement("in place", "#view = <var>[1:]\n#view -= <digit>", after={"gate": ["#view[0]"]}),
    Statement("in place", "#same = <var>\n#same += 1", after={"held": ["#same"]}),
    Statement("in place", "<rows>[0, <axis>] = <small>"),
    Statement(
        "try",
        "try:\n    $var = $var + <rows>[<k>.item()]\nexcept IndexError:\n    $var = $var - 1",
    ),
    Statement("try", "try:\n    $var = $var + gates[<k>]\nexcept IndexError:\n    ..."),
    Statement("try", "try:\n    $var = $var + <rows>[3]\nexcept IndexError:\n    pass"),
    Statement("try", "try:\n    <count> += 6 // int(<gate>)\nexcept ZeroDivisionError:\n    ..."),
    Statement(
        "try",
        "#d = <given> + 3\ntry:\n"
        "    $var = $var + torch.linalg.cholesky(torch.diag(#d * #d.abs())).diagonal()\n"
        "except RuntimeError:\n    $var = -$var",
    ),
    Statement("sizes", "$var = $var + <rows>[: (<size> + 1) // 2].sum(0)"),
    Statement("sizes", "$var = $var + <rows>[x[:, 0] > <level>].sum(0)"),
    Statement("sizes", "<count> += int(np.ceil(<size> / 2))"),
    Statement("sizes", "<count> += {'2': 1, '5': 2}.get(f'{<size>}', 0)"),
    Statement("sizes", "<count> += [3, 1, 2][<size> % 3]"),
]

# The chance that a program may use a feature, and then its weight among the others.
FEATURES = {
    "plain": (1, 4),
    "if": (0.9, 3),
    "jump": (0.6, 4),
    "return": (0.35, 1),
    "raise": (0.05, 1),
    "for": (0.5, 2),
    "long for": (0.05, 1),
    "rows": (0.45, 2),
    "while": (0.35, 2),
    "layers": (0.25, 2),
    "call": (0.35, 2),
    "comprehension": (0.3, 2),
    "outcomes": (0.2, 2),
    "in place": (0.25, 2),
    "try": (0.15, 2),
    "sizes": (0.15, 1),
}


@dataclass(frozen=True)
class Holder:
    """Something that statements update and read: a local container, or state."""

    name: str
    first: str
    updates: list
    shown: str  # can be added to a vector
    gives: dict = field(default_factory=dict)
    weight: float = 1


NEW = "(<vector>)<bound>"

LOCALS = [
    Holder(
        "outputs",
        "[<given> * 1]",
        [f"@.append({NEW})", "@.append(<var>)"],
        "torch.stack(@)",
        {"held": ["@[-1]"], "int": ["len(@)"], "test": ["len(@) > <digit>"]},
    ),
    Holder("kept", "[]", [f"@.append({NEW})"], "sum(@)", {"int": ["len(@)"], "test": ["@"]}),
    Holder(
        "grown",
        "torch.zeros(1, 3)",
        ["@ = torch.cat([@, <held>[None]])"],
        "@",
        {"held": ["@[-1]"], "int": ["len(@)"]},
    ),
    Holder(
        "seen",
        "[False]",
        ["@.append(bool(<test>))"],
        "sum(@)",
        {"test": ["@[-1]", "any(@)"]},
    ),
    Holder(
        "best",
        "None",
        ["if @ is None or <gate> > @.sum():\n    @ = <held> * 1"],
        "(gates[:3] if @ is None else @)",
        {"test": ["@ is None"]},
    ),
    Holder("totals", "{'a': 0, 'b': 0}", ["@['a' if <test> else 'b'] += 1"], "@['a'] - 2 * @['b']"),
]

STATE = [
    Holder(
        "total",
        "torch.zeros(3)",
        ["@ = (@ + <held>)<bound>", "@ = @ + <given>", "@ += gates[:3]", f"@.copy_({NEW})"],
        "@",
        {"held": ["@"], "test": ["@.sum() > 0"]},
        weight=3,
    ),
    Holder("mean", "torch.ones(3)", ["@.data = ((@.data + <given>) / 2).floor()"], "@", weight=0.5),
    Holder(
        "previous",
        "None",
        [f"@ = {NEW}", "@ = <given> * 1 if @ is None else (@ + <held>)<bound>"],
        "(0 if @ is None else @)",
        {"test": ["@ is None", "(@ is not None and @[0] > 0)"]},
        weight=2,
    ),
    Holder(
        "calls",
        "0",
        ["@ += 1", "@ = (@ + 1) % <digit>", "@ = min(@ + 1, 12)", "@ = @ + 1 if <test> else 0"],
        "@",
        {"int": ["@"], "test": ["@ % 3 == 0", "@ > 2", "@ < 10"], "gate": ["gates[@ % 4]"]},
        weight=3,
    ),
    Holder("last", "0", ["@ = <held>.argmax().item()"], "gates[@]", {"test": ["@ == <axis>"]}),
    Holder(
        "peak",
        "0.5",
        ["@ = max(@, <given>.max().item())", "@ = (@ + <float>) % 4"],
        "@",
        {"float": ["@"], "test": ["@ > 2"]},
        weight=2,
    ),
    Holder("step", "np.int64(0)", ["@ += 1"], "@ % 5", {"test": ["@ % 2 == 0"]}),
    Holder("phase", "np.float32(0)", ["@ = (@ + np.float32(1.5)) % 4"], "float(@)", weight=0.5),
    Holder("tally", "np.zeros(2)", ["@[0] += 1", "@[1] = <float>"], "float(@.sum())", weight=0.2),
    Holder(
        "active",
        "False",
        ["@ = True", "@ = not @", "@ = bool(<test>)"],
        "int(@)",
        {"test": ["@"]},
        weight=2,
    ),
    Holder(
        "origin",
        "None",
        ["if @ is None:\n    @ = <given>.sum().item()"],
        "(@ or 0.0)",
        weight=0.5,
    ),
    Holder(
        "history",
        "[]",
        [f"@.append({NEW})\nif len(@) > 3:\n    @.pop(0)", f"@ = (@ + [{NEW}])[-2:]"],
        "sum(@)",
        {"int": ["len(@)"], "test": ["len(@) > 1"]},
        weight=1.5,
    ),
    Holder(
        "delay",
        "[torch.zeros(3), torch.ones(3)]",
        [f"@ = [@[1], {NEW}]", f"@[0], @[1] = @[1], {NEW}"],
        "@[0]",
        {"held": ["@[1]"]},
    ),
    Holder(
        "window",
        "deque(maxlen=3)",
        [f"@.append({NEW})"],
        "(torch.stack(list(@)).amax(0) if @ else 0)",
        {"test": ["len(@) == 3"]},
    ),
    Holder("votes", "deque([0, 0], maxlen=2)", ["@.append(int(<gate> > 0))"], "sum(@)", weight=0.5),
    Holder(
        "stats",
        "{}",
        ["@['hits'] = @.get('hits', 0) + 1"],
        "@.get('hits', -1)",
        {"test": ["'hits' in @"]},
    ),
    Holder(
        "context",
        "torch.zeros(0, 3)",
        ["@ = torch.cat([@, <held>[None]<bound>])[-4:]", "@ = torch.cat([@, <rows>])[-5:]"],
        "@.sum(0)",
        {"int": ["len(@)"], "test": ["len(@) > 2"]},
        weight=1.5,
    ),
    Holder("longest", "0", ["@ = max(@, <size>)", "@ = <size>"], "@", {"test": ["<size> > @"]}),
    Holder(
        "ramps",
        "{}",
        [
            "if $size not in @:\n    @[$size] = torch.arange($size).float()[:, None]\n"
            "$var = $var + (x * @[$size]).sum(0)"
        ],
        "1",
    ),
    Holder(
        "table",
        "torch.zeros(0)",
        [
            "if len(@) != $size:\n    @ = torch.arange($size).float()\n"
            "$var = $var + (x * @[:, None]).sum(0)"
        ],
        "1",
        weight=0.5,
    ),
    # A library need not carry these two, but must then refuse them.
    Holder("mode", "'idle'", ["@ = 'busy' if <test> else 'idle'"], "int(@ == 'busy')", weight=0.1),
    Holder("ticks", "itertools.count()", ["<count> += next(@) % 3"], "1", weight=0.1),
]

# State in a closure: its first value, and its next from itself and a vector `v`.
CLOSURES = [
    ("torch.zeros(3)", "(value + v).fmod(8)"),
    ("0", "(value + 1) % 7"),
    ("0.0", "max(value - 1, v.max().item() % 8)"),
]
