"""Models from PyTorch's and torchao's ways of quantizing, against those."""

import re

import pytest
import torch
from quantized_models import (
    Subject,
    adopted,
    attention,
    feed_forward,
    gru,
    lstm,
    mobile,
    resnet,
    upsampler,
)
from torch import nn
from torch.ao import quantization as old
from torch.ao.quantization import quantize_fx
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e import move_exported_model_to_eval, quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import ingot
from support import assert_same, run_ingot

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*from the exact")
full = pytest.mark.full


def captured(subject, module, folder, **options):
    ingot.capture(module, [(subject.samples[0],)], **options).save(folder / "m.ingot")
    return folder / "m.ingot"


def exported(subject, module, folder):
    """Decomposing turns torchao's tensor subclasses into plain tensors and operators."""
    program = torch.export.export(module, (subject.samples[0],))
    has_subclasses = any(type(p) is not nn.Parameter for p in module.parameters())
    torch.export.save(
        program.run_decompositions({}) if has_subclasses else program, folder / "m.pt2"
    )
    return folder / "m.pt2"


def observe(subject, module):
    with torch.no_grad():
        for x in subject.samples:
            module(x)
    return module


def check(subject, module, path, target, sums="i32", warning="", **options):
    subject.check(path, module, target, **options)
    found, _, warnings = adopted(path)
    assert found == set(sums.split()) and bool(warnings) == bool(warning) and warning in warnings


@pytest.mark.parametrize(
    ("network", "options", "way"),
    [
        (resnet, {}, exported),
        pytest.param(resnet, {}, captured, marks=full),
        pytest.param(resnet, {"is_qat": True}, exported, marks=full),
        pytest.param(feed_forward, {"is_dynamic": True}, exported, marks=full),
    ],
)
def test_pt2e(tmp_path, target, network, options, way):
    subject, trains = Subject(network), "is_qat" in options
    config = x86.get_default_x86_inductor_quantization_config(**options)
    prepare = quantize_pt2e.prepare_qat_pt2e if trains else quantize_pt2e.prepare_pt2e
    graph = torch.export.export(subject.module.train(trains), (subject.samples[0],)).module()
    graph = observe(subject, prepare(graph, x86.X86InductorQuantizer().set_global(config)))
    graph = move_exported_model_to_eval(quantize_pt2e.convert_pt2e(graph))
    check(subject, graph, way(subject, graph, tmp_path), target)


def with_fx(subject):
    mapping = old.get_default_qconfig_mapping(torch.backends.quantized.engine)
    observed = quantize_fx.prepare_fx(subject.module, mapping, (subject.samples[0],))
    module = quantize_fx.convert_fx(observe(subject, observed))
    return module, [*(m for m in module.modules() if hasattr(m, "scale"))][-1].scale


@pytest.mark.parametrize("network", [mobile, pytest.param(upsampler, marks=full)])
def test_fx(tmp_path, target, network):
    subject = Subject(network)
    module, step = with_fx(subject)
    check(subject, module, captured(subject, module, tmp_path), target, step=step)


@pytest.mark.parametrize("is_traced", [True, pytest.param(False, marks=full)])
def test_torchscript(tmp_path, target, is_traced):
    subject = Subject(resnet)
    module, step = with_fx(subject)
    script = torch.jit.trace(module, subject.samples[0]) if is_traced else torch.jit.script(module)
    check(subject, module, captured(subject, script, tmp_path), target, step=step)


