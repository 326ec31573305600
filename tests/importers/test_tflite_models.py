"""What surrounds the operators of a .tflite: its signature, state, subgraphs and narrow weights."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ingot
from support import require, run, run_ingot
from tflite_files import (
    SAME,
    File,
    Graph,
    Tensor,
    add_lstm,
    assert_alike,
    check,
    classifier,
    lite,
    micro,
    options,
)


def signature(key, subgraph, inputs, outputs):
    def aliases(names):
        return [schema.TensorMapT(name, tensor) for name, tensor in names.items()]

    return schema.SignatureDefT(aliases(inputs), aliases(outputs), key, subgraph)


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-m3", "cortex-m4", "cortex-m55"])
def test_integer_model_on_arm(cpu, tmp_path):
    require("qemu-system-arm", "qemu-aarch64", "llvm-nm-19")
    check(classifier(), tmp_path, cpu, output=tmp_path)
    symbols = run("llvm-nm-19", tmp_path / "libmodel.a").stdout
    assert "model_run" in symbols
    assert not re.findall(r"__aeabi_(?:[fd]\w+|\w+2[fd])\b|\b(?:exp|round|tanh)f?\b", symbols)


def test_scales_reach_c_and_python(tmp_path):
    require("cc")
    file = classifier()
    pixels, scores = file.main.table.inputs[0], file.main.table.outputs[0]
    file.model.signatureDefs = [signature("serving_default", 0, {"image": pixels}, {"p": scores})]
    library = check(file, tmp_path, "reference")
    given = file.main.table.tensors[pixels].quantization
    ports = [(port.name, port.scale, port.zero_point) for port in library.inputs + library.outputs]
    assert ports == [("image", given.scale[0], given.zeroPoint[0]), ("p", 1 / 256, -128)]

    (x,) = file.inputs()
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "model.h"
        static INGOT_ALIGNED unsigned char arena[MODEL_ARENA_BYTES];
        int main(void) {{
            static const int8_t image[MODEL_IMAGE_COUNT] = {{{str(x.ravel().tolist())[1:-1]}}};
            int8_t p[MODEL_P_COUNT];
            IngotContext context;
            if (model_init(&context, arena, sizeof arena) || model_run(&context, image, p))
                return 1;
            printf("%.17g %d", MODEL_IMAGE_SCALE, MODEL_IMAGE_ZERO_POINT);
            for (int i = 0; i < MODEL_P_COUNT; i++)
                printf(" %.17g", MODEL_P_SCALE * (p[i] - MODEL_P_ZERO_POINT));
        }}""")
    run_ingot("compile", tmp_path / "model.tflite", "--emit", "c", "-o", tmp_path)
    run("cc", "main.c", "model.c", "-lm", "-o", "main", cwd=tmp_path)
    want = [*ports[0][1:], *(micro(file)(x)[0][0] / 256 + 0.5)]
    assert [float(word) for word in run(tmp_path / "main").stdout.split()] == want


