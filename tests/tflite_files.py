"""Writes .tflite files with LiteRT's schema, and compares Ingot with TensorFlow Lite Micro."""

import dataclasses

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from tflite_micro import runtime as tflm

import ingot

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_1, RELU_6, TANH = range(5)


@dataclasses.dataclass
class Tensor:
    index: int
    shape: tuple
    dtype: str
    scale: object  # None, a number, or one for each channel
    zero: int


def options(table, **fields):
    made = getattr(schema, f"{table}OptionsT")()
    assert all(hasattr(made, name) for name in fields), fields
    vars(made).update(fields)
    return made


class Graph:
    """A subgraph. Its activations have the file's type, and seeded scales and zero points."""

    def __init__(self, file):
        self.file, self.dtype, self.rng = file, file.dtype, file.rng
        self.number = len(file.model.subgraphs)
        self.table = schema.SubGraphT()
        self.table.tensors, self.table.operators = [], []
        self.table.inputs, self.table.outputs = [], []
        file.model.subgraphs.append(self.table)

    def tensor(self, shape, dtype, scale=None, zero=0, axis=0, data=None, **fields):
        made = schema.TensorT()
        made.name = f"t{len(self.table.tensors)}"
        made.type = getattr(schema.TensorType, dtype.upper())
        made.shape = [abs(size) for size in shape]
        made.shapeSignature = list(shape) if -1 in shape else None
        if scale is not None:
            made.quantization = schema.QuantizationParametersT()
            made.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            made.quantization.zeroPoint = np.full(np.size(scale), zero, np.int64)
            made.quantization.quantizedDimension = axis
        if data is not None:
            made.buffer = len(self.file.model.buffers)
            self.file.model.buffers.append(schema.BufferT())
            self.file.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        vars(made).update(fields)
        self.table.tensors.append(made)
        return Tensor(len(self.table.tensors) - 1, tuple(shape), dtype, scale, zero)

    def real(self, shape, reach=4.0, **fields):
        """An activation that can hold about [-reach, reach]."""
        if self.dtype == "float32":
            return self.tensor(shape, "float32", **fields)
        limits = np.iinfo(self.dtype)
        scale = 2 * reach / (limits.max - limits.min) * self.rng.uniform(0.7, 1.4)
        zero = {"int8": 0, "uint8": 128}.get(self.dtype)
        zero = 0 if zero is None else zero + int(self.rng.integers(-40, 40))
        return self.tensor(shape, self.dtype, scale, zero, **fields)

    def like(self, x, shape=None, **fields):
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero, **fields)

    def fixed(self, shape, scale, zero=0):
        """An activation whose scale the operator prescribes."""
        return self.tensor(shape, self.dtype, None if self.dtype == "float32" else scale, zero)

    def input(self, x):
        x = x if isinstance(x, Tensor) else self.real(x)
        self.table.inputs.append(x.index)
        return x

    def output(self, *tensors):
        self.table.outputs += [x.index for x in tensors]

    def constant(self, data, dtype="int32", **quantization):
        data = np.asarray(data, dtype)
        return self.tensor(data.shape, dtype, data=data, **quantization)

    def weights(self, shape, axis=None, dtype=None):
        """With an axis, each channel has its own scale."""
        dtype = dtype or {"int16": "int8"}.get(self.dtype, self.dtype)
        size = (np.prod(shape) / shape[axis or 0]) ** -0.5
        if dtype.startswith("float"):
            return self.constant(self.rng.normal(0, size, shape), dtype)
        zero = 120 if dtype == "uint8" else 0
        count = None if axis is None or zero else shape[axis]
        scale = self.rng.uniform(0.5, 1.5, count) * size / 70
        data = self.rng.integers(-120, 128, shape) + zero
        return self.constant(data, dtype, scale=scale, zero=zero, axis=axis or 0)

    def bias(self, count, x, weights, dtype=None):
        data = self.rng.normal(0, 0.5, count)
        if x.dtype == "float32":
            return self.constant(data, "float32")
        scale = x.scale * weights.scale
        dtype = dtype or ("int64" if x.dtype == "int16" else "int32")
        return self.constant(data / scale, dtype, scale=scale)

    def add(self, name, inputs, output, table=None, custom=None):
        """Appends an operator. Inputs that are no tensors become int32 constants."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        made = schema.OperatorT()
        made.opcodeIndex = len(self.file.model.operatorCodes)
        self.file.model.operatorCodes.append(code)
        made.inputs = [
            -1 if x is None else (x if isinstance(x, Tensor) else self.constant(x)).index
            for x in inputs
        ]
        made.outputs = [y.index for y in (output if isinstance(output, list) else [output])]
        made.customOptions = custom and list(custom)
        if table:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, type(table).__name__[:-1])
            made.builtinOptions = table
        self.table.operators.append(made)
        return output

    def show(self, *operator, **custom):
        """Appends an operator whose results are outputs, and names them after it."""
        output = self.add(*operator, **custom)
        for y in output if isinstance(output, list) else [output]:
            self.table.tensors[y.index].name = f"{operator[0]}_{len(self.table.outputs)}"
            self.output(y)
        return output

    def handle(self, name):
        table = options("VarHandle", container="", sharedName=name)
        return self.add("VAR_HANDLE", [], self.tensor((), "resource"), table)


class File:
    def __init__(self, dtype="float32", seed=0):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.subgraphs, self.model.operatorCodes = [], []
        self.model.buffers = [schema.BufferT()]
        self.main = Graph(self)

    def data(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (folder / "model.tflite").write_bytes(self.data())
        return folder / "model.tflite"

    def inputs(self, reach=1.0):
        """Noise over that share of each input's range."""
        names = {
            code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
        }
        arrays = []
        for index in self.main.table.inputs:
            tensor = self.main.table.tensors[index]
            dtype = np.dtype(names[tensor.type])
            x = self.rng.uniform(-reach, reach, tensor.shape)
            if dtype.kind in "iu" and dtype.itemsize <= 2:
                x = np.interp(x, (-1, 1), (np.iinfo(dtype).min, np.iinfo(dtype).max)).round()
            else:
                x = {"f": 4 * x, "b": x > 0}.get(dtype.kind, 2 + 2 * x)
            arrays.append(np.asarray(x, dtype))
        return arrays


