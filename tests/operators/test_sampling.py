"""Sampled tokens follow the distribution that eager's would, and a seed repeats them."""

import pytest
import torch
import transformers as hf

from support import assert_same, check, compile_model

pytestmark = pytest.mark.filterwarnings("ignore::ingot.GuardWarning")


def assert_drawn_from(draws, chances):
    """Each count is within five standard deviations, and a class without a chance has none."""
    counts, expected = torch.bincount(draws, minlength=len(chances)), chances * len(draws)
    allowed = 5 * (expected * (1 - chances)).sqrt() + (chances > 0)
    assert ((counts - expected).abs() <= allowed).all(), (counts, expected)


WEIGHTS = torch.tensor([0, 0, 5, 1, 0, 0.02, 3, 0.5, 0])


def test_multinomial(target):
    def draw(rows):
        many = torch.multinomial(rows[0], len(rows), replacement=True)
        return torch.multinomial(rows, 1)[:, 0], many, torch.multinomial(rows, 2)

    rows, chances = WEIGHTS.repeat(20000, 1), WEIGHTS / WEIGHTS.sum()
    one, many, pairs = compile_model(draw, [(rows,)], target=target)(rows)
    for draws in one, many, pairs[:, 0]:
        assert_drawn_from(draws, chances)
    rest = WEIGHTS * (torch.arange(len(WEIGHTS)) != 2)
    assert_drawn_from(pairs[pairs[:, 0] == 2, 1], rest / rest.sum())


@pytest.mark.parametrize("samples", [1, 2])
def test_a_large_vocabulary_does_not_lift_unlikely_tokens(samples):
    """With a 24-bit race, one draw in 64 would be won by a class whose time is exactly 0."""
    weights = torch.full((2**18,), 1e-20).index_fill(0, torch.tensor([77]), 1)
    library = compile_model(lambda w: torch.multinomial(w, samples), [(weights,)])
    assert {int(library(weights)[0]) for _ in range(300)} == {77}


@pytest.mark.parametrize("guarded", [False, True])
def test_a_seed_repeats_a_run(guarded, target):
    rows = WEIGHTS.repeat(64, 1)
    options = {"target": target, "guarded": guarded}
    library = compile_model(lambda w: torch.multinomial(w, 1), [(rows,)], **options)
    runs = []
    for seed in 0, 1, 2**64 - 1, -1, 1:
        library.seed(seed)
        runs.append((library(rows).tolist(), library(rows).tolist()))
    assert runs[1] == runs[4] and runs[2] == runs[3] and runs[0] != runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]
    library.reset()
    assert library(rows).tolist() == runs[0][0]


@pytest.mark.parametrize("common", [-torch.inf, 0.0, torch.nan])
def test_sorting_what_a_mask_has_left(common, target):
    def orders(x):
        return x.argsort(stable=True), x.argsort(descending=True, stable=True)

    x = torch.randn(4, 1000).round(decimals=1)
    x[torch.rand(4, 1000) > torch.tensor([[0], [0.001], [0.05], [0.15]])] = common
    check(orders, (x,), target=target)


def test_generate_samples_from_the_warped_distribution(target):
    """The first token comes before the loop and the last from inside it."""
    torch.manual_seed(0)
    config = hf.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=16, vocab_size=12)
    config.bos_token_id = config.eos_token_id = None
    model = hf.GPT2LMHeadModel(config).eval().requires_grad_(False)
    model.lm_head.weight.normal_(0, 0.3)
    options = {"do_sample": True, "temperature": 1.7, "top_k": 6, "top_p": 0.8, "max_new_tokens": 6}
    prompts = torch.tensor([[3, 1, 4]]).repeat(4000, 1)
    library = compile_model(
        lambda ids: model.generate(ids, **options),
        [(prompts[:2],)],
        via="capture",
        dynamic=({0: torch.export.Dim("batch", min=2, max=len(prompts))},),
        target=target,
    )
    texts = library(prompts)
    assert_same(texts[:, :3], prompts)
    warp = hf.LogitsProcessorList(
        [hf.TemperatureLogitsWarper(1.7), hf.TopKLogitsWarper(6), hf.TopPLogitsWarper(0.8)]
    )
    logits = model(texts).logits
    for at in range(3, 9):
        chances, drawn = warp(texts, logits[:, at - 1]).softmax(-1), texts[:, at]
        assert (chances == 0).any() and chances.gather(1, drawn[:, None]).min() > 0
        # Rows have their own chances, so a token's count varies by less than this allows.
        assert_drawn_from(drawn, chances.mean(0))
