"""A custom operator becomes a call of a C function that the user links in."""

import re

import pytest
import torch
from torch.export import Dim

import ingot
from support import export, run, run_ingot


@torch.library.custom_op("lab::spread", mutates_args=())
def spread(x: torch.Tensor, gain: float, shifts: list[int], mode: str) -> list[torch.Tensor]:
    return [x * gain + sum(shifts), x.sum(1).long()]


@spread.register_fake
def _(x, gain, shifts, mode):
    return [x.new_empty(x.shape), x.new_empty(x.shape[0], dtype=torch.int64)]


@torch.library.custom_op("lab::scribble", mutates_args=("x",))
def scribble(x: torch.Tensor) -> None:
    x.zero_()


PROGRAM = r"""
#include "m.h"
#include <stdio.h>
#include <string.h>

int32_t lab_spread(void *user, const IngotOperand *in, size_t in_count, const IngotOperand *out,
                   size_t out_count)
{
    const float *x = in[0].data;
    const int64_t *shifts = in[2].data;
    if (*(int *)user || in_count != 4 || out_count != 2 || strcmp(in[1].name, "gain") ||
        strcmp(in[3].data, "fast") || in[0].rank != 2 || out[1].type != INGOT_INT64)
        return 1;
    for (int64_t row = 0; row < in[0].shape[0]; row++) {
        float sum = 0;
        for (int64_t i = row * in[0].shape[1]; i < (row + 1) * in[0].shape[1]; i++) {
            ((float *)out[0].data)[i] = x[i] * *(double *)in[1].data + shifts[0] + shifts[1];
            sum += x[i];
        }
        ((int64_t *)out[1].data)[row] = sum;
    }
    return 0;
}

int main(void)
{
    static INGOT_ALIGNED unsigned char arena[M_ARENA_BYTES];
    const float x[] = {1, 2, 3, 4, 5, 6};
    float y[6];
    int refuses = 0;
    IngotContext context;
    m_init(&context, arena, sizeof arena);
    context.user = &refuses;
    if (m_run(&context, 3, x, y, 6, NULL) != INGOT_OK)
        return 1;
    for (int i = 0; i < 6; i++)
        printf("%g ", y[i]);
    refuses = 1;
    if (m_run(&context, 3, x, y, 6, NULL) != INGOT_CUSTOM_OPERATOR_FAILED)
        return 2;
    printf("\n%s\n", m_error_text(&context));
}
"""


def model(x):
    scaled, sums = spread(x.t() + 1, 0.5, [1, x.shape[1]], "fast")
    return scaled.t() + sums


@pytest.mark.parametrize(("emit", "code"), [([], "libm.a")])
@pytest.mark.parametrize("file", ["m.pt2", "m.ingot"])
def test_the_users_function_is_called(emit, code, file, tmp_path):
    example, dynamic = (torch.ones(2, 4),), ({1: Dim("n", max=8)},)
    if file == "m.pt2":
        torch.export.save(export(model, example, dynamic), tmp_path / file)
    else:
        ingot.capture(model, [example], dynamic).save(tmp_path / file)
    run_ingot("compile", tmp_path / file, "-o", tmp_path, *emit)
    (tmp_path / "main.c").write_text(PROGRAM)
    run("cc", "-Wall", "-Werror", "main.c", code, "-o", "main", cwd=tmp_path)
    numbers, failure = run(tmp_path / "main").stdout.splitlines()
    want = model(torch.arange(1.0, 7).view(2, 3))
    assert list(map(float, numbers.split())) == want.flatten().tolist()
    assert "lab_spread failed" in failure


def test_one_that_only_mutates_is_refused(tmp_path):
    def function(x):
        scribble(x)
        return x + 1

    torch.export.save(export(function, (torch.ones(2),)), tmp_path / "m.pt2")
    message = run_ingot("compile", tmp_path / "m.pt2", "-o", tmp_path, status=1).stderr
    assert "lab.scribble.default: unsupported operator" in message


@torch.library.custom_op("torchao::made_up_for_a_test", mutates_args=())
def made_up(x: torch.Tensor) -> torch.Tensor:
    return x + 1


made_up.register_fake(torch.empty_like)


@pytest.mark.parametrize("file", ["m.pt2", "m.ingot"])
def test_one_of_pytorchs_own_is_announced(file, tmp_path):
    import torch.ao.quantization.fx._decomposed  # noqa: F401

    def function(x):
        ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 0.1, 0, *limits), 0.1, 0, *limits)
        return made_up(x), ops.choose_qparams_per_token(x, torch.int8), model(x)

    example = (torch.ones(2, 4),)
    if file == "m.pt2":
        torch.export.save(export(function, example), tmp_path / file)
    else:
        ingot.capture(function, [example]).save(tmp_path / file)
    messages = run_ingot("compile", tmp_path / file, "-o", tmp_path).stderr
    announced = re.findall(r"\.py:\d+: warning: .* the C function (\w+)", messages)
    assert announced == [
        "torchao_made_up_for_a_test",
        "quantized_decomposed_choose_qparams_per_token",
    ]
    header = (tmp_path / "m.h").read_text()
    assert all(f"{name};" in header for name in announced) and "per_tensor" not in header