def add_lstm(g, x, units, time_major):
    batch, depth = x.shape[time_major], x.shape[2]
    weights = [g.weights((units, depth)) for _ in range(4)]
    recurrent = [g.weights((units, units)) for _ in range(4)]
    biases = [g.bias(units, x, each) for each in weights]
    hidden = g.real((batch, units), 1, isVariable=True)
    cell = ("float32",) if g.dtype == "float32" else ("int16", 2.0 ** (-13 if time_major else -11))
    cell = g.tensor((batch, units), *cell, isVariable=True)
    inputs = [x, *weights, *recurrent, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    table.timeMajor, table.cellClip = time_major, 0.0 if time_major else 1.5
    g.show("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, g.like(hidden, (*x.shape[:2], units)), table)


def classifier(dtype="int8", batch=1):
    file = File(dtype)
    g = file.main
    x = g.input((batch, 8, 6, 3))
    weights = g.weights((8, 3, 3, 3), 0)
    table = options("Conv2D", padding=SAME, strideH=2, strideW=2, fusedActivationFunction=RELU)
    y = g.add("CONV_2D", [x, weights, g.bias(8, x, weights)], g.real((batch, 4, 3, 8)), table)
    y = g.add("ADD", [y, g.add("TANH", [y], g.fixed(y.shape, 1 / 128))], g.real(y.shape))
    table = options("Pool2D", padding=SAME, strideH=2, strideW=1, filterHeight=3, filterWidth=2)
    y = g.add("AVERAGE_POOL_2D", [y], g.like(y, (batch, 2, 3, 8)), table)
    sizes = g.add("SHAPE", [y], g.tensor((4,), "int32"), options("Shape", outType=2))
    table = options("StridedSlice", shrinkAxisMask=1)
    rows = g.add("STRIDED_SLICE", [sizes, [0], [1], [1]], g.like(sizes, ()), table)
    sizes = g.add("PACK", [rows, 48], g.like(sizes, (2,)), options("Pack", valuesCount=2))
    y = g.add("RESHAPE", [y, sizes], g.like(y, (batch, 48)))
    y = g.add("FULLY_CONNECTED", [y, g.weights((5, 48)), None], g.real((batch, 5)))
    g.show("SOFTMAX", [y], g.fixed(y.shape, 1 / 256, -128), options("Softmax", beta=1.0))
    return file


def micro(file):
    interpreter = tflm.Interpreter.from_bytes(file.data(), arena_size=1 << 22)

    def run(*inputs):
        for k, x in enumerate(inputs):
            interpreter.set_input(x, k)
        interpreter.invoke()
        return [interpreter.get_output(k).copy() for k in range(len(file.main.table.outputs))]

    return run


def lite(file):
    """LiteRT's reference kernels, for what TensorFlow Lite Micro cannot run."""
    interpreter = litert.Interpreter(
        model_content=file.data(), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()

    def run(*inputs):
        for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    return run


def assert_alike(library, got, want, tolerance=1e-4):
    """Integers are equal. Floats are within a share of the largest, as sums round differently."""
    got = got if isinstance(got, tuple | list) else [got]
    faults = []
    for port, ours, theirs in zip(library.outputs, got, want, strict=True):
        assert (port.name, ours.dtype, ours.shape) == (port.name, theirs.dtype, theirs.shape)
        error = np.abs(ours.astype(float) - theirs)
        allowed = tolerance * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0
        if not (error <= allowed).all():
            faults.append(f"{port.name}: {(error > allowed).sum()} differ by up to {error.max()}")
    assert not faults, faults


def check(file, folder, target, oracle=micro, tolerance=1e-4, **compile_options):
    """The calls go to one instance, so state carries over."""
    library, reference = ingot.compile(file.save(folder), target, **compile_options), oracle(file)
    for reach in (1, 0.5, 0.1, 1, 0.02, 0.7):
        inputs = file.inputs(reach)
        assert_alike(library, library(*inputs), reference(*inputs), tolerance)
    return library