class Eager(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = old.QuantStub(), old.DeQuantStub()
        self.first, self.second = nn.Conv1d(8, 48, 3, padding=1), nn.Conv1d(48, 48, 1)
        self.swish, self.head = nn.Hardswish(), nn.Linear(48, 32)
        self.sum, self.numbers = (nn.quantized.FloatFunctional() for _ in range(2))

    def forward(self, x):
        x = self.first(self.enter(x)).relu_()
        y = self.numbers.mul_scalar(self.numbers.add_scalar(self.second(x), 3.0), 0.5)
        x = self.sum.add_relu(x, self.swish(torch.tanh(y)))
        return self.leave(self.head(x[:, :, 1:].transpose(1, 2)))


def test_eager_with_a_dynamic_length(tmp_path, target):
    subject = Subject(lambda: (Eager(), lambda: torch.randn(1, 8, 9)))
    subject.module.qconfig = old.get_default_qconfig(torch.backends.quantized.engine)
    module = old.convert(observe(subject, old.prepare(subject.module)))
    sizes = ({2: torch.export.Dim("length", min=3, max=20)},)
    path = captured(subject, module, tmp_path, dynamic_shapes=sizes)
    subject.inputs = [torch.randn(1, 8, 14) for _ in range(4)]
    check(subject, module, path, target, step=module.head.scale)


@pytest.mark.parametrize(
    ("network", "is_scripted"),
    [
        (lstm, False),
        pytest.param(feed_forward, False, marks=full),
        pytest.param(gru, False, marks=full),
        pytest.param(lstm, True, marks=full),
    ],
)
def test_quantize_dynamic(tmp_path, target, network, is_scripted):
    subject = Subject(network)
    module = old.quantize_dynamic(subject.module)
    source = torch.jit.trace(module, subject.samples[0]) if is_scripted else module
    check(subject, module, captured(subject, source, tmp_path), target)


@pytest.mark.parametrize("bits", [8, pytest.param(4, marks=full)])
def test_quantized_embedding(tmp_path, target, bits):
    subject = Subject(attention)
    table = old.float_qparams_weight_only_qconfig_4bit if bits == 4 else None
    configs = {"table": table or old.float_qparams_weight_only_qconfig}
    module = old.quantize_dynamic(
        subject.module, configs | {nn.Linear: old.default_dynamic_qconfig}
    )
    module.table.dtype = configs["table"].weight().dtype  # which converting forgets
    check(subject, module, captured(subject, module, tmp_path), target, "i32 f32")


@pytest.mark.parametrize(
    ("version", "way"),
    [(1, captured), pytest.param(0, captured, marks=full), pytest.param(1, exported, marks=full)],
)
def test_fake_quantized(tmp_path, target, version, way):
    """Version 1 of the configuration fuses each observer with its rounding."""
    subject = Subject(resnet)
    mapping = old.get_default_qat_qconfig_mapping("x86", version)
    module = quantize_fx.prepare_qat_fx(subject.module.train(), mapping, (subject.samples[0],))
    observe(subject, module.eval()).apply(old.disable_observer)
    step = [*(m for m in module.children() if hasattr(m, "scale"))][-1].scale.item()
    check(subject, module, way(subject, module, tmp_path), target, step=step)


def test_an_observer_that_is_on_is_refused():
    rounding = old.FusedMovingAvgObsFakeQuantize().eval()
    with pytest.raises(ingot.Error, match="apply disable_observer"):
        ingot.compile(ingot.capture(rounding, [(torch.randn(8),)]))


IN_BLOCKS = "scales or zero points change along the sum. The same goes for 2 more"
TORCHAO = {
    "int8": (ao.Int8WeightOnlyConfig(), {"sums": "f32"}),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), {"sums": "f32", "bits": 5}),
    "int4 asymmetric": (
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16), ao.MappingType.ASYMMETRIC),
        {"sums": "f32", "bits": 6.5},
    ),
    "int8 dynamic": (ao.Int8DynamicActivationInt8WeightConfig(), {}),
    "int8 dynamic asymmetric": (
        ao.Int8DynamicActivationInt8WeightConfig(
            act_mapping_type=ao.MappingType.ASYMMETRIC, granularity=ao.PerTensor()
        ),
        {},
    ),
    "int4 dynamic": (
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
        {"sums": "f32", "bits": 5, "warning": IN_BLOCKS},
    ),
}
USUAL = {("int8", captured), ("int4", exported), ("int8 dynamic", captured)}


@pytest.mark.parametrize(
    ("case", "way"),
    [
        pytest.param(case, way, marks=() if (case, way) in USUAL else full)
        for case in TORCHAO
        for way in (captured, exported)
    ],
)
def test_torchao(tmp_path, target, case, way):
    subject, (config, options) = Subject(feed_forward), TORCHAO[case]
    ao.quantize_(subject.module, config)
    check(subject, subject.module, way(subject, subject.module, tmp_path), target, **options)


@pytest.mark.parametrize(
    "config",
    [
        PrototypeInt4WeightOnlyConfig(group_size=64, set_inductor_config=False),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerAxis(0)),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
    ],
    ids=["tinygemm", "for each channel", "with its own activations"],
)
def test_torchao_four_bits_take_integer_sums_on_request(tmp_path, target, config):
    model = nn.Sequential(nn.Linear(1024, 128), nn.GELU(), nn.Linear(128, 48)).requires_grad_(False)
    ao.quantize_(model, config)
    x = torch.randn(5, 1024)
    ingot.capture(model, [(x,)]).save(path := tmp_path / "m.ingot")
    library, want = ingot.compile(path, target, quantize="int4-dynamic"), model(x)
    assert (library(x) - want).norm() / want.norm() < 0.02
    assert library.report["memory"]["weight_bytes"] < 0.8 * (1024 * 128 + 128 * 48)
    graph = run_ingot("inspect", path, "--quantize=int4-dynamic", "--dump-after=quantize").stdout
    assert len(re.findall(r"i32\[.*\] = contract", graph)) == 2
    assert adopted(path, "--quantize=int4-dynamic", "--keep-float=*")[0] == {"f32"}
    if not hasattr(config, "act_mapping_type"):
        assert_same(ingot.compile(path, target)(x), want)


@full
def test_torchao_table(tmp_path, target):
    subject = Subject(attention)
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    ao.quantize_(subject.module, config, lambda m, _: isinstance(m, (nn.Embedding, nn.Linear)))
    path = captured(subject, subject.module, tmp_path)
    check(subject, subject.module, path, target, "f32", bits=5)