def test_commands_and_cmake(tmp_path):
    require("cmake", "cc")
    file = classifier()
    path, (x,) = file.save(tmp_path), file.inputs()
    np.save(tmp_path / "x.npy", x)
    run_ingot("run", path, "--input", tmp_path / "x.npy", "--output-dir", tmp_path / "y")
    assert (np.load(tmp_path / "y" / "output_0.npy") == micro(file)(x)[0]).all()
    run_ingot("verify", path)

    (tmp_path / "main.c").write_text(
        '#include "net.h"\nint main(void) { return !net_descriptor(); }'
    )
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(Ingot REQUIRED)
        ingot_add_model(net MODEL model.tflite)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net)""")
    prefix = Path(os.environ["INGOT"]).parent.parent
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build" / "main")


def test_a_dump_keeps_the_signature(tmp_path):
    file = classifier()
    run_ingot("inspect", file.save(tmp_path), "--dump-after=import", f"--dump-to={tmp_path}/dump")
    library, inputs = ingot.compile(tmp_path / "dump", "reference"), file.inputs()
    assert_alike(library, library(*inputs), micro(file)(*inputs))
    assert (library.outputs[0].scale, library.outputs[0].zero_point) == (1 / 256, -128)


def test_steps_name_their_operators(tmp_path):
    run_ingot("compile", classifier().save(tmp_path), "-o", tmp_path)
    steps = json.loads((tmp_path / "model.json").read_text())["steps"]
    sources = {source for step in steps for source in step["sources"]}
    assert {"operator 0, t3 (model.tflite)", "operator 9, SOFTMAX_0 (model.tflite)"} <= sources


def test_an_open_batch_is_one_without_a_bound(target, tmp_path):
    file = classifier(batch=-1)
    assert check(file, tmp_path, "reference").inputs[0].shape == (1, 8, 6, 3)
    library, reference = ingot.compile(file.save(tmp_path), target, {"batch": 5}), micro(file)
    for batch in (1, 5, 3):
        rows = [file.inputs()[0] for _ in range(batch)]
        want = np.concatenate([reference(row)[0] for row in rows])
        assert_alike(library, library(np.concatenate(rows)), [want])
    with pytest.raises(ingot.CompileError, match=r"no size 'n'. Its dynamic sizes are: batch"):
        ingot.compile(file.save(tmp_path), target, {"n": 5})


def test_another_open_size_is_announced(tmp_path):
    file = File()
    g = file.main
    g.show("MEAN", [g.input((1, -1, 4)), [1]], g.real((1, 4)), options("Reducer"))
    with pytest.warns(
        ingot.CompileWarning, match="compiled as 1. To let it vary, give --max t0_1="
    ):
        ingot.compile(file.save(tmp_path), "reference")
    x = np.arange(28, dtype=np.float32).reshape(1, 7, 4)
    assert (ingot.compile(file.save(tmp_path), "reference", {"t0_1": 9})(x) == x.mean(1)).all()


@pytest.mark.parametrize("stored", ["int8", "float16"])
def test_weights_of_float_layers_stay_narrow(stored, target, tmp_path):
    """The oracle runs the same weights, widened beforehand."""

    def model(is_wide):
        file = File()
        g = file.main
        make = g.weights

        def weights(shape, axis=None):
            narrow = make(shape, axis, stored)
            if is_wide:
                data = file.model.buffers[-1].data.view(stored).reshape(shape).astype(np.float32)
                scale = 1 if narrow.scale is None else narrow.scale
                return g.constant((data.T * scale).T, "float32")
            return narrow if stored == "int8" else g.add("DEQUANTIZE", [narrow], g.real(shape))

        g.weights = weights
        x = g.input((1, 5, 5, 32))
        table = options("Conv2D", padding=SAME, strideH=1, strideW=1)
        y = g.add("CONV_2D", [x, weights((32, 3, 3, 32), 0), g.bias(32, x, None)], g.like(x), table)
        g.show("FULLY_CONNECTED", [y, weights((16, 800)), None], g.real((1, 16)))
        rows = g.input(g.tensor((3,), "int32"))
        g.show("EMBEDDING_LOOKUP", [rows, weights((100, 64), 0)], g.real((3, 64)))
        add_lstm(g, g.input((1, 3, 32)), 32, time_major=False)
        return file

    file, wide = model(False), model(True)
    library = check(file, tmp_path, target, lambda _: micro(wide))
    if target != "reference":
        count = 32 * 9 * 32 + 16 * 800 + 100 * 64 + 8 * 32 * 32
        assert library.report["memory"]["weight_bytes"] < 1.1 * count * np.dtype(stored).itemsize


def test_float16_gives_a_state_its_first_value(tmp_path):
    file = File()
    g = file.main
    add_lstm(g, g.input((1, 2, 3)), 4, time_major=False)
    cell = Tensor(g.table.operators[0].inputs[19], (1, 4), "float32", None, 0)
    g.add("DEQUANTIZE", [g.constant([[1, -1, 0.5, 0]], "float16")], cell)
    g.table.operators.reverse()
    check(file, tmp_path, "reference", lite)


def test_four_bit_weights(target, tmp_path):
    file = File("int8")
    g = file.main
    packed = g.rng.integers(0, 256, 18).astype(np.uint8)
    weights = g.tensor((5, 7), "int4", 0.05, data=packed)
    g.show("FULLY_CONNECTED", [g.input((3, 7)), weights, None], g.real((3, 5)))
    check(file, tmp_path, target)


def test_a_constant_of_zeros_may_have_no_scale(tmp_path):
    file = File("int16")
    g = file.main
    g.show("SUB", [g.constant([0] * 9, "int16", scale=0.0), g.input((9,))], g.real((9,)))
    library = ingot.compile(file.save(tmp_path), "reference")
    (x,) = file.inputs(0.4)
    scale = library.inputs[0].scale / library.outputs[0].scale
    assert np.abs(library(x) + x * scale).max() <= 0.51


def accumulator(dtype, computes_first_value):
    """A ring of the last three inputs in a variable, plus another variable that never changes."""
    file = File(dtype)
    g, first = file.main, Graph(file)
    g.add("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=first.number))
    x = g.input((1, 4))
    for name in ("ring", "offset"):
        value = first.like(x, (3, 4), data=(g.rng.normal(size=(3, 4)) * 9).astype(dtype))
        if computes_first_value:
            value = first.add("REVERSE_V2", [value, [0]], first.like(value))
        first.add("ASSIGN_VARIABLE", [first.handle(name), value], [])
    ring = g.handle("ring")
    old = g.show("READ_VARIABLE", [ring], g.like(x, (3, 4)))
    kept = g.add("SLICE", [old, [1, 0], [2, 4]], g.like(x, (2, 4)))
    new = g.add("CONCATENATION", [kept, x], g.like(old), options("Concatenation"))
    g.add("ASSIGN_VARIABLE", [ring, new], [])
    terms = [g.add("READ_VARIABLE", [each], g.like(old)) for each in (ring, g.handle("offset"))]
    g.show("ADD", terms, g.real((3, 4), 9))
    return file


@pytest.mark.parametrize(("dtype", "computes"), [("int8", False), ("float32", True)])
def test_variables(dtype, computes, target, tmp_path):
    file = accumulator(dtype, computes)
    library = check(file, tmp_path, target)
    library.reset()
    inputs = file.inputs()
    assert_alike(library, library(*inputs), micro(file)(*inputs))


def control_flow():
    """Doubles x until its sum is large, and counts in a variable how often the sum was positive."""
    file = File()
    g, then, otherwise, test, body, first = file.main, *(Graph(file) for _ in range(5))
    g.add("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=first.number))
    first.add("ASSIGN_VARIABLE", [first.handle("n"), first.constant([2], "float32")], [])

    def sum_is(graph, name, x, bound):
        total = graph.add("SUM", [x, [0]], graph.real((1,)), options("Reducer", keepDims=True))
        return graph.add(
            name, [total, graph.constant([bound], "float32")], graph.tensor((1,), "bool")
        )

    y = then.input((6,))
    count = then.add("READ_VARIABLE", [then.handle("n")], then.real((1,)))
    count = then.add("ADD", [count, then.constant([1], "float32")], then.like(count))
    then.add("ASSIGN_VARIABLE", [then.handle("n"), count], [])
    then.show("ABS", [y], then.like(y))
    otherwise.show("SQUARE", [otherwise.input((6,))], otherwise.real((6,)))

    test.input(test.tensor((1,), "int32"))
    test.output(sum_is(test, "LESS", test.input((6,)), 20))
    body.show("ADD", [body.input(body.tensor((1,), "int32")), [1]], body.tensor((1,), "int32"))
    y = body.input((6,))
    body.show("ADD", [y, y], body.like(y))

    x = g.input((6,))
    table = options("If", thenSubgraphIndex=then.number, elseSubgraphIndex=otherwise.number)
    y = g.add("IF", [sum_is(g, "GREATER", x, 0), x], g.like(x), table)
    table = options("While", condSubgraphIndex=test.number, bodySubgraphIndex=body.number)
    g.show("WHILE", [[0], y], [g.tensor((1,), "int32"), g.like(x)], table)
    g.show("READ_VARIABLE", [g.handle("n")], g.real((1,)))
    return file


def test_branches_and_loops(target, tmp_path):
    check(control_flow(), tmp_path, target)


def test_signatures_are_entry_points_that_share_variables(target, tmp_path):
    file = File()
    put, get = file.main, Graph(file)
    x = put.input((2,))
    put.add("ASSIGN_VARIABLE", [put.handle("kept"), x], [])
    y = put.show("NEG", [x], put.like(x))
    z = get.show("READ_VARIABLE", [get.handle("kept")], get.real((2,)))
    file.model.signatureDefs = [
        signature("get", get.number, {}, {"z": z.index}),
        signature("put", put.number, {"x": x.index}, {"y": y.index}),
    ]
    library = ingot.compile(file.save(tmp_path), target)
    assert np.asarray(library.entries["get"]()).tolist() == [0, 0]
    assert library.entries["put"](np.float32([3, 4])).tolist() == [-3, -4]
    assert np.asarray(library.entries["get"]()).tolist() == [3, 4]


def test_a_slice_that_is_read_from_data(target, tmp_path):
    file = File()
    g = file.main
    x, start = g.input((9, 3)), g.input(g.tensor((1,), "int32"))
    end = g.add("ADD", [start, [2]], g.like(start))
    g.show("STRIDED_SLICE", [x, start, end, [1]], g.like(x, (2, 3)), options("StridedSlice"))
    library = check(file, tmp_path, target, lite)
    with pytest.raises(ingot.RunError, match="operator 1"):
        library(np.zeros((9, 3), np.float32), np.int32([8]))


def refusal(file, folder):
    return run_ingot("compile", file.save(folder), "-o", folder, status=1).stderr


def test_unknown_operators_are_all_named(tmp_path):
    file = File()
    g = file.main
    y = g.add("NEG", [g.input((4,))], g.real((4,)))
    y = g.add("Sparkle", [y, g.tensor((1,), "string")], g.like(y))
    g.show("SEGMENT_SUM", [y, [0, 0, 1, 1]], g.like(y, (2,)))
    g.show("NEG", [y], g.like(y))
    file.model.operatorCodes[-1].builtinCode = 999
    message = refusal(file, tmp_path)
    assert "tflite_custom.Sparkle: unsupported operator\n    in operator 1, t3" in message
    assert "tflite.SEGMENT_SUM: unsupported operator\n    in operator 2, SEGMENT_SUM_0" in message
    assert "tflite.BUILTIN_999: unsupported operator\n    in operator 3" in message


def change(path, value):
    def apply(file):
        *steps, last = path.split(".")
        part = file.main.table
        for step in steps:
            part = part[int(step)] if step.isdigit() else getattr(part, step)
        setattr(part, last, value)

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (change("operators.0.inputs", [0, 99]), "refers to tensor 99"),
        (change("operators.0.inputs", [0]), "its input 1 is missing"),
        (change("operators.1.inputs", [5]), "no earlier operator computes it"),
        (change("operators.0.builtinOptions.strideW", 0), "`stride_w` must be at least 1"),
        (change("tensors.0.shape", [1 << 20] * 4), "more elements than the limit of 2^30"),
        (change("tensors.0.quantization.scale", [np.nan]), "has a scale of nan"),
        (change("tensors.0.quantization.zeroPoint", [300]), "has a zero point of 300"),
        (change("tensors.0.type", schema.TensorType.COMPLEX64), "the type complex64"),
        (change("tensors.1.shape", [8, 3, 3, 4]), "needs 288 bytes of data, but has 216"),
        (change("tensors.1.quantization.quantizedDimension", 3), "scales along axis 3"),
        (change("tensors.1.sparsity", schema.SparsityParametersT()), "is sparse"),
        (change("tensors.3.shape", [1, 4, 4, 8]), "[1, 4, 3, 8], but the file says [1, 4, 4, 8]"),
    ],
)
def test_damage_is_explained(damage, message, tmp_path):
    file = classifier()
    damage(file)
    assert message in refusal(file, tmp_path)


@pytest.mark.parametrize(("depth", "message"), [(1, "nest deeper"), (11, "too large for its file")])
def test_subgraphs_cannot_multiply_without_end(depth, message, tmp_path):
    """One subgraph that calls itself, and a chain in which each calls the next forty times."""
    file = File()
    graphs = [file.main, *(Graph(file) for _ in range(depth - 1))]
    for g, inner in zip(graphs, graphs[1:] or graphs, strict=False):
        table = options("If", thenSubgraphIndex=inner.number, elseSubgraphIndex=inner.number)
        for _ in range(20):
            g.add("IF", [g.constant(True, "bool")], [], table)
    assert message in refusal(file, tmp_path)


def test_mutated_files_never_crash(full, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model.tflite"
    originals = [file.data() for file in (classifier(), control_flow(), accumulator("int8", False))]
    statuses = set()
    for count in range(3000 if full else 90):
        data = bytearray(originals[count % len(originals)])
        for place in rng.integers(8, len(data), rng.integers(1, 4)):
            data[place] = rng.choice([0, 1, 2, 127, 255, rng.integers(256)])
        path.write_bytes(data if count % 10 else data[: rng.integers(8, len(data))])
        done = run_ingot("inspect", path, "--dump-after=simplify", status=None, errors="replace")
        assert done.returncode == 0 or (done.returncode == 1 and ": error: " in done.stderr), count
        statuses.add(done.returncode)
    assert statuses == {0, 1}
